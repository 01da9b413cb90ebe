"""The --exclude file: a list of patients and slides to leave out."""

import re

from hepascope.cohort import columns
from hepascope.cohort.columns import listed, name_key
from hepascope.cohort.ids import find_ids, id_key, parse_barcode, slide_name
from hepascope.cohort.table import read_rows
from hepascope.cohort.workbook import Rows
from hepascope.errors import InputError
from hepascope.settings import CohortSettings


def read_exclusions(
    patients: dict[str, str], table_ids: list[str], settings: CohortSettings
) -> tuple[set[str], list[str]]:
    """Which slides and patients the file names, and a warning about lines that name nobody.

    `patients` gives each slide's patient; `table_ids` are the clinical table's, with or without a slide.
    """
    if not settings.exclude:
        return set(), []
    lines = _entries(read_rows(settings.exclude, settings.table_encoding))
    entries = {entry for line in lines for entry in line}
    ids = {*patients, *patients.values(), *table_ids}
    found = find_ids(entries | set(map(slide_name, entries)), ids, prefixes=False)
    named: dict[str, list[str]] = {}
    for entry in entries:
        stem = slide_name(entry)
        if match := found.get(entry) or found.get(stem):
            named[entry] = [match]
        elif parse_barcode(stem):  # a sample's barcode, or a slide's without its UUID
            named[entry] = [name for name in patients if name.upper().startswith(stem.upper())]
    crowded = [line for line in lines if sum(bool(named.get(entry)) for entry in line) > 1]
    if crowded and len(lines) > 1:  # a second cell may be a row number, a code or the patient that this one repeats
        raise InputError(
            f"In {settings.exclude}, one line names {listed(crowded[0])}. Give one id on each line, or write "
            "'patient' or 'slide' above the column to use."
        )
    keys = {id_key(match) for matches in named.values() for match in matches}
    unknown = [line[0] for line in lines if not any(named.get(entry) for entry in line)]
    warnings = [f"--exclude lists {listed(unknown)}, which match no patient or slide."] if unknown else []
    return {text for text in ids if id_key(text) in keys}, warnings


def _entries(rows: Rows) -> Rows:
    """Each line's ids: without comments and, under a header, only the slide or else the patient."""
    rows = [[re.sub(r"\s+#\s.*", "", cell) for cell in row] for row in rows if not re.match(r"#(?!\d)", row[0])]
    if header := next(filter(_is_header, rows), None):
        kinds = (columns.SLIDE, columns.PATIENT, columns.ANY_ID)
        places = [i for kind in kinds for i, cell in enumerate(header) if name_key(cell) in kind]
        above, below = rows[: rows.index(header)], [row for row in rows[rows.index(header) :] if not _is_header(row)]
        rows = [row[:1] for row in above if re.fullmatch(r"\S*\d\S*", row[0])]  # ids, as opposed to a title
        rows += [[row[i] for i in places if i < len(row) and row[i]][:1] for row in below]
    return [line for row in rows if (line := list(filter(None, row)))]


def _is_header(row: list[str]) -> bool:
    return not re.search(r"\d", row[0]) and any(name_key(cell) in columns.ID_NAMES for cell in row)
