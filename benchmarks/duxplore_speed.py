"""Time five folds of DuXplore and its branches, and then their explanations, once maps and pools exist.

    python benchmarks/duxplore_speed.py FOLDER

The 172 simulated patients have maps of 100 to 250 cells a side and pools of about 256 tiles. They take 1 GB in FOLDER,
and drawing them is not timed. Settings are the defaults, and folds are shared among cores as in `hepascope run`.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from duxplore_cohorts import PLANTED, simulate

from hepascope.cohort.splits import make_splits
from hepascope.explain.duxplore import explain_survival
from hepascope.explain.subjects import Panel, Subjects
from hepascope.models.recipes import Recipe, select
from hepascope.models.tasks import Survival
from hepascope.settings import Settings
from hepascope.steps.folds import cross_validate_all
from hepascope.store.study import Study
from hepascope.tissue.pool import POOL_TILES
from hepascope.validation.cross_validation import Experiment, fold_model


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    yield
    print(f"{what}: {time.perf_counter() - wall:.0f} s, and {sum(os.times()[:4]) - cpu:.0f} s of CPU")


def measure(folder: Path, study: Study) -> None:
    patients = simulate(folder, 0, patients=172, tested=0, pool_tiles=POOL_TILES).labelled(PLANTED["both"])
    cases, settings = dict(zip(patients.outcomes.index, patients.cases, strict=True)), Settings(slides=folder)
    splits = make_splits(patients.outcomes, folds=5, repeats=1, seed=0)
    slides = {patient: (patient, case) for patient, case in cases.items()}
    experiment = Experiment(Survival(), patients, slides, splits, settings.for_models, seed=0, fingerprint="speed")
    recipes = select(["duxplore"], "survival", settings, {"tissue"}).recipes
    with timed("Five folds"):
        results = {each.name: own for _, each, own in cross_validate_all([(experiment, recipes)], study, settings)}
    print("C-index:", {name: round(float(own.fold_scores["c_index"].mean()), 3) for name, own in results.items()})

    def panels(name: str) -> Iterator[Panel]:
        for (repeat, fold), tested in splits.groupby(["repeat", "fold"]):
            model = fold_model(Recipe(name=name), experiment, int(repeat), int(fold), study.models, torch.device("cpu"))
            yield [model], list(tested["patient"])

    scores, fingerprints = {name: own.per_patient for name, own in results.items()}, dict.fromkeys(results, "")
    with timed("Explanations"):
        explain_survival(
            Subjects(cases, patients.outcomes, scores, panels, fingerprints, lambda _: None, settings, study.root)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args().folder, Study.at(Path(scratch)))
