"""How often the default model's 95% interval excludes chance in simulated cohorts whose bags say nothing of survival.

Each cohort goes through the cross-validation and the interval of `run`, without its report. A rerun resumes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from hepascope.cohort.splits import make_splits
from hepascope.features.bags import read_bag
from hepascope.models.cases import Case, Labelled
from hepascope.models.recipes import select
from hepascope.models.tasks import Survival
from hepascope.settings import ModelSettings
from hepascope.stats.intervals import Estimate
from hepascope.validation.cross_validation import Experiment, held_out_fold
from hepascope.validation.scores import estimates

PATIENTS, WIDTH, FOLDS = 172, 16, 5
FEWEST_TILES, MOST_TILES = 4, 16


def simulate(folder: Path, random: np.random.Generator) -> Labelled:
    """About four in ten patients die. A patient's tiles share an offset, as real ones do."""
    names, cases = [f"{number:03d}" for number in range(PATIENTS)], []
    for name in names:
        tiles = random.normal(size=(random.integers(FEWEST_TILES, MOST_TILES + 1), WIDTH)) + random.normal(size=WIDTH)
        np.save(folder / f"{name}.npy", tiles.astype(np.float32))
        cases.append(Case((read_bag(folder / f"{name}.npy", spare_bytes=tiles.nbytes),)))
    death, last_seen = random.exponential(90, PATIENTS), random.uniform(6, 96, PATIENTS)
    return Labelled(
        cases, pd.DataFrame({"time_months": np.minimum(death, last_seen), "event": death < last_seen}, names)
    )


def c_index_of_cohort(seed: int, folder: Path) -> Estimate:
    patients, settings = simulate(folder, np.random.default_rng(seed)), ModelSettings()
    slides = {name: (name, case) for name, case in zip(patients.outcomes.index, patients.cases, strict=True)}
    splits = make_splits(patients.outcomes, FOLDS, 1, seed)
    experiment = Experiment(Survival(), patients, slides, splits, settings, seed, str(seed))
    recipe = select(["ensemble"], "survival", settings, {"bag"}).recipes[0]
    folds = [held_out_fold(recipe, experiment, *fold, folder, torch.device("cpu")) for fold in experiment.test_folds]
    return estimates(pd.concat(fold.fold_scores for fold in folds))["c_index"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a CSV file that gets a row for each cohort")
    parser.add_argument("--cohorts", type=int, default=200)
    given = parser.parse_args()
    given.results.touch()
    for seed in range(len(given.results.read_text().splitlines()), given.cohorts):
        with tempfile.TemporaryDirectory() as scratch, given.results.open("a") as results:
            found = c_index_of_cohort(seed, Path(scratch))
            print(seed, found.mean, found.low, found.high, sep=",", file=results)
    table = pd.read_csv(given.results, names=["seed", "mean", "low", "high"])
    print(
        f"Of {len(table)} intervals, {(table['low'] > 0.5).sum()} lie above chance and {(table['high'] < 0.5).sum()} "
        f"below. Mean C-index {table['mean'].mean():.3f}, half-width {(table['high'] - table['low']).mean() / 2:.3f}."
    )
