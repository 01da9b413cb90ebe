"""Cross-validating several models at once, with each fold of each as a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from hepascope.errors import InputError
from hepascope.models.recipes import Recipe
from hepascope.runtime.device import choose_device, repeatably, using_threads
from hepascope.runtime.progress import progress
from hepascope.settings import Settings
from hepascope.steps import sharing
from hepascope.store.study import Study
from hepascope.validation.cross_validation import Experiment, HeldOut, held_out_fold

BRIEF_MODELS = {"linear", "clinical", "site-only"}  # done before a worker has started
NAMES_SHOWN = 4

Task = tuple[Recipe, int, int, int]  # and the experiment's number, the repeat and the fold


@dataclass(frozen=True)
class _FoldTask:
    experiments: Sequence[Experiment]
    models: Path
    device: str
    threads: int

    def __call__(self, task: Task) -> HeldOut:
        recipe, number, repeat, fold = task
        device = choose_device(self.device)
        with using_threads(self.threads), repeatably(device):
            return held_out_fold(recipe, self.experiments[number], repeat, fold, self.models, device)


def cross_validate_all(
    plans: Sequence[tuple[Experiment, Sequence[Recipe]]], study: Study, settings: Settings
) -> Iterator[tuple[Experiment, Recipe, HeldOut]]:
    """Each model of each experiment, as soon as its last fold is in. Parts come before what is built on them."""
    experiments = [experiment for experiment, _ in plans]
    tasks = [
        (recipe, number, *fold)
        for number, (experiment, recipes) in enumerate(plans)
        for recipe in recipes
        for fold in experiment.test_folds
    ]
    is_brief = {recipe.name for recipe, *_ in tasks} <= BRIEF_MODELS
    executor = sharing.for_folds(settings, study, len(experiments[0].test_folds), is_brief)
    work = _FoldTask(experiments, study.models, settings.device, executor.threads)
    # Within a stage the slow models start first, so that quick ones fill the gaps at its end.
    tasks.sort(key=lambda task: (_depth(task[0]), task[0].is_quick, task[0].name in BRIEF_MODELS))
    results: dict[Task, HeldOut] = {}
    for _, same_depth in groupby(tasks, key=lambda task: _depth(task[0])):
        stage = list(same_depth)
        with progress(_title(stage), len(stage)) as advance:
            for task, result in executor.map(work, stage):
                recipe, number, *_ = task
                if not isinstance(result, HeldOut):
                    raise InputError(
                        f"Training {recipe.name} ended its worker each time, most likely for lack of memory. Finished "
                        "folds are kept: repeat the command with more memory for each worker."
                    )
                results[task] = result
                advance(1)
                own = [(recipe, number, *fold) for fold in experiments[number].test_folds]
                if results.keys() >= set(own):
                    yield experiments[number], recipe, HeldOut.joined([results.pop(each) for each in own])


def _depth(recipe: Recipe) -> int:
    return 1 + max(map(_depth, recipe.parts), default=0)


def _title(stage: Sequence[Task]) -> str:
    names = list(dict.fromkeys(recipe.name for recipe, *_ in stage))
    return f"Cross-validating {', '.join(names) if len(names) <= NAMES_SHOWN else f'{len(names)} models'}"
