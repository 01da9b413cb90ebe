"""A copy of stored models whose probabilities and cut-offs are fitted anew to another hospital."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from hepascope.errors import InputError
from hepascope.models.card import patient_digest
from hepascope.models.saved import SavedModel, Scored
from hepascope.runtime.progress import say
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.export import export
from hepascope.steps.sources import usable
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study

FEWEST = 10  # events, or patients of each class


def check_recalibration(copy: Study, outcomes: pd.DataFrame, classes: tuple[str, ...]) -> None:
    if copy.root.exists() and (copy.root.is_file() or any(copy.root.iterdir())):
        raise InputError(f"--recalibrate {copy.root} exists already. Give a new folder.")
    if not {"event", "label"} & set(outcomes):
        raise InputError("--recalibrate needs outcomes. Give them with --clinical TABLE.")
    counts = outcomes["label"].value_counts().reindex(classes, fill_value=0) if classes else outcomes[["event"]].sum()
    if counts.min() < FEWEST:
        kind = f"of class {counts.idxmin()}" if classes else "with the event"
        raise InputError(f"--recalibrate needs {FEWEST} patients {kind}, and this cohort has {counts.min()}.")


def recalibrate(
    source: Study, copy: Study, models: Mapping[str, SavedModel], scored: Mapping[str, Scored], enrolled: Enrolment
) -> None:
    """The weights stay. The patients now count as training patients, so that they cannot validate the copy."""
    outcomes = enrolled.cohort.patients
    patient_of = enrolled.patient_of_slide()
    slides = [entry.identity for entry in usable(enrolled.entries) if patient_of[entry.slide] in outcomes.index]
    export(source.root, out=copy.root, models=list(models))
    for name, model in models.items():
        card, folder = model.card, copy.model(name)
        identity = fingerprint(card.analysis, outcomes.to_csv(lineterminator="\n"))
        labelled = {
            "recalibrated_on": len(outcomes),
            "analysis": card.analysis | {"recalibration": identity},
            "training_slides": tuple(sorted({*card.training_slides, *slides})),
            "training_patients": tuple(sorted({*card.training_patients, *map(patient_digest, outcomes.index)})),
        }
        # Labelled first: a copy that was stopped here must never pass for the model that was validated.
        card.model_copy(update=labelled).write(folder)
        for stem, fold, scores in zip(card.folds, model.folds, scored[name].scores, strict=True):
            replace(fold, scale=model.task.fit_scale(scores, outcomes)).save(folder / stem, identity)
    say(f"That bundle is recalibrated on these {len(outcomes)} patients, and is not itself validated.")
