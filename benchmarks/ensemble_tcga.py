"""The default models on TCGA's bags, through `run`. Each study keeps its finished folds, so a rerun resumes."""

import argparse
import os
from pathlib import Path

import pandas as pd

import hepascope as hs

DATA = Path(os.environ.get("HEPASCOPE_TEST_DATA", "../shared/data"))
WORKBOOK = DATA / "clinical" / "cdr" / "TCGA-CDR-SupplementalTableS1.xlsx"
STAGE_AGE_SEX = "ajcc_pathologic_tumor_stage,age_at_initial_pathologic_diagnosis,gender"

STUDIES: dict[str, dict] = {
    **{name: {"slides": DATA / "bags" / name, "task": "survival"} for name in ("kirc", "kirp", "luad", "lusc")},
    "lihc": {"slides": DATA / "bags" / "lihc", "task": "survival", "covariates": STAGE_AGE_SEX},
    **{
        name: {"slides": DATA / "bags", "task": "subtype", "label": "type", "where": f"type={types}"}
        for name, types in (("lung", "LUAD,LUSC"), ("kidney", "KIRC,KIRP"))
    },
}


def measure(study: str, group_by: str, repeats: int, folder: Path) -> None:
    settings = STUDIES[study]
    out = folder / f"{study}-by-{group_by}"
    metrics = hs.run(**settings, clinical=WORKBOOK, group_by=group_by, repeats=repeats, out=out).metrics
    headline = "c_index" if settings["task"] == "survival" else "auc"
    scores = {name: own[headline] for name, own in metrics["models"].items()}
    scores |= {f"{each['model']} - {each['against']}": each for each in metrics["comparisons"]}
    print(f"\n{out.name}: {headline} of {metrics['patients']} patients")
    print(pd.DataFrame(scores).loc[["mean", "low", "high"]].T.astype(float).round(4))
    print(*metrics["warnings"], sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the studies are kept")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--group-by", nargs="+", choices=["patient", "site"], default=["patient", "site"])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    for group_by in given.group_by:
        for study in given.studies:
            measure(study, group_by, given.repeats, given.folder)
