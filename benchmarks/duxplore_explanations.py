"""Do DuXplore's explanations find what was planted in simulated patients, and nothing where nothing was?

    python benchmarks/duxplore_explanations.py FOLDER [--seeds 0 1 2]

Both branches train on 200 patients, and 200 others are explained: once with outcomes that follow from necrosis,
fibrosis and atypia, and once with outcomes that follow from nothing.
"""

import argparse
import time
from collections.abc import Mapping
from pathlib import Path

import torch
from duxplore_cohorts import PLANTED, STRUCTURE, Cohort, simulate

from hepascope.explain.duxplore import MACRO, MICRO, NuclearFindings, SurvivalExplanation, explain_survival
from hepascope.explain.subjects import Subjects
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Survival
from hepascope.settings import Settings

EFFECTS = {"planted": STRUCTURE | PLANTED["nuclei"], "nothing": PLANTED["nothing"]}


def held_out(cohort: Cohort, effects: Mapping[str, float], folder: Path) -> Subjects:
    train, test = cohort.divided(effects)
    settings, patients = Settings(slides=folder), list(test.outcomes.index)
    folds = {
        name: FoldModel.fit(Builder(Recipe(name=name), Survival(), settings, torch.device("cpu")), train, cohort.seed)
        for name in (MACRO, MICRO)
    }
    return Subjects(
        cases=dict(zip(patients, test.cases, strict=True)),
        outcomes=test.outcomes,
        scores={name: fold.predict(test.cases).set_axis(patients) for name, fold in folds.items()},
        panels=lambda name: iter([([folds[name]], patients)]),
        fingerprints=dict.fromkeys(folds, str(time.time())),  # so that nothing stored is reused
        open_slide=lambda _: None,
        settings=settings,
        folder=folder,
    )


def describe(found: SurvivalExplanation) -> None:
    print("Not seen to go with the outcomes:", ", ".join(found.unproven) or "none")
    print(
        found.hazard_ratios[["covariate", "kind", "hazard_ratio", "low", "high", "q"]].round(3).to_string(index=False)
    )
    regions = found.regions.agg(["median", lambda values: (values.dropna() > 0).mean()])
    print(regions.set_axis(["median heat", "share of patients above 0"]).T.round(3))
    if isinstance(found.nuclei, NuclearFindings):
        features = found.nuclei.features
        print(f"{features['selected'].sum()} of {len(features)} nuclear features selected")
        print(features.loc[features["selected"], ["effect", "q", "lasso"]].to_string())
    else:
        print(found.nuclei)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        folder = arguments.folder / f"seed-{seed}"
        cohort = simulate(folder, seed, patients=400, tested=200, equal_fractions=False, pool_tiles=32)
        for name, effects in EFFECTS.items():
            subjects = held_out(cohort, effects, folder / name)
            started = time.process_time()
            found = explain_survival(subjects)
            print(f"\nSeed {seed}, {name}: explained in {time.process_time() - started:.0f} CPU seconds")
            describe(found)


if __name__ == "__main__":
    main()
