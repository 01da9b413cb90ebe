"""Setting up a study's experiment, and training and storing each of its models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from hepascope.models.card import OUTCOME_KEYS, ModelCard, covariate_ranges, patient_digest
from hepascope.models.cases import Labelled, patient_cases
from hepascope.models.catalogue import MODELS
from hepascope.models.familiarity import Familiarity
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import make_task
from hepascope.settings import Settings
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.folds import cross_validate_all
from hepascope.steps.inputs import Inputs
from hepascope.steps.inspection import common_space
from hepascope.steps.readers import Readers
from hepascope.steps.sources import usable
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.validation.confounding import SITE_ONLY, batch_warnings
from hepascope.validation.cross_validation import Experiment, HeldOut

# On bags up to this size in all, attention trains in seconds too, and so the ensemble itself gets the site check.
QUICK_BAG_VALUES = 50_000_000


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
        space=common_space(bag for case in experiment.patients.cases for bag in case.bags),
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
    other_splits: pd.DataFrame,
    shared: ModelCard,
    readers: Readers,
    study: Study,
    settings: Settings,
) -> tuple[dict[str, HeldOut], dict[str, HeldOut]]:
    """Store each model, and return its results; and those of the quick ones on the splits of the other protocol."""
    familiarity = Familiarity.fit(experiment.patients.cases)
    plans = [(experiment, recipes), *_site_check(recipes, experiment, other_splits)]
    main, other = {}, {}
    for own, recipe, held_out in cross_validate_all(plans, study, settings):
        if own is not experiment:
            other[recipe.name] = held_out
            continue
        main[recipe.name], folder = held_out, study.model(recipe.name)
        readers.save(folder, recipe.needs(experiment.settings))
        familiarity.save(folder)
        facts = {"name": recipe.name, "parts": recipe.parts, "inputs": experiment.inputs_of(recipe)}
        shared.model_copy(update=facts).write(folder)
    names = [recipe.name for recipe in recipes]
    return {name: main[name] for name in names}, {name: other[name] for name in names if name in other}


def input_warnings(experiment: Experiment, recipes: Sequence[Recipe]) -> list[str]:
    found = batch_warnings(experiment.patients)
    if stacked := [MODELS[each.name] for each in recipes if each.name.startswith("micro-net")]:
        from hepascope.models.duxplore.micro import stack_notes

        for row in stacked:
            found += stack_notes(experiment.patients.cases, row.own_settings(experiment.settings).duxplore)
    return list(dict.fromkeys(found))


def _site_check(
    recipes: Sequence[Recipe], experiment: Experiment, splits: pd.DataFrame
) -> list[tuple[Experiment, list[Recipe]]]:
    if splits.empty:
        return []
    other = replace(experiment, splits=splits, fingerprint=fingerprint(experiment.fingerprint, splits.values.tolist()))
    values = sum(bag.tiles * bag.space.width for case in experiment.patients.cases for bag in case.bags)

    def is_checked(recipe: Recipe) -> bool:
        if recipe.name == SITE_ONLY:  # it can say nothing about a site that it has not seen
            return other.protocol != "sites"
        if recipe.parts:
            return all(map(is_checked, recipe.parts))
        return recipe.is_quick or (recipe.name == "abmil" and values <= QUICK_BAG_VALUES)

    return [(other, list(filter(is_checked, recipes)))]
