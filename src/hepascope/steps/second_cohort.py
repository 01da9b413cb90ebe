"""Reading another hospital's table in a stored model's terms, and making sure that its patients are new."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from hepascope.cohort.clinical import read_clinical
from hepascope.cohort.columns import known_column, listed, name_key
from hepascope.cohort.endpoints import ALIKE, OVERALL, event_endpoint, time_endpoint
from hepascope.cohort.values import value_key
from hepascope.errors import InputError, NoOutcomeError
from hepascope.models.card import OUTCOME_KEYS, ModelCard, patient_digest
from hepascope.settings import Settings
from hepascope.steps.enrolment import Enrolment, enrol
from hepascope.steps.inspection import refuse_copies
from hepascope.steps.sources import usable
from hepascope.store.study import Study

A_COHORT = 10  # patients, whose median is then unlikely to be one of training's extremes


def enrol_new(settings: Settings, card: ModelCard, target: Study) -> tuple[Settings, Enrolment]:
    """`card.covariates` are those that must be read. The settings come back with a task if there are outcomes."""
    if not settings.clinical:
        if card.covariates:
            raise InputError(f"This model needs {listed(card.covariates)} for each patient. Give --clinical TABLE.")
        return settings, enrol(settings, target)
    rows = read_clinical(settings).rows
    chosen = {"task": card.task, "covariates": _covariate_flags(settings, card, rows)}
    outcome_flags = _outcome_flags(settings, card, rows)
    settings = settings.model_copy(update=chosen | (outcome_flags or {}))
    try:
        enrolled = enrol(settings, target, keep_unlabelled=True)
    except NoOutcomeError:
        if not card.covariates:
            raise
        settings = settings.model_copy(update={"task": None})  # new patients, of whom only covariates are known
        enrolled = enrol(settings, target, keep_unlabelled=True)
    cohort = enrolled.cohort
    if settings.task == "survival":
        if outcome_flags is None:
            raise InputError(
                f"The model was trained on {listed(card.outcome.values())}, which the table lacks. Say which of its "
                "columns hold that same outcome, with --time and --event."
            )
        ours, theirs = _endpoint(card.outcome), _endpoint({key: getattr(settings, key) for key in OUTCOME_KEYS})
        if ours and theirs and theirs not in ALIKE.get(ours, (ours,)):
            other = f"The model was trained to predict {ours}, and is scored here on another endpoint, {theirs}."
            cohort = replace(cohort, warnings=[*cohort.warnings, other])
    patients = cohort.patients
    if "label" in patients:
        patients = patients.assign(label=_as_levels(patients["label"], card.classes, settings.label or "COLUMN"))
    columns = {name: column or name for name, _, column in (entry.partition("=") for entry in settings.covariates)}
    # `clinical` would then be at chance, and the slides would seem to add to it.
    if settings.task and (empty := [columns[name] for name in card.covariates if cohort.covariates[name].isna().all()]):
        raise InputError(
            f"{listed(empty)} is empty for every patient. Fill it in, or choose --models without covariates."
        )
    conformed = {
        name: _conformed(cohort.covariates[name], known, columns[name]) for name, known in card.covariates.items()
    }
    cohort = replace(cohort, patients=patients, covariates=cohort.covariates.assign(**conformed))
    return settings, replace(enrolled, cohort=cohort)


def seen_in_training(enrolled: Enrolment, card: ModelCard, own_ids: bool) -> pd.DataFrame:
    """By slide: whether the `slide` itself trained the model, and whether a `patient` of that id did."""
    slides, patients = set(card.training_slides), set() if own_ids else set(card.training_patients)
    return pd.DataFrame(
        {
            "slide": {entry.slide: entry.identity in slides for entry in usable(enrolled.entries)},
            "patient": enrolled.patient_of_slide().map(lambda patient: patient_digest(patient) in patients),
        }
    )


def refuse_seen(enrolled: Enrolment, card: ModelCard, own_ids: bool) -> None:
    refuse_copies(enrolled.entries)
    seen = seen_in_training(enrolled, card, own_ids)
    if len(slides := seen.index[seen["slide"]]):
        raise InputError(
            f"The slides {listed(slides)} trained this model, so they cannot validate it. List them in a file for "
            "--exclude."
        )
    if seen["patient"].any():
        raise InputError(
            f"The patients {listed(enrolled.patient_of_slide()[seen['patient']])} trained this model, so they cannot "
            "validate it. List them in a file for --exclude; or, if they are other people with the same ids, give "
            "--own-ids."
        )


def _covariate_flags(settings: Settings, card: ModelCard, rows: pd.DataFrame) -> tuple[str, ...]:
    """The model's covariates by their own names, each from the column that the user points to."""
    given = {name_key(entry.partition("=")[0]): entry for entry in settings.covariates}
    flags = []
    for name in card.covariates:
        column = given.pop(name_key(name), name).rpartition("=")[2]
        if column == name and not known_column(rows, [name_key(name)]):
            raise InputError(
                f"The model was trained with the covariate {name!r}, which the table lacks. Say which column holds "
                f"it with --covariates '{name}=COLUMN', or choose --models that need no covariates. The columns are "
                f"{listed(rows.columns, 30)}."
            )
        flags.append(f"{name}={column}")
    return (*flags, *given.values())


def _outcome_flags(settings: Settings, card: ModelCard, rows: pd.DataFrame) -> dict[str, str] | None:
    """Unless told otherwise, the columns that training used, or else the same endpoint. None if neither is known."""
    if any(getattr(settings, key) for key in (*OUTCOME_KEYS, "start_date", "end_date")):
        return {}
    names = [value.partition("=")[0] for key, value in card.outcome.items() if key != "endpoint"]
    if all(known_column(rows, [name_key(name)]) for name in names):
        return card.outcome
    if not (endpoint := _endpoint(card.outcome)):
        return None
    return {} if endpoint == OVERALL else {"endpoint": endpoint}


def _endpoint(flags: Mapping[str, str | None]) -> str:
    """The one that these flags of a survival study name, or "" if they name columns that do not say."""
    time, event = flags.get("time"), (flags.get("event") or "").partition("=")[0]
    of_event = named[0] if event and (named := event_endpoint(event)) else ""
    return flags.get("endpoint") or of_event or (time and time_endpoint(time)) or ("" if time or event else OVERALL)


def _conformed(values: pd.Series, known: Sequence[float] | Sequence[str], column: str) -> pd.Series:
    if values.isna().all() or not known:
        return values
    if isinstance(known[0], str):
        spelt = values.map(lambda value: value if isinstance(value, str) else f"{value:g}", na_action="ignore")
        return _as_levels(spelt, list(map(str, known)), column)
    low, usual_low, usual_high, high = map(float, known)
    if values.dtype != float:
        raise InputError(
            f"Column {column!r} holds {listed(values.dropna())}, where the model knows numbers from {low:g} to "
            f"{high:g}. Translate them with --levels '{column}:{values.dropna().iloc[0]}=NUMBER,...'."
        )
    least, most = (usual_low, usual_high) if values.count() >= A_COHORT else (low - abs(low) / 2, high + abs(high))
    if not least <= values.median() <= most:
        raise InputError(
            f"Column {column!r} is typically {values.median():g}, where most training patients had {usual_low:g} to "
            f"{usual_high:g}. Convert it to the unit of training."
        )
    return values


def _as_levels(values: pd.Series, levels: Sequence[str], column: str) -> pd.Series:
    spelling = {value_key(level): level for level in levels}
    if unknown := [value for value in values.dropna().unique() if value_key(value) not in spelling]:
        raise InputError(
            f"The table has {listed(unknown)}, where the model knows {listed(levels, 20)}. Translate them with "
            f"--levels '{column}:{unknown[0]}={levels[0]},...'; NA stands for unknown."
        )
    return values.map(lambda value: spelling[value_key(value)], na_action="ignore")
