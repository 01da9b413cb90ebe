"""What the clinical table says about each patient: the outcome for the task, and the site."""

from collections import defaultdict

import pandas as pd

from hepascope.cohort import columns
from hepascope.cohort.clinical import of_primary_disease, per_patient
from hepascope.cohort.columns import known_column, known_columns, listed, name_key, named_column
from hepascope.cohort.hospitals import hospital
from hepascope.cohort.ids import parse_barcode
from hepascope.cohort.survival import Outcomes, read_survival
from hepascope.cohort.values import parse_categories, value_key
from hepascope.errors import NoOutcomeError
from hepascope.settings import CohortSettings

_LIVER_CANCERS = frozenset({"hcc", "icc", "icca", "cca", "chcccca", "lihc", "chol", "肝细胞癌", "肝内胆管癌"})


def read_outcomes(rows: pd.DataFrame, wanted: pd.Index, settings: CohortSettings) -> Outcomes:
    """The outcomes of the `wanted` patients, from `rows` indexed by patient. Without a task there are no columns."""
    if settings.task is None:
        return Outcomes(pd.DataFrame(index=wanted))
    if settings.task == "subtype":
        return _read_labels(rows, wanted, settings)
    outcomes = read_survival(rows, wanted, settings)
    outcomes.warnings += _mixed_cancers(rows[rows.index.isin(outcomes.patients.index)])
    return outcomes


def _read_labels(rows: pd.DataFrame, wanted: pd.Index, settings: CohortSettings) -> Outcomes:
    if settings.label:
        column = named_column(rows, settings.label, "--label")
    elif not (column := known_column(rows, columns.LABEL + columns.CANCER_TYPE) or ""):
        raise NoOutcomeError(
            f"No column is known to hold the subtype. Give --label COLUMN. The columns are {listed(rows.columns, 30)}."
        )
    labels = parse_categories(of_primary_disease(rows)[column])
    labels = per_patient(labels[labels.index.isin(wanted)], "label")
    reasons = dict.fromkeys(wanted.difference(labels.index), f"no outcome: {column!r} is empty")
    notes = [f"Label: {column!r}, with the classes {listed(sorted(labels), 12)}."]
    return Outcomes(labels.to_frame("label"), reasons, notes)


def _mixed_cancers(rows: pd.DataFrame) -> list[str]:
    """A survival model of several cancers scores well merely by telling them apart."""
    for column in known_columns(rows, columns.CANCER_TYPE + columns.LABEL + ("diagnosis", "histology")):
        kinds = parse_categories(rows[column]).groupby(level=0).first().value_counts()
        named_so = name_key(column) in columns.CANCER_TYPE and len(kinds) <= len(rows) / 2  # a study id may be an id
        if len(kinds) > 1 and (named_so or any(name_key(kind) in _LIVER_CANCERS for kind in kinds.index)):
            counts = ", ".join(f"{count} {kind}" for kind, count in kinds.head(6).items())
            return [
                f"The cohort mixes cancer types ({column!r}: {counts}), so a survival model can score well just by "
                f"telling them apart. To study one, give --where '{column}={kinds.index[0]}'."
            ]
    return []


def read_sites(
    rows: pd.DataFrame, patients: dict[str, str], given: dict[str, str], settings: CohortSettings
) -> Outcomes:
    """Each slide's patient's `site`: from the clinical table, else as `given` by slide, else from the barcode."""
    index = pd.Index(sorted(set(patients.values())), name="patient")
    column = named_column(rows, settings.site, "--site") if settings.site else known_column(rows, columns.SITE)
    of_slides = [(patient, given[slide]) for slide, patient in patients.items() if slide in given]
    of_barcodes = [(patient, hospital(barcode.site)) for patient in index if (barcode := parse_barcode(patient))]
    sources = {
        repr(column): list(parse_categories(rows[column]).items()) if column else [],
        "the table of slides": of_slides,
        "the TCGA barcode": [] if column else of_barcodes,  # codes and hospital names do not mix
    }
    found: dict[str, set[str]] = {}
    spellings: dict[str, str] = {}
    drawn_on = []
    for source, pairs in sources.items():
        added = defaultdict(set)
        for patient, site in sorted(pairs):
            if patient in index and patient not in found:
                added[patient].add(spellings.setdefault(value_key(site), site))
        found |= added
        drawn_on += [source] if added else []
    torn = sorted(patient for patient, sites in found.items() if len(sites) > 1)
    site = [min(found[patient]) if len(found.get(patient, ())) == 1 else None for patient in index]
    return Outcomes(
        pd.Series(site, index=index, dtype=object).to_frame("site"),
        notes=[f"Site: from {', else '.join(drawn_on)}."] if drawn_on else [],
        warnings=[f"{listed(torn)} have more than one site, so theirs counts as unknown."] if torn else [],
    )
