"""Do DuXplore's explanations find what was planted in simulated patients, and nothing where nothing was?

    python benchmarks/duxplore_explanations.py FOLDER [--seeds 11 12 13]

Both branches train on 300 patients, and 200 others are explained: once with outcomes that follow from necrosis,
fibrosis and atypia, and once with outcomes that follow from nothing. A rerun does what FOLDER's table lacks.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from duxplore_cohorts import PLANTED, STRUCTURE, Cohort, simulate
from duxplore_controls import builder, for_each_seed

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


def measure(folder: Path, seed: int, planted: str) -> dict[str, object]:
    cohort = simulate(folder, seed, equal_fractions=False)
    return summarised(explain_survival(held_out(cohort, EFFECTS[planted], folder / planted)))


if __name__ == "__main__":
    table = for_each_seed(__doc__, "explanations", list(EFFECTS), measure)
    for kind in EFFECTS:
        print(f"\n{kind}\n{table.loc[kind].T.to_string()}")
