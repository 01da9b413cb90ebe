"""From SLIDES, in any of its forms, to one entry per slide."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from hepascope.cohort.columns import listed
from hepascope.cohort.slide_table import read_slide_table
from hepascope.cohort.table import TABLE_SUFFIXES
from hepascope.errors import InputError, SlideError, UnsuitableSlideError
from hepascope.features.files import SUFFIXES, holds_only_coordinates
from hepascope.settings import Settings, Strict
from hepascope.slides.discover import PICTURE_SUFFIXES, files_in, find_slides, folders_below, slide_id
from hepascope.store.atomic import write_text
from hepascope.store.study import SOURCES, Study


class Entry(Strict):
    """One slide or feature file, with what has been learnt of it so far."""

    slide: str
    path: Path
    found_in: Path | None = None  # the SLIDES that listed it
    patient: str | None = None
    site: str | None = None
    given_mpp: float | None = None
    status: Literal["ok", "skipped", "failed"] = "ok"
    reason: str = ""
    identity: str = ""  # of the slide's content, once the file has been opened
    file_identity: str = ""  # of a feature file, which may name the slide that it came from
    mpp: float | None = None
    simulated: bool = False
    has_coordinates: bool = True
    measures: dict[str, float] = {}
    files: dict[str, Path] = {}  # what has been extracted from it

    def with_(self, **facts: Any) -> Self:
        return self.model_copy(update=facts)

    def stopped_by(self, error: Exception) -> Self:
        status = "skipped" if isinstance(error, UnsuitableSlideError) else "failed"
        reason = str(error) if isinstance(error, SlideError) else f"{type(error).__name__}: {error}"
        return self.with_(status=status, reason=reason)


class SourceList(Strict):
    """`sources.json`, by which a study can stand in for its slides."""

    kind: Literal["slides", "features"]
    entries: tuple[Entry, ...]
    donors: tuple[Path, ...] = ()  # each both absolute and relative, so that either may move

    def donors_of(self, study: Study) -> list[Study]:
        """Those that can still be found, from the study that holds this list."""
        return list(dict.fromkeys(filter(Study.exists, (Study.at(study.root / donor) for donor in self.donors))))


@dataclass(frozen=True)
class Sources:
    kind: Literal["slides", "features"]
    entries: Sequence[Entry]
    donors: Sequence[Study] = ()  # studies whose extracted results may be used where they lie


def find_sources(settings: Settings) -> Sources:
    path = settings.slides
    if not path.exists():
        raise InputError(f"{path} does not exist. SLIDES is a slide, a folder, a table of paths or a study.")
    if stored := stored_list(study := Study.at(path)):
        return Sources(stored.kind, stored.entries, list(dict.fromkeys([study, *stored.donors_of(study)])))
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        entries = _table_entries(path, settings.table_encoding)
    else:
        entries = [Entry(slide=_id(file), path=file) for file in _with_legible_names(_files(path))]
        if path.is_file():  # for one slide, the flag can only be meant for that slide
            entries = [entry.with_(given_mpp=settings.slide_mpp) for entry in entries]
    if not entries:
        raise InputError(f"{path} holds no slides and no feature files (.h5, .pt, .npy).")
    kinds = {_is_features(entry.path) for entry in entries}
    if len(kinds) > 1:
        raise InputError(f"{path} lists both slides and feature files. Give one kind.")
    _refuse_shared_names(entries)
    return Sources("features" if kinds == {True} else "slides", [entry.with_(found_in=path) for entry in entries])


def store_sources(study: Study, sources: Sources) -> None:
    """Add the sources as found and opened, without what a cohort or an extraction made of them.

    An earlier entry stays, unless the folder or table that listed it no longer does.
    """
    stored = stored_list(study)
    earlier = {entry.slide: entry for entry in stored.entries} if stored and stored.kind == sources.kind else {}
    listings = {entry.found_in for entry in sources.entries}
    entries = {slide: entry for slide, entry in earlier.items() if entry.found_in not in listings}
    for entry in sources.entries:
        unopened = not entry.identity and entry.slide in earlier and earlier[entry.slide].path == entry.path
        entries[entry.slide] = earlier[entry.slide] if unopened else entry.with_(status="ok", reason="")
    donors = list(stored.donors if stored else ())
    for donor in (donor.root for donor in sources.donors if donor != study):
        donors += [donor, Path(os.path.relpath(donor, study.root))] if donor.drive == study.root.drive else [donor]
    listing = SourceList(kind=sources.kind, entries=tuple(entries.values()), donors=tuple(dict.fromkeys(donors)))
    write_text(study.root / SOURCES, listing.model_dump_json())


def as_slide_table(entries: Sequence[Entry]) -> pd.DataFrame:
    """The table that `find_sources` reads as these entries, with a `patient` column even if it is empty."""
    rows = [
        {
            "slide": str(entry.path),
            "patient": entry.patient or "",
            "name": None if entry.slide == _id(entry.path) else entry.slide,
            "site": entry.site,
            "mpp": entry.given_mpp,
        }
        for entry in entries
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def known_pixel_sizes(*studies: Study) -> dict[str, float]:
    """By slide identity. Where studies disagree, the last wins."""
    entries = (entry for stored in map(stored_list, studies) if stored for entry in stored.entries)
    return {entry.identity: entry.mpp for entry in entries if entry.mpp}


def usable(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.status == "ok"]


def stored_list(study: Study) -> SourceList | None:
    if not (study.exists() and (study.root / SOURCES).is_file()):
        return None
    try:
        return SourceList.model_validate_json((study.root / SOURCES).read_bytes())
    except ValueError:
        raise InputError(f"{study.root / SOURCES} is damaged. Delete it and give the slides again.") from None


def _table_entries(path: Path, encoding: str) -> list[Entry]:
    table = read_slide_table(path, encoding).astype(object)
    rows = table.where(pd.notna(table), None).to_dict("records")
    return [
        Entry(
            slide=row["name"] or _id(Path(row["path"])),
            path=row["path"],
            patient=row["patient"],
            site=row["site"],
            given_mpp=row["mpp"],
        )
        for row in rows
    ]


def _files(path: Path) -> list[Path]:
    slides = find_slides(path)
    # Other tools leave thumbnails beside their features, so pictures alone do not make a folder of slides.
    if path.is_file() or any(file.suffix.lower() not in PICTURE_SUFFIXES for file in slides):
        return slides
    found = (file for folder in folders_below(path) for file in files_in(folder) if _is_features(file))
    return _best_kind_per_slide([file for file in found if not holds_only_coordinates(file)]) or slides


def _with_legible_names(files: list[Path]) -> list[Path]:
    """A ZIP file from Chinese or Western Windows, unpacked on Linux, leaves names that are no text there."""
    if illegible := [str(file) for file in files if re.search("[\ud800-\udfff]", str(file))]:
        raise InputError(
            f"These paths are not in this system's encoding: {listed(illegible, 3)}. Rename them, for example "
            "with `convmv -r -f gbk -t utf8 --notest FOLDER`."
        )
    return files


def _best_kind_per_slide(files: list[Path]) -> list[Path]:
    best: dict[str, int] = {}
    for file in files:
        best[file.stem] = min(best.get(file.stem, len(SUFFIXES)), SUFFIXES.index(file.suffix.lower()))
    return sorted(file for file in files if SUFFIXES.index(file.suffix.lower()) == best[file.stem])


def _is_features(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _id(path: Path) -> str:
    return path.stem if _is_features(path) else slide_id(path)


def _refuse_shared_names(entries: Sequence[Entry]) -> None:
    seen: dict[str, Entry] = {}
    for entry in entries:
        # Letter case does not tell names apart on Windows or macOS.
        first = seen.setdefault(entry.slide.casefold(), entry)
        if first is not entry:
            raise InputError(
                f"{first.path} and {entry.path} are both called {entry.slide}. Give the folder that holds only one "
                "of them, or a table of paths with the columns `slide` and `name`."
            )
