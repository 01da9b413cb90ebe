"""ARGUS on simulated cohorts with one planted difference each. A rerun does only what `--out` does not hold yet."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from argus_cohorts import Design, simulate

from hepascope.cohort.splits import inner_folds
from hepascope.models.cases import Labelled
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Subtype
from hepascope.settings import ModelSettings
from hepascope.stats.classification import auc

VARIANTS = {
    "full": {},
    "graphs": {"views": ()},
    "views": {"geometry": False},
    "macro": {"views": ("macro",), "geometry": False},
    "meso": {"views": ("meso",), "geometry": False},
}
CONTROLS = {
    "arrangement": (Design((75, 75)), ("graphs", "views", "full")),
    "shuffled": (Design((75, 75), shuffled=True), ("graphs",)),
    "coarse": (Design((75, 75), "coarse"), ("macro", "meso", "graphs", "full")),
    "planted arrangement": (Design((60, 60), windows=10, planted=2), ("full",)),
    "planted coarse": (Design((60, 60), "coarse", windows=10, planted=2), ("full",)),
    "11 to 1": (Design((220, 20), windows=4), ("full",)),
    "three classes": (Design((50, 50, 50)), ("full",)),
}


def score(patients: Labelled, planted: list[np.ndarray], argus: dict[str, Any], seed: int) -> dict[str, float]:
    """Train a fold's five members on two thirds of the patients, and score the rest once."""
    tested = inner_folds(patients.outcomes, 3, seed) == 0
    task, test = Subtype(tuple(sorted(set(patients.outcomes["label"])))), patients.where(tested)
    builder = Builder(Recipe(name="argus"), task, ModelSettings(argus=argus), torch.device("cpu"))
    fold = FoldModel.fit(builder, patients.where(~tested), seed)
    codes, probabilities = task.codes(test.outcomes), fold.predict(test.cases)
    is_right = fold.scale.explained(probabilities)["predicted"] == test.outcomes["label"].to_numpy()
    scores = {"auc": auc(codes, probabilities.to_numpy()), "balanced_accuracy": is_right.groupby(codes).mean().mean()}
    if (shows := np.array(planted)[tested]).all():
        return scores
    attention = np.array([np.mean([member.attention(case) for member in fold.members], 0) for case in test.cases])
    on_planted = (attention * shows).sum(axis=1)
    return scores | {
        "attention_on_planted": on_planted.mean(),
        "in_the_worst_class": pd.Series(on_planted).groupby(codes).mean().min(),
        "top_window_planted": shows[np.arange(len(shows)), attention.argmax(axis=1)].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("argus-controls.jsonl"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[4, 5, 6])
    parser.add_argument("--controls", nargs="+", choices=CONTROLS, default=list(CONTROLS))
    given = parser.parse_args()
    given.out.touch()
    rows = [json.loads(line) for line in given.out.read_text().splitlines()]
    for seed in given.seeds:
        for control in given.controls:
            design, variants = CONTROLS[control]
            done = {row["model"] for row in rows if (row["control"], row["seed"]) == (control, seed)}
            if done >= set(variants):
                continue
            with tempfile.TemporaryDirectory() as folder:
                patients, planted = simulate(Path(folder), design, seed)
                for model in (each for each in variants if each not in done):
                    scores = score(patients, planted, VARIANTS[model], seed)
                    rows.append({"control": control, "model": model, "seed": seed, **scores})
                    with given.out.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
    print(pd.DataFrame(rows).set_index(["control", "model", "seed"]).sort_index().round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
