"""The clinical tables of a study as one list of rows, each with its patient."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from hepascope.cohort import columns
from hepascope.cohort.columns import known_column, known_columns, listed, name_key, named_column
from hepascope.cohort.ids import find_ids, one_spelling, parse_barcode, patient_of, slide_name
from hepascope.cohort.table import read_table
from hepascope.cohort.values import present, present_ids, value_key
from hepascope.errors import InputError
from hepascope.settings import CohortSettings


@dataclass(frozen=True)
class Clinical:
    """All files' rows, one below the other, so that files may add columns, patients or both."""

    rows: pd.DataFrame
    """Text; NaN where a row's file has no such column."""
    patients: pd.Series
    """Each row's patient; NaN in a file that lists only slides."""
    slides: pd.Series
    """The slide names that rows list, indexed by row; a row may list several."""
    vouched: bool
    """Whether the ids are known to be one per person, and not one per sample."""
    notes: list[str]


def read_clinical(settings: CohortSettings) -> Clinical:
    tables, slides, notes = [], [], []
    patients: list[pd.Series] = []
    spellings: dict[str, str] = {}
    vouched = False
    for path in settings.clinical:
        table = read_table(path, settings.table_encoding, settings.patient)
        source = f"{path.name}, sheet {table.attrs['sheet']!r}" if table.attrs["sheet"] else path.name
        slide, patient = known_column(table, columns.SLIDE), _patient_column(table, settings)
        if not (identity := patient or slide):
            raise InputError(
                f"No column of {path} is known to hold the patient. Give --patient COLUMN, or call the column "
                f"'patient'. The columns are {listed(table.columns, 30)}."
            )
        table = _identified_rows(table, identity, slide, path)
        ids = table[patient].map(_patient_of_slide if patient == slide else patient_of) if patient else None
        tables.append(table.rename(columns=lambda name: spellings.setdefault(name_key(name), name)))
        patients.append(_spelt_as_in(patients, pd.Series(ids, index=table.index, dtype=object)))
        slides.append(table[slide] if slide else pd.Series("", index=table.index))
        vouched |= bool(patient and (settings.patient or name_key(patient) in columns.PATIENT))
        roles = [f"{role} from {name!r}" for role, name in (("patients", patient), ("slides", slide)) if name]
        notes.append(f"{source}: {len(table):,} rows; {' and '.join(roles)}.")
    rows = pd.concat(tables, ignore_index=True)
    if settings.patient:
        named_column(rows, settings.patient, "--patient")
    ids = pd.concat(patients, ignore_index=True)
    names = present(pd.concat(slides, ignore_index=True)).map(_slide_names).explode().dropna()
    return Clinical(rows, ids.map(one_spelling(ids.dropna())).astype(object), names, vouched, notes)


def _spelt_as_in(earlier: list[pd.Series], ids: pd.Series) -> pd.Series:
    """One file may have been through a spreadsheet, which turned 007 into 7."""
    known = find_ids(ids.dropna(), {text for each in earlier for text in each.dropna()}, prefixes=False)
    return ids.map(lambda text: known.get(text, text))


def _patient_column(table: pd.DataFrame, settings: CohortSettings) -> str | None:
    if settings.patient:
        if len(settings.clinical) == 1:
            return named_column(table, settings.patient, "--patient")
        if column := known_column(table, [name_key(settings.patient)]):
            return column
    if column := known_column(table, columns.PATIENT):
        return column
    if known_column(table, columns.SLIDE):  # beside slides, an id that never repeats may just number the rows
        ids = known_columns(table, columns.ANY_ID)
        return next((column for column in ids if present(table[column]).duplicated().any()), None)
    for column in table.columns:
        cells = table[column].head(20)
        if sum(parse_barcode(cell) is not None for cell in cells) > len(cells) / 2:
            return column
    return known_column(table, columns.ANY_ID)


def _identified_rows(table: pd.DataFrame, identity: str, slide: str | None, path: Path) -> pd.DataFrame:
    ids = present_ids(table[identity])
    if ids.empty:
        raise InputError(f"{path} has no rows with a value in {identity!r}. Export the table again.")
    if slide and (orphans := [name for name in present(table[slide].drop(ids.index)) if re.search(r"\d", name)]):
        raise InputError(f"In {path}, {identity!r} is empty beside the slides {listed(orphans)}. Fill it in each row.")
    return table.loc[ids.index]


def _patient_of_slide(text: str) -> str:
    return patient_of(slide_name(text))


def _slide_names(cell: str) -> list[str]:
    """Several slides may share a cell; as a file name may hold a comma too, the whole cell also counts as a name."""
    parts = [cell, *re.split(r"[;,|\n；，、]", cell)]
    return list(dict.fromkeys(name for part in parts if (name := slide_name(part))))


def split_condition(table: pd.DataFrame, text: str, flag: str) -> tuple[str, list[str]]:
    """The column and values of `COLUMN=A,B`. Names and values that hold `=` or `,` themselves are recognised."""
    if "=" not in text or text in table.columns:
        return named_column(table, text, flag), []
    cuts = [match.start() for match in re.finditer("=", text)]
    cut = next((cut for cut in reversed(cuts) if known_column(table, [name_key(text[:cut])])), cuts[0])
    column = named_column(table, text[:cut].strip(), flag)
    held = {value_key(cell) for cell in table[column].dropna().unique()}
    parts, values = text[cut + 1 :].split(","), []
    while parts:
        count = next((n for n in range(len(parts), 1, -1) if value_key(",".join(parts[:n])) in held), 1)
        values.append(",".join(parts[:count]).strip())
        parts = parts[count:]
    if absent := [value for value in values if value_key(value) not in held]:
        raise InputError(
            f"{flag} {text}: column {column!r} never holds {listed(absent)}. "
            f"Its values are {listed(table[column].value_counts().index, 40)}."
        )
    return column, values


def failed_conditions(rows: pd.DataFrame, patients: pd.Series, where: tuple[str, ...]) -> pd.Series:
    """For each row, the first --where condition that leaves it out, or ""."""
    failed = pd.Series("", index=rows.index, dtype=object)
    for condition in where:
        column, values = split_condition(rows, condition, "--where")
        if not values:
            raise InputError(f"--where {condition} gives no value. Write it as --where COLUMN=A,B.")
        wanted = {value_key(value) for value in values}
        cells = rows[column]
        meets = cells.isin([cell for cell in cells.dropna().unique() if value_key(cell) in wanted])
        # A row from a file without this column follows its patient's rows in the other files.
        passes = meets | (cells.isna() & patients.isin(patients[meets]))
        failed[~passes & (failed == "")] = condition
    return failed


def of_primary_disease(rows: pd.DataFrame) -> pd.DataFrame:
    """The GDC also gives a row to each earlier cancer and later recurrence, with a stage and an age of its own."""
    column = known_column(rows, columns.IS_PRIMARY_DISEASE)
    return rows[(rows[column].str.lower() != "false").to_numpy()] if column else rows


def per_patient(values: pd.Series, what: str, cells: pd.Series | None = None) -> pd.Series:
    """The one value of each patient, from `values` indexed by patient. `cells` is the text that they came from."""
    grouped = values.groupby(level=0)
    counts = grouped.nunique()
    if len(torn := counts.index[counts > 1]):
        shown = values if cells is None else cells
        raise InputError(
            f"Column {shown.name!r} gives more than one {what} for {listed(torn)}: {torn[0]!r} has "
            f"{listed(shown.loc[[torn[0]]])}. A patient has one {what}: correct the table, choose rows with "
            "--where COLUMN=VALUE, or list these patients in a file for --exclude."
        )
    return grouped.first()
