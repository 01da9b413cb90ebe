"""Which slide belongs to which patient, who is studied, and why the others are not."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from hepascope.cohort.clinical import Clinical, failed_conditions, read_clinical
from hepascope.cohort.columns import listed
from hepascope.cohort.covariates import read_covariates, with_levels
from hepascope.cohort.exclusions import read_exclusions
from hepascope.cohort.ids import (
    UnmatchedError,
    find_ids,
    id_key,
    lookalikes,
    one_spelling,
    parse_barcode,
    patient_of,
    slide_name,
)
from hepascope.cohort.outcomes import read_outcomes, read_sites
from hepascope.errors import InputError
from hepascope.settings import CohortSettings

NO_ROW = "no row in the clinical table"
NOT_LISTED = "not among the slides that the clinical table lists for this patient"
NOT_DIAGNOSTIC = "not a primary-tumour diagnostic slide"
NO_PATTERN = "the name does not fit --patient-pattern"
EXCLUDED = "listed in --exclude"

_PATTERN_HINT = "--patient-pattern REGEX (such as '^[^_]+' for all before the first underscore)"


@dataclass(frozen=True)
class Cohort:
    slides: pd.DataFrame
    """A row per input slide, in order: `slide`, `patient`, and `reason`, which is "" if the slide is used."""
    patients: pd.DataFrame
    """The patients used, sorted and indexed by `patient`: `time_months` and `event`, or `label`; and `site`."""
    table_patients: int
    """How many patients the clinical tables hold."""
    without_slides: tuple[str, ...]
    """The tables' patients, after --where, who have no slide."""
    notes: list[str]
    warnings: list[str]
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    """By patient, also for those who have no outcome."""
    unlabelled: frozenset[str] = frozenset()
    """The slides that are left out only because their patient's outcome is not known."""

    @property
    def unmatched(self) -> list[str]:
        """The slides that have no row in the clinical table, and whose name was not seen to hold a patient's id."""
        slides = self.slides
        return list(
            slides["slide"][slides["reason"].isin([NO_ROW, NO_PATTERN]) & (slides["slide"] == slides["patient"])]
        )

    def without(self, reasons: Mapping[str, str]) -> Cohort:
        """The cohort less these slides, and less the patients who are left with none."""
        slides = self.slides.copy()
        slides["reason"] = [
            reason or ((reasons[slide] or "left out") if slide in reasons else "")
            for slide, reason in zip(slides["slide"], slides["reason"], strict=True)
        ]
        remaining = self.patients.index.isin(slides.loc[slides["reason"] == "", "patient"])
        return replace(self, slides=slides, patients=self.patients[remaining])


def build_cohort(slides: pd.DataFrame, settings: CohortSettings) -> Cohort:
    """Match `slides` (`slide`, and `patient` and `site` where known) to the clinical tables, if there are any."""
    names = list(slides["slide"])
    if len(repeated := slides["slide"][slides["slide"].duplicated()]):
        raise InputError(f"More than one slide is called {listed(repeated)}. Rename them, or name them in a table.")
    given, sites = _stated(slides, "patient"), _stated(slides, "site")
    stated = _stated_patients(names, given, settings.patient_pattern)
    if settings.clinical:
        return _with_table(names, given, stated, sites, settings)
    if settings.where or settings.covariates:
        raise InputError("--where and --covariates name columns of a clinical table. Give the table with --clinical.")
    patients = {name: stated.get(name, name) for name in names}
    reasons = {name: NO_PATTERN for name in names if settings.patient_pattern and name not in stated}
    excluded, warnings = read_exclusions(patients, [], settings)
    reasons |= {name: EXCLUDED for name in names if excluded & {name, patients[name]}}
    if groups := lookalikes(name for name in names if name not in stated and name not in reasons):
        warnings.append(
            f"Each slide counts as a patient, yet {listed(groups[0])} look like one patient's. "
            f"If they are, give {_PATTERN_HINT}, or a table of slides with a 'patient' column."
        )
    used = {name: patient for name, patient in patients.items() if name not in reasons}
    site = read_sites(pd.DataFrame(), used, sites, settings.model_copy(update={"site": None}))
    return Cohort(_slide_frame(patients, reasons), site.patients, 0, (), site.notes, warnings + site.warnings)


def _with_table(
    names: list[str], given: dict[str, str], stated: dict[str, str], sites: dict[str, str], settings: CohortSettings
) -> Cohort:
    table = read_clinical(settings)
    table = replace(table, rows=with_levels(table.rows, settings))
    listing = _listing_rows(names, table)
    owners = _row_patients(table, names, listing, given, settings.patient_pattern)
    failed = failed_conditions(table.rows, owners, settings.where)
    patients, reasons = _match(names, given, stated, table, listing, owners, settings)

    chosen, first_failure = set(owners[failed == ""]), failed.groupby(owners).first()
    excluded, warnings = read_exclusions(patients, list(owners.unique()), settings)
    for name, patient in patients.items():
        barcode = parse_barcode(name)
        if barcode and not barcode.primary_diagnostic:
            reasons[name] = NOT_DIAGNOSTIC
        elif excluded & {name, patient}:
            reasons[name] = EXCLUDED
        elif name in listing and all(failed[row] for row in listing[name]):
            reasons[name] = f"left out by --where {failed[listing[name][0]]}"
        elif name not in reasons and patient not in chosen:
            reasons[name] = f"left out by --where {first_failure[patient]}"

    rows = table.rows.set_axis(pd.Index(owners, name="patient"))[((failed == "") & ~owners.isin(excluded)).to_numpy()]
    matched = pd.Index(sorted(set(_used(patients, reasons).values())), name="patient")
    outcomes, covariates = read_outcomes(rows, matched, settings), read_covariates(rows, matched, settings)
    unlabelled = frozenset(
        name
        for name, patient in patients.items()
        if (reasons.get(name) == NO_ROW and not settings.where) or (name not in reasons and patient in outcomes.reasons)
    )
    reasons = {
        name: outcomes.reasons[patient] for name, patient in patients.items() if patient in outcomes.reasons
    } | reasons
    used = _used(patients, reasons)
    if not (settings.patient or settings.patient_pattern):
        doubtful = {
            patient
            for name, patient in used.items()
            if name not in stated and (not table.vouched or id_key(slide_name(name)) == id_key(patient))
        }
        warnings += _check_one_id_each(doubtful, outcomes.patients, table.vouched)
        if doubtful and table.patients.isna().all():
            warnings.append("The table has no 'patient' column, so each of its slides counts as a different patient.")
    if len(lost := [name for name in names if reasons.get(name) == NO_ROW]) > len(names) / 2:
        warnings.append(f"Most slides, such as {listed(lost, 3)}, have no row in the clinical table.")
    if len(outcomes.reasons) > len(outcomes.patients) / 3:
        warnings.append(f"{len(outcomes.reasons)} patients, such as {listed(outcomes.reasons, 3)}, lack an outcome.")
    site = read_sites(rows, used, sites, settings)
    return Cohort(
        slides=_slide_frame(patients, reasons),
        patients=outcomes.patients.assign(site=site.patients["site"]),
        table_patients=owners.nunique(),
        without_slides=tuple(sorted(chosen - set(patients.values()))),
        notes=table.notes + outcomes.notes + covariates.notes + site.notes,
        warnings=warnings + outcomes.warnings + covariates.warnings + site.warnings,
        covariates=covariates.patients,
        unlabelled=unlabelled,
    )


def _stated(slides: pd.DataFrame, column: str) -> dict[str, str]:
    cells = zip(slides["slide"], slides[column], strict=True) if column in slides else ()
    return {slide: str(cell).strip() for slide, cell in cells if pd.notna(cell) and str(cell).strip()}


def _stated_patients(names: list[str], given: dict[str, str], pattern: str | None) -> dict[str, str]:
    """The patients that are known without the clinical table: given, cut out by the pattern, or from a barcode."""
    try:
        compiled = re.compile(pattern) if pattern else None
    except (re.error, OverflowError) as error:
        raise InputError(f"--patient-pattern {pattern!r} is not a regular expression: {error}.") from error
    stated = {}
    for name in names:
        if name in given:
            stated[name] = patient_of(given[name])
        elif compiled:
            match = compiled.search(name)
            if match and (part := match.groupdict().get("patient") or match[min(1, compiled.groups)]):
                stated[name] = patient_of(part)
        elif barcode := parse_barcode(name):
            stated[name] = barcode.patient
    if compiled and names and not stated:
        raise InputError(f"--patient-pattern {pattern!r} finds nothing in names such as {listed(names, 3)}.")
    spelling = one_spelling(stated.values())
    return {name: spelling[patient] for name, patient in stated.items()}


def _listing_rows(names: list[str], table: Clinical) -> dict[str, list[int]]:
    """The rows whose slide column names each slide."""
    rows: dict[str, list[int]] = {}
    for row, entry in table.slides.items():
        rows.setdefault(id_key(entry), []).append(row)
    stems = {name: slide_name(name) for name in names}
    found = find_ids(stems.values(), rows, prefixes=False)
    # A table may shorten a name, as TCGA's are without their UUID; an entry that is a whole name is not shortened.
    found |= find_ids(set(stems.values()) - set(found), set(rows) - set(found.values()), prefixes=True)
    return {name: rows[found[stem]] for name, stem in stems.items() if stem in found}


def _row_patients(
    table: Clinical, names: list[str], listing: dict[str, list[int]], given: dict[str, str], pattern: str | None
) -> pd.Series:
    """Each row's patient. A row that names only a slide takes that slide's patient, or else is a patient itself."""
    owners = table.patients.copy()
    if pattern and set(map(id_key, names)) & set(map(id_key, owners.dropna())):  # the ids are names of slides
        cut = _stated_patients([*names, *owners.dropna()], {}, pattern)
        owners = owners.map(lambda text: cut.get(text, text))
    entries = table.slides.groupby(level=0).first().reindex(owners.index[owners.isna()]).fillna("")
    if entries.empty:
        return owners
    identified = owners.dropna().to_dict()
    known: dict[str, str] = {}
    for name, rows in listing.items():
        if patient := given.get(name) or next((identified[row] for row in rows if row in identified), None):
            known |= {entries[row]: patient for row in rows if row in entries.index}
    stated = _stated_patients(list(entries), known, pattern)
    stated = find_ids(set(entries) - set(stated), owners.dropna(), prefixes=True) | stated
    owners[entries.index] = [stated.get(entry, entry) for entry in entries]
    return owners.map(one_spelling(owners))


def _match(
    names: list[str],
    given: dict[str, str],
    stated: dict[str, str],
    table: Clinical,
    listing: dict[str, list[int]],
    owners: pd.Series,
    settings: CohortSettings,
) -> tuple[dict[str, str], dict[str, str]]:
    """Each slide's patient, and the reason for each slide that the table does not cover."""
    ids = list(owners.unique())
    by_statement = find_ids(stated.values(), ids, prefixes=False)
    unstated = (
        [] if settings.patient_pattern else [name for name in names if name not in stated and name not in listing]
    )
    by_name = find_ids(unstated, ids, prefixes=True)
    # Where the table lists a patient's slides, the others (of normal liver, say) were left out on purpose.
    enumerated = set(owners[table.slides.index]) if listing else set()
    owner_of_row = owners.to_dict()
    patients, reasons = {}, {}
    for name in names:
        patient = by_statement.get(stated.get(name, "")) or by_name.get(name)
        if name in listing:
            claims = sorted(
                {*(owner_of_row[row] for row in listing[name]), *([patient or stated[name]] if name in given else [])}
            )
            if len(claims) > 1:
                raise InputError(
                    f"Slide {name!r} is given to more than one patient: {listed(claims)}. Correct the table."
                )
            patient = claims[0]
        elif patient is None:
            reasons[name] = NO_PATTERN if settings.patient_pattern and name not in stated else NO_ROW
        elif patient in enumerated:
            reasons[name] = NOT_LISTED
        patients[name] = patient or stated.get(name, name)
    if len(reasons) == len(names):
        raise UnmatchedError(
            f"No slide matches a patient of the clinical table. Slides are called {listed(names, 3)}"
            + (f" (patients {listed(stated.values(), 3)})" if stated else "")
            + f"; the table has {listed(ids, 3)}. Name the column of ids with --patient COLUMN, say which part of a "
            f"file name is the id with {_PATTERN_HINT}, or fill in the table of slides that `hepascope check` writes."
        )
    return patients, reasons


def _used(patients: dict[str, str], reasons: dict[str, str]) -> dict[str, str]:
    used = {name: patient for name, patient in patients.items() if name not in reasons}
    if not used:
        counts = pd.Series(list(reasons.values())).value_counts()
        summary = "; ".join(f"{count} × {reason}" for reason, count in counts.items())
        raise InputError(f"None of the {len(patients)} slides can be used: {summary}.")
    return used


def _check_one_id_each(ids: set[str], outcomes: pd.DataFrame, vouched: bool) -> list[str]:
    """Ids that may name slides or samples must not be one person's: that would leak between folds."""
    groups = lookalikes(ids)
    twins = [group for group in groups if len(outcomes.loc[group].drop_duplicates()) == 1]
    fix = (
        f"Add a 'patient' column with one id per person, or give {_PATTERN_HINT}. "
        "If each is a different person, name the column that holds these ids with --patient COLUMN."
    )
    if twins and len(outcomes.columns):
        message = f"{listed(twins[0])} count as different patients, but their names and outcomes suggest one. {fix}"
        # Neighbouring case numbers share a label by chance, but hardly a survival time.
        if "time_months" in outcomes or not vouched or len(twins) == len(groups):
            raise InputError(message)
        return [message]
    if groups and not vouched:
        return [f"{listed(groups[0])} count as different patients, but their names suggest one. {fix}"]
    return []


def _slide_frame(patients: dict[str, str], reasons: dict[str, str]) -> pd.DataFrame:
    rows = [(name, patient, reasons.get(name, "")) for name, patient in patients.items()]
    return pd.DataFrame(rows, columns=["slide", "patient", "reason"])
