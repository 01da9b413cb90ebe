"""Patient and slide ids: their spellings, TCGA barcodes, and finding the id that a file name stands for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from hepascope.cohort.columns import listed
from hepascope.errors import InputError
from hepascope.slides.discover import SUFFIXES as SLIDE_SUFFIXES

_SUFFIXES = sorted(SLIDE_SUFFIXES | {".h5", ".hdf5", ".pt", ".pth", ".npy"})
_EXTENSIONS = re.compile(rf"(\.ome)?({'|'.join(map(re.escape, _SUFFIXES))})$|\.ome$", re.IGNORECASE)
_BARCODE = re.compile(
    r"(?<![A-Z0-9])TCGA[-._](?P<site>[A-Z0-9]{2})[-._](?P<person>[A-Z0-9]{4})(?![A-Z0-9])"
    r"(?:[-._](?P<sample>\d\d)[A-Z]?(?![A-Z0-9])(?:[-._]\d\d[-._](?P<kind>DX|TS|BS|MS))?)?"
)
_MOST_SLIDES_ALIKE = 12
_WORD = re.compile(r"[^\W_]+")


class UnmatchedError(InputError):
    """File names do not say whose the slides are. A table of slides with their patients would."""


@dataclass(frozen=True)
class Barcode:
    patient: str
    site: str
    primary_diagnostic: bool
    """False if the barcode shows normal tissue, a recurrence, a metastasis or a frozen section."""


def parse_barcode(name: str) -> Barcode | None:
    match = _BARCODE.search(name.upper())
    if not match:
        return None
    primary_diagnostic = match["sample"] in (None, "01") and match["kind"] in (None, "DX")
    return Barcode(f"TCGA-{match['site']}-{match['person']}", match["site"], primary_diagnostic)


def patient_of(text: str) -> str:
    """An id as it is, except that a TCGA sample or slide barcode stands for its patient."""
    barcode = parse_barcode(text)
    return barcode.patient if barcode else text


def id_key(text: str) -> str:
    """Equal for ids that differ only in letter case, character width, spaces around them or Excel's apostrophe."""
    return unicodedata.normalize("NFKC", text).casefold().strip().removeprefix("'")


def slide_name(text: str) -> str:
    """A slide as a table lists it, without its folder and extension."""
    return _EXTENSIONS.sub("", re.split(r"[/\\]", text.strip().rstrip("/\\"))[-1])


def one_spelling(ids: Iterable[str]) -> dict[str, str]:
    """Map each id to the spelling that stands for all ids of its key, whatever their order."""
    spellings: dict[str, str] = {}
    return {text: spellings.setdefault(id_key(text), text) for text in sorted(set(ids))}


def find_ids(names: Iterable[str], ids: Iterable[str], *, prefixes: bool) -> dict[str, str]:
    """Map each name to the id that it is or, with `prefixes`, that it begins with. Other names are left out."""
    by_key = {id_key(text): text for text in ids}
    shapes = {_shape(key) for key in by_key}
    starts = {name: _starts(id_key(name)) if prefixes else [id_key(name)] for name in names}
    found = {}
    for name, keys in starts.items():
        hits = [key for key in keys if key in by_key]
        if not hits:
            continue
        # With patients 12 and 12.3 in the table, the file 12.5 may belong to 12 or to someone who is not listed.
        rivals = [key for key in keys if key != hits[0] and (key in by_key or _shape(key) in shapes)]
        if hits[0] != keys[0] and rivals:
            raise UnmatchedError(
                f"{name!r} could belong to {listed([by_key.get(key, key) for key in [hits[0], *rivals]])}. Say which "
                "part of a file name is the patient with --patient-pattern, or add a 'slide' column to the table."
            )
        found[name] = by_key[hits[0]]
    return found | _find_renumbered({name: starts[name] for name in starts if name not in found}, by_key, found)


def _find_renumbered(starts: dict[str, list[str]], by_key: dict[str, str], found: dict[str, str]) -> dict[str, str]:
    """Pair 007 with 7 or 7.0, as spreadsheets rewrite it, where no other id on either side is that number."""
    ids, spellings = defaultdict(list), defaultdict(set)
    for key, text in by_key.items():
        ids[_number(key)].append(text)
    numbered = {}
    for name, keys in starts.items():
        if digits := next((key for key in keys if _number(key) is not None), None):
            numbered[name] = _number(digits)
            spellings[_number(digits)].add(digits)
    taken = set(found.values())
    return {
        name: ids[number][0]
        for name, number in numbered.items()
        if len(ids[number]) == len(spellings[number]) == 1 and ids[number][0] not in taken
    }


def _number(key: str) -> str | None:
    match = re.fullmatch(r"(\d+)(\.0)?", key)
    return match[1].lstrip("0") if match else None


def _starts(key: str) -> list[str]:
    """The whole name, then each beginning of it that ends at a separator, longest first."""
    return list(dict.fromkeys([key, *(key[: word.end()] for word in reversed(list(_WORD.finditer(key))))]))


def _shape(key: str) -> str:
    return re.sub(r"\d+", "0", key)


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Groups of names that read like one patient's slides: P1_A and P1_B, S19-007-1 and S19-007-2, 5a and 5b."""
    groups = defaultdict(list)
    for name in sorted(names):
        key = re.sub(r"(?<=\d)([a-z])$", r" \1", id_key(name))
        for stem in _starts(key):
            if re.search(r"\d", stem):
                groups[stem].append(name)
    # Where most names share such a beginning with many others, it is a year or a hospital, not a person.
    balance: Counter[str] = Counter()
    for stem, group in groups.items():
        balance[_shape(stem)] += len(group) if len(group) <= _MOST_SLIDES_ALIKE else -len(group)
    alike = [tuple(group) for stem, group in groups.items() if len(group) > 1 and balance[_shape(stem)] > 0]
    return [list(group) for group in dict.fromkeys(alike)]
