"""Do DuXplore's explanations find what was planted in simulated patients, and nothing where nothing was?

    python benchmarks/duxplore_explanations.py FOLDER [--seeds 11 12 13]

Both branches train on 300 patients, and 200 others are explained: once with outcomes that follow from necrosis,
fibrosis and atypia, and once with outcomes that follow from nothing. A rerun does what FOLDER's table lacks.
"""

import argparse
import time
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from duxplore_cohorts import PLANTED, STRUCTURE, Cohort, simulate
from duxplore_controls import builder

from hepascope.explain.duxplore import MACRO, MICRO, NuclearFindings, SurvivalExplanation, explain_survival
from hepascope.explain.subjects import Subjects
from hepascope.models.fold import FoldModel
from hepascope.models.tasks import Survival
from hepascope.settings import Settings
from hepascope.stats.comparisons import SIGNIFICANCE

EFFECTS = {"planted": STRUCTURE | PLANTED["nuclei"], "nothing": PLANTED["nothing"]}


def held_out(cohort: Cohort, effects: Mapping[str, float], folder: Path) -> Subjects:
    train, test = cohort.divided(effects)
    settings, patients = Settings(slides=folder), list(test.outcomes.index)
    folds = {name: FoldModel.fit(builder(name, Survival(), settings), train, cohort.seed) for name in (MACRO, MICRO)}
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


def summarised(found: SurvivalExplanation) -> dict[str, object]:
    assert found.hazard_ratios is not None
    assert found.regions is not None
    assert isinstance(found.nuclei, NuclearFindings), found.nuclei
    alone, together = (found.hazard_ratios.query(f"kind == '{kind}variable'") for kind in ("uni", "multi"))
    selected = found.nuclei.features.query("selected")
    return {
        "scores marked as not going with the outcome": ", ".join(found.unproven) or "none",
        "measures named as prognostic": ", ".join(alone.loc[alone["q"] < SIGNIFICANCE, "covariate"]) or "none",
        **{
            f"hazard ratio, {row.covariate}": f"{row.hazard_ratio:.2f} ({row.low:.2f} to {row.high:.2f})"
            for row in together.itertuples()
        },
        **{
            f"median heat (share above 0), {name}": f"{heat.median():+.3f} ({heat.dropna().gt(0).mean():.0%})"
            for name, heat in found.regions.items()
        },
        "nuclear features selected": len(selected),
        "the first of them": next(iter(selected.index), "none"),
        "effect of mean area, if selected": selected["effect"].get("Mean_AreaShape_Area"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    arguments = parser.parse_args()
    path = arguments.folder / "explanations.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    for seed in arguments.seeds:
        folder = arguments.folder / f"structure-{seed}"
        cohort = simulate(folder, seed, equal_fractions=False)
        for planted, effects in EFFECTS.items():
            if not any((row["planted"], row["seed"]) == (planted, seed) for row in rows):
                found = explain_survival(held_out(cohort, effects, folder / planted))
                rows.append({"planted": planted, "seed": seed} | summarised(found))
                pd.DataFrame(rows).to_csv(path, index=False)
    for planted, table in pd.DataFrame(rows).groupby("planted", sort=False):
        print(f"\n{planted}\n{table.drop(columns='planted').set_index('seed').T.to_string()}")


if __name__ == "__main__":
    main()
