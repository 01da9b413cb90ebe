"""Setting up a study's experiment, and training and storing each of its models."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from hepascope.models.card import OUTCOME_KEYS, ModelCard, covariate_ranges, patient_digest
from hepascope.models.cases import Labelled, patient_cases
from hepascope.models.familiarity import Familiarity
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import make_task
from hepascope.runtime.progress import progress
from hepascope.settings import Settings
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.inputs import Inputs, Readers
from hepascope.steps.sources import usable
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.validation.confounding import SITE_ONLY
from hepascope.validation.cross_validation import Experiment, HeldOut, cross_validate


def build_experiment(
    enrolled: Enrolment, inputs: Inputs, splits: pd.DataFrame, settings: Settings, analysis: Mapping[str, str]
) -> Experiment:
    assert settings.task
    patients, patient_of = enrolled.cohort.patients, enrolled.patient_of_slide()
    slides, covariates = enrolled.cases(inputs.slides), enrolled.cohort.covariates.reindex(patients.index)
    cases = patient_cases(patient_of, slides)
    classes = tuple(sorted(set(patients["label"]))) if settings.task == "subtype" else ()
    return Experiment(
        task=make_task(settings.task, classes),
        patients=Labelled([cases[patient] for patient in patients.index], patients),
        slides={str(slide): (patient, slides[str(slide)]) for slide, patient in patient_of.items()},
        splits=splits,
        settings=settings.for_models,
        seed=settings.seed,
        fingerprint=fingerprint(analysis),
        inputs={
            **inputs.readers.fingerprints,
            "covariates": fingerprint(covariates.sort_index(axis=1).to_csv(lineterminator="\n")),
        },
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
        folds=tuple(experiment.fold_stem(*fold) for fold in experiment.test_folds),
        settings=experiment.settings,
        bag=settings.bag or "tiles",
        space=spaces.most_common(1)[0][0],
        tiles=settings.tiles,
        patients=len(experiment.patients),
        training_slides=tuple(sorted(entry.identity for entry in usable(enrolled.entries))),
        training_patients=tuple(sorted(map(patient_digest, experiment.patients.outcomes.index))),
        covariates=covariate_ranges(enrolled.cohort.covariates.reindex(experiment.patients.outcomes.index)),
        outcome={key: value for key in OUTCOME_KEYS if (value := getattr(settings, key))},
        simulated=any(entry.simulated for entry in usable(enrolled.entries)),
    )


def train_models(
    recipes: Sequence[Recipe],
    experiment: Experiment,
    shared: ModelCard,
    readers: Readers,
    study: Study,
    device: torch.device,
) -> dict[str, HeldOut]:
    held_out, familiarity = {}, Familiarity.fit(experiment.patients.cases)
    # Parts go first, so that each bar tells of one model's work.
    for recipe in sorted(recipes, key=lambda recipe: len(list(recipe.with_parts()))):
        held_out[recipe.name] = _cross_validate(recipe, experiment, study, device)
        folder, needs = study.model(recipe.name), recipe.needs(experiment.settings)
        readers.save(folder, needs)
        familiarity.save(folder)
        own = {"name": recipe.name, "parts": recipe.parts, "inputs": experiment.inputs_of(recipe)}
        shared.model_copy(update=own).write(folder)
    return {recipe.name: held_out[recipe.name] for recipe in recipes}


def check_sites(
    recipes: Sequence[Recipe], experiment: Experiment, splits: pd.DataFrame, study: Study, device: torch.device
) -> dict[str, HeldOut]:
    """The quick models again, on the splits of the other protocol."""
    if splits.empty:
        return {}
    other = replace(experiment, splits=splits, fingerprint=fingerprint(experiment.fingerprint, splits.values.tolist()))
    # The site alone can say nothing about a site that it has not seen.
    quick = [each for each in recipes if (other.protocol != "sites" if each.name == SITE_ONLY else each.is_quick)]
    return {recipe.name: _cross_validate(recipe, other, study, device) for recipe in quick}


def _cross_validate(recipe: Recipe, experiment: Experiment, study: Study, device: torch.device) -> HeldOut:
    title = f"Cross-validating {recipe.name}{', sites held out' * (experiment.protocol == 'sites')}"
    with progress(title, len(experiment.test_folds)) as advance:
        return cross_validate(recipe, experiment, study.models, device, lambda: advance(1))
