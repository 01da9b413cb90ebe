"""Explaining whichever of the papers' models were used, on held-out or new patients."""

from collections.abc import Callable, Iterator, Sequence

import torch

from hepascope.errors import SlideError
from hepascope.explain.subjects import Panel, Subjects
from hepascope.models.recipes import Recipe
from hepascope.report.section import Section
from hepascope.settings import Settings
from hepascope.slides.slide import Slide, open_slide
from hepascope.steps.enrolment import Enrolment
from hepascope.store.study import Study
from hepascope.validation.cross_validation import Experiment, fold_model
from hepascope.validation.findings import Findings


def explain(subjects: Subjects) -> list[Section]:
    """The explainers are slow to import, and most studies need at most one."""
    sections = []
    if {"macro-net", "micro-net"} & subjects.scores.keys():
        from hepascope.explain.duxplore import explain_survival
        from hepascope.report.duxplore import survival_section

        sections.append(survival_section(explain_survival(subjects), subjects))
    if "argus" in subjects.scores:
        from hepascope.explain.argus import explain_argus
        from hepascope.report.argus import argus_section

        sections.append(argus_section(explain_argus(subjects), subjects))
    return sections


def held_out_subjects(
    recipes: Sequence[Recipe],
    experiment: Experiment,
    findings: Findings,
    enrolled: Enrolment,
    settings: Settings,
    study: Study,
    device: torch.device,
) -> Subjects:
    """Each patient is explained by the first fold that tests them."""
    by_name = {recipe.name: recipe for recipe in recipes}
    first_tests = findings.models[findings.primary].predictions.drop_duplicates("patient")

    def panels(name: str) -> Iterator[Panel]:
        for repeat, fold in experiment.test_folds:
            tested = first_tests.loc[(first_tests["repeat"] == repeat) & (first_tests["fold"] == fold), "patient"]
            if len(tested):
                yield [fold_model(by_name[name], experiment, repeat, fold, study.models, device)], list(tested)

    outcomes = experiment.patients.outcomes
    cases = dict(zip(outcomes.index, experiment.patients.cases, strict=True))
    tested = sorted(first_tests["patient"])
    return Subjects(
        cases={patient: cases[patient] for patient in tested},
        outcomes=outcomes.loc[tested],
        scores={name: held_out.per_patient for name, held_out in findings.models.items()},
        panels=panels,
        fingerprints={name: experiment.model_fingerprint(recipe) for name, recipe in by_name.items()},
        open_slide=slide_opener(enrolled),
        settings=settings,
        folder=study.explanations,
    )


def slide_opener(enrolled: Enrolment) -> Callable[[str], Slide | None]:
    entries = {entry.slide: entry for entry in enrolled.entries}

    def opened(slide: str) -> Slide | None:
        try:
            return open_slide(entries[slide].path, entries[slide].mpp)
        except SlideError, OSError:
            return None

    return opened
