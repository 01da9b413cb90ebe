"""Clinical and molecular covariates: each column as numbers or as categories, one value per patient."""

import re
from dataclasses import dataclass

import pandas as pd

from hepascope.cohort import columns
from hepascope.cohort.clinical import of_primary_disease, per_patient
from hepascope.cohort.columns import known_column, listed, name_key, named_column
from hepascope.cohort.endpoints import event_endpoint, time_endpoint
from hepascope.cohort.values import is_number, parse_categories, parse_numbers, present, value_key
from hepascope.errors import InputError
from hepascope.settings import CohortSettings

MOST_LEVELS = 60
_ROMAN = {"0": 0, "i": 1, "ii": 2, "iii": 3, "iv": 4, "1": 1, "2": 2, "3": 3, "4": 4}
_STAGE = re.compile(r"(?:stage|grade|p?[tnm]|g)? ?(iv|i{1,3}|[0-4]) ?(?:[abc][12]?)? ?[期级]?")
_UNASSESSED = re.compile(r"(stage |p?[tnm]|g)x")
_BOUND = re.compile(r"^\s*[<>≤≥＜＞]=?\s*")  # a laboratory's "<20" or ">1210"
_UNIT = re.compile(r"(?<=\d)\s*(%|[^\W\d_][^\d\s]{0,9})$")
_MOST_CODES = 12  # more kinds of "3a" or "35mm" than this are measurements
_FOLLOW_UP = columns.DAYS_TO_DEATH + columns.DAYS_TO_FOLLOW_UP + columns.DEATH_DATE + columns.FOLLOW_UP_DATE
_AFTER_BASELINE = re.compile("causeofdeath|newtumou?revent|^tumou?rstatus|personneoplasmcancerstatus|treatmentoutcome")


@dataclass(frozen=True)
class Covariates:
    patients: pd.DataFrame
    """By patient, a column for each covariate: floats, or else text. NaN where unknown."""
    notes: list[str]
    warnings: list[str]


def read_covariates(rows: pd.DataFrame, wanted: pd.Index, settings: CohortSettings) -> Covariates:
    """`rows` is indexed by patient. A covariate is given as COLUMN, or as NAME=COLUMN."""
    found, notes, warnings = {}, [], []
    rows = of_primary_disease(rows)
    for entry in settings.covariates:
        name, column = covariate_column(rows, entry)
        if name in found:
            raise InputError(f"--covariates gives the name {name!r} twice. Give each covariate its own.")
        _refuse_outcome(rows, column, settings)
        cells = rows.loc[rows.index.isin(wanted), column]
        values, reading = _parse(cells, settings.decimal)
        found[name] = per_patient(values, "value", cells).reindex(wanted)
        missing = int(found[name].isna().sum())
        notes.append(f"Covariate {column!r}: {reading}{f'; missing for {missing}' if missing else ''}.")
        if missing > len(wanted) / 2:
            warnings.append(f"The covariate {column!r} is missing for {missing} of {len(wanted)} patients.")
    return Covariates(pd.DataFrame(found, index=wanted), notes, warnings)


def covariate_column(rows: pd.DataFrame, entry: str) -> tuple[str, str]:
    name, _, column = (entry, "", entry) if "=" not in entry or entry in rows.columns else entry.partition("=")
    return name.strip(), named_column(rows, column.strip(), "--covariates")


def with_levels(rows: pd.DataFrame, settings: CohortSettings) -> pd.DataFrame:
    """The table with its values renamed as each `--levels COLUMN:THEIRS=OURS,...` says."""
    rows = rows.copy()
    for entry in settings.levels:
        name, _, pairs = entry.replace("：", ":").partition(":")
        if not all("=" in pair for pair in pairs.split(",")):
            raise InputError(f"--levels {entry} should be written as COLUMN:THEIRS=OURS,THEIRS=OURS.")
        column = named_column(rows, name.strip(), "--levels")
        renamed = {value_key(old): new.strip() for old, _, new in (pair.rpartition("=") for pair in pairs.split(","))}
        spelt = {
            text: renamed[value_key(text)] for text in rows[column].dropna().unique() if value_key(text) in renamed
        }
        if not spelt:
            raise InputError(f"--levels {entry}: {column!r} holds only {listed(rows[column].dropna(), 20)}.")
        rows[column] = rows[column].replace(spelt)
    return rows


def _parse(cells: pd.Series, decimal: str | None) -> tuple[pd.Series, str]:
    cells = present(cells)
    cells = cells[[not _UNASSESSED.fullmatch(value_key(text)) for text in cells]]
    amounts = _without_shared_unit(cells)
    bare = amounts.map(lambda text: _BOUND.sub("", text))
    numeric = bare.map(is_number).astype(bool)
    stages = cells.map(lambda text: _STAGE.fullmatch(value_key(text)))
    if cells.empty:
        return cells.astype(float), "no values"
    if stages.notna().all() and not cells.map(is_number).all():
        return stages.map(lambda match: _ROMAN[match[1]]).astype(float), "an ordered stage or grade, without substages"
    # "<20" beside "20-400" and ">400" names a group; among plain numbers it is a number at the assay's limit.
    if numeric.mean() > 0.5 and amounts.map(is_number).astype(bool).mean() > 0.2:
        return parse_numbers(bare, thousands=True, decimal=decimal), "a number"
    if stages.notna().mean() > 0.8:
        raise InputError(
            f"Column {cells.name!r} holds stages or grades, and also {listed(cells[stages.isna()])}. Correct or empty "
            f"those cells, or rename them with --levels '{cells.name}:{cells[stages.isna()].iloc[0]}=VALUE'."
        )
    levels = parse_categories(cells)
    if levels.nunique() > _MOST_CODES and bare.map(lambda text: is_number(_UNIT.sub("", text))).mean() > 0.8:
        raise InputError(
            f"Column {cells.name!r} holds measurements that differ in their units, such as {listed(levels)}. "
            "Write them as plain numbers of one unit."
        )
    if levels.nunique() > MOST_LEVELS:
        raise InputError(
            f"Column {cells.name!r} holds {levels.nunique()} different texts, such as {listed(levels, 3)}. A covariate "
            f"is a number, or one of at most {MOST_LEVELS} categories."
        )
    return levels, f"the categories {listed(levels.value_counts().index)}"


def _without_shared_unit(cells: pd.Series) -> pd.Series:
    """`61岁` or `3.5 cm` as a number, if every cell has that unit: among ages in years, `8 months` is not 8."""
    units = {value_key(found[1]) if (found := _UNIT.search(text)) else "" for text in cells}
    return cells.map(lambda text: _UNIT.sub("", text)) if len(units) == 1 or units == {"", "%"} else cells


def _refuse_outcome(rows: pd.DataFrame, column: str, settings: CohortSettings) -> None:
    """What is known only after follow-up would predict the outcome perfectly, and mean nothing."""
    key = name_key(column)
    if settings.task == "subtype":
        label = settings.label or known_column(rows, columns.LABEL + columns.CANCER_TYPE) or ""
        is_outcome = key == name_key(label)
    else:
        given = (settings.time, (settings.event or "").partition("=")[0], *(settings.end_date or "").split(","))
        is_outcome = bool(
            key in (*_FOLLOW_UP, *(name_key(name) for name in given if name))
            or time_endpoint(column) is not None
            or event_endpoint(column)
            or _AFTER_BASELINE.search(key)
        )
    if is_outcome:
        raise InputError(
            f"--covariates names {column!r}, which is an outcome. Give only what is known when the slide is made; "
            "if this column is, rename it."
        )
