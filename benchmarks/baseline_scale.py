"""Train `abmil` on simulated cohorts of 200 and 2,000 patients with 20,000 tiles each, and compare time and memory.

    python benchmarks/baseline_scale.py [--patients 2000] [--width 384] [--epochs 3]

Each cohort has a process of its own. It reads and checks every bag as `run` does, and fits one fold: a network for each
of two inner splits, which scores every tile of its validation patients. Each patient's file is a link to one of a few,
so the disk holds little, and its speed plays no part.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch

from hepascope.models.cases import Case, Labelled
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Survival
from hepascope.settings import ModelSettings, Settings
from hepascope.steps.inspection import load_bags
from hepascope.steps.sources import find_sources

TILES, FILES = 20_000, 8


def simulate(folder: Path, patients: int, width: int) -> Path:
    random, bags = np.random.default_rng(0), folder / "bags"
    for number in range(FILES):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["features"] = random.standard_normal((TILES, width), np.float32).astype(np.float16)
    bags.mkdir()
    for number in range(patients):
        with h5py.File(bags / f"P{number}.h5", "w") as file:
            file["features"] = h5py.ExternalLink(folder / f"{number % FILES}.h5", "features")
    return bags


def measure(patients: int, width: int, epochs: int) -> dict[str, float]:
    settings = ModelSettings(training={"max_epochs": epochs, "patience": epochs, "inner_folds": 2})
    builder = Builder(Recipe(name="abmil"), Survival(), settings, torch.device("cpu"))
    torch.optim.AdamW([torch.zeros(1)])  # the first optimiser takes a second to import its parts
    with tempfile.TemporaryDirectory() as folder:
        entries = find_sources(Settings(slides=simulate(Path(folder), patients, width))).entries
        wall, cpu = time.perf_counter(), time.process_time()
        bags = load_bags(entries)[1]
        outcomes = pd.DataFrame({"time_months": np.arange(1, patients + 1), "event": True}, index=list(bags))
        FoldModel.fit(builder, Labelled([Case((bag,)) for bag in bags.values()], outcomes), seed=0)
        return {
            "wall_s": time.perf_counter() - wall,
            "cpu_s": time.process_time() - cpu,
            "bags_gb": 4 * TILES * width * patients / 1e9,
            "peak_memory_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=2000)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--epochs", type=int, default=3)
    given = parser.parse_args()
    sizes = given.patients // 10, given.patients
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        table = pd.DataFrame([pool.apply(measure, (size, given.width, given.epochs)) for size in sizes], index=sizes)
    ratio = table.iloc[1] / table.iloc[0]
    print(table.round(2).rename_axis("patients"))
    print(f"Ten times the patients: {ratio['wall_s']:.1f}x by the clock, {ratio['cpu_s']:.1f}x by CPU time")
