"""Does each of DuXplore's models find the risk that it can see, and only that? On simulated cohorts, at compact size.

    python benchmarks/duxplore_controls.py FOLDER [--seeds 11 12 13]

Each seed has 300 training patients and 200 test patients, in one split. A rerun does what FOLDER's table lacks.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from duxplore_cohorts import PLANTED, Cohort, simulate

from hepascope.models.cases import Labelled
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import select
from hepascope.models.tasks import Survival, Task
from hepascope.settings import ModelSettings
from hepascope.stats.survival import c_index

MODELS = ("fractions", "macro-net", "micro-net", "duxplore")


def builder(name: str, task: Task, settings: ModelSettings) -> Builder:
    recipe = select([name], task.name, settings, {"tissue", "tumour", "fine map"}).recipes[0]
    return Builder(recipe, task, settings, torch.device("cpu"))


def fit_all(train: Labelled, task: Task, settings: ModelSettings, seed: int) -> dict[str, FoldModel]:
    fitted: dict[str, FoldModel] = {}
    for name in MODELS:
        build = builder(name, task, settings)
        fitted[name] = FoldModel.fit(build, train, seed, {part.name: fitted[part.name] for part in build.recipe.parts})
    return fitted


def control(cohort: Cohort, effects: Mapping[str, float], settings: ModelSettings) -> dict[str, float]:
    """The test patients' C-index for the true risk and for each model."""
    train, test = cohort.divided(effects)
    models = fit_all(train, Survival(), settings, cohort.seed)
    risks = {"truth": cohort.risk(effects)[cohort.truth["is_test"]]}
    risks |= {name: model.scores(test.cases)[:, 0] for name, model in models.items()}
    time, event = test.outcomes["time_months"], test.outcomes["event"]
    scores = {name: c_index(time, event, risk) for name, risk in risks.items()}
    random = np.random.default_rng(0)
    by_chance = [c_index(time, event, random.random(len(test))) for _ in range(200)]
    return scores | {"SD by chance": float(np.std(by_chance))}


def for_each_seed(
    description: str | None,
    name: str,
    planted: Sequence[str],
    measure: Callable[[Path, int, str], Mapping[str, object]],
) -> pd.DataFrame:
    """By what is planted and by seed, for the command line's folder and seeds. Rows are stored as they come."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    arguments = parser.parse_args()
    path = arguments.folder / f"{name}.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    for seed, kind in product(arguments.seeds, planted):
        if not any((row["planted"], row["seed"]) == (kind, seed) for row in rows):
            rows.append({"planted": kind, "seed": seed, **measure(arguments.folder / f"{name}-{seed}", seed, kind)})
            pd.DataFrame(rows).to_csv(path, index=False)
    return pd.DataFrame(rows).set_index(["planted", "seed"]).loc[list(planted)]


def main() -> None:
    def measure(folder: Path, seed: int, planted: str) -> dict[str, float]:
        return control(simulate(folder, seed), PLANTED[planted], ModelSettings())

    table = for_each_seed(__doc__, "controls", list(PLANTED), measure)
    table["fusion's gain"] = table["duxplore"] - table[["macro-net", "micro-net"]].max(axis=1)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
