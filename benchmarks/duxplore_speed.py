"""Time five folds of DuXplore and its branches, at compact size, once maps and pools exist.

    python benchmarks/duxplore_speed.py FOLDER [--folds 5]

The 172 simulated patients have maps of 100 to 250 cells a side and pools of about 256 tiles. They take 1 GB in FOLDER,
and drawing them is not timed.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from duxplore_cohorts import PLANTED, simulate

from hepascope.cohort.splits import make_splits
from hepascope.models.recipes import select
from hepascope.models.tasks import Survival
from hepascope.settings import ModelSettings
from hepascope.tissue.pool import POOL_TILES
from hepascope.validation.cross_validation import Experiment, cross_validate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", type=int, default=5, help="how many of the five to run")
    arguments = parser.parse_args()
    patients = simulate(arguments.folder, 0, patients=172, tested=0, pool_tiles=POOL_TILES).labelled(PLANTED["both"])
    splits = make_splits(patients.outcomes, folds=5, repeats=1, seed=0)
    splits.loc[splits["fold"] >= arguments.folds, "fold"] = -1
    slides = {patient: (patient, case) for patient, case in zip(patients.outcomes.index, patients.cases, strict=True)}
    experiment = Experiment(Survival(), patients, slides, splits, ModelSettings(), seed=0, fingerprint="speed")
    started = time.perf_counter(), time.process_time()

    def say(what: str) -> None:
        print(
            f"{what}: {time.perf_counter() - started[0]:.0f} s so far, {time.process_time() - started[1]:.0f} s of CPU"
        )

    with tempfile.TemporaryDirectory() as models:
        for recipe in select(["duxplore"], "survival", experiment.settings, {"tissue"}).recipes:
            cross_validate(recipe, experiment, Path(models), torch.device("cpu"), lambda: say("  a fold"))
            say(recipe.name)


if __name__ == "__main__":
    main()
