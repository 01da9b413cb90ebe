"""Setting up a study's experiment, and training and storing each of its models."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import torch

from hepascope.models.card import ModelCard
from hepascope.models.cases import Labelled, patient_cases
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import make_task
from hepascope.runtime.progress import progress
from hepascope.settings import Settings
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.inputs import Inputs, Readers
from hepascope.steps.sources import usable
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.validation.cross_validation import Experiment, cross_validate, fold_stem
from hepascope.validation.findings import Findings


def build_experiment(
    enrolled: Enrolment, inputs: Inputs, splits: pd.DataFrame, settings: Settings, analysis: Mapping[str, str]
) -> Experiment:
    assert settings.task
    patients, patient_of = enrolled.cohort.patients, enrolled.patient_of_slide()
    cases = patient_cases(patient_of, inputs.slides)
    classes = tuple(sorted(set(patients["label"]))) if settings.task == "subtype" else ()
    return Experiment(
        task=make_task(settings.task, classes),
        patients=Labelled([cases[patient] for patient in patients.index], patients),
        slides={str(slide): (patient, inputs.slides[str(slide)]) for slide, patient in patient_of.items()},
        splits=splits,
        settings=settings.for_models,
        seed=settings.seed,
        fingerprint=fingerprint(analysis),
        inputs=inputs.readers.fingerprints,
    )


def shared_card(enrolled: Enrolment, experiment: Experiment, settings: Settings, **facts: Any) -> ModelCard:
    """What all of the study's models have in common."""
    spaces = Counter(bag.space for case in experiment.patients.cases for bag in case.bags)
    return ModelCard(
        **facts,
        name="",
        parts=(),
        inputs={},
        task=experiment.task.name,
        classes=experiment.task.classes,
        folds=tuple(fold_stem(*fold) for fold in experiment.test_folds),
        settings=experiment.settings,
        bag=settings.bag or "tiles",
        space=spaces.most_common(1)[0][0],
        tiles=settings.tiles,
        patients=len(experiment.patients),
        training_slides=tuple(sorted(entry.identity for entry in usable(enrolled.entries))),
        simulated=any(entry.simulated for entry in usable(enrolled.entries)),
    )


def train_models(
    recipes: Sequence[Recipe],
    experiment: Experiment,
    shared: ModelCard,
    readers: Readers,
    study: Study,
    device: torch.device,
) -> Findings:
    held_out = {}
    # Parts go first, so that each bar tells of one model's work.
    for recipe in sorted(recipes, key=lambda recipe: len(list(recipe.with_parts()))):
        with progress(f"Cross-validating {recipe.name}", len(shared.folds)) as advance:
            held_out[recipe.name] = cross_validate(recipe, experiment, study.models, device, lambda: advance(1))
        readers.save(study.model(recipe.name), recipe.needs(experiment.settings))
        own = {"name": recipe.name, "parts": recipe.parts, "inputs": experiment.inputs_of(recipe)}
        shared.model_copy(update=own).write(study.model(recipe.name))
    return Findings(experiment.task, experiment.patients.outcomes, {each.name: held_out[each.name] for each in recipes})
