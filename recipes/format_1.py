"""How tests/format-1/ was made, with small pictures. Never make it again: a new format gets a folder of its own.

python recipes/format_1.py NEW-FOLDER
"""

import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import hepascope as hs
from hepascope.demo.cohort import simulate_cohort
from hepascope.runtime.executor import in_this_process

PATIENTS = 8


@patch("hepascope.slides.overlay._LONG_SIDE_PX", 200)
@patch("hepascope.tissue.pictures._LONG_SIDE_PX", 120)
@in_this_process()
def main(folder: Path) -> None:
    cohort = simulate_cohort(folder, patients=PATIENTS, side_um=300)
    table = (
        pd.read_csv(cohort.clinical)
        .drop_duplicates("patient")
        .drop(columns=["patient", "site"])
        .rename(columns={"slide": "patient"})
    )
    table = table.assign(
        event=1, label=["HCC", "ICC"] * (PATIENTS // 2), stage=["I", "I", "II", "III"] * (PATIENTS // 4)
    )
    table.to_csv(cohort.clinical, index=False)
    survival, subtype = folder / "survival", folder / "subtype"
    hs.extract(cohort.slides, out=survival, encoder="stain-texture", tiles={"size_px": 96, "mpp": 1})
    unnamed = hs.teach(survival, patterns=3).folder
    pd.DataFrame({"pattern": [1, 2, 3], "class": ["tumour", "tumour", "fibrosis"]}).to_csv(
        names := folder / "names.csv"
    )
    hs.teach(survival, names=names)
    for part in ("maps", "pools", "sheets"):
        shutil.rmtree(unnamed / part)
    small = {"clinical": cohort.clinical, "folds": 2, "training": {"inner_folds": 2, "max_epochs": 2}}
    hs.run(survival, out=survival, task="survival", covariates="stage", **small)
    hs.run(survival, out=subtype, task="subtype", **small)
    for study in (survival, subtype):
        models = [path.name for path in sorted(study.glob("models/*"))]
        scratch = folder / "scratch"
        flags = {"clinical": folder / "covariates.csv"} if study == survival else {}
        table[["patient", "stage"]].to_csv(folder / "covariates.csv", index=False)
        found = hs.predict(study, study, out=scratch, models=models, **flags).predictions
        found.drop(columns="distance").to_csv(folder / f"{study.name}-expected.csv", index=False, float_format="%.5f")
        # What a report is drawn from stays. Its drawings would only take room.
        for path in (scratch, study / "figures", study / ".last-run"):
            shutil.rmtree(path)
        for path in (study / "report.html", study / ".lock"):
            path.unlink(missing_ok=True)
    for path in [names, *sorted(cohort.slides.iterdir())[1:]]:
        path.unlink()
    for path in folder.rglob("*"):  # as if it had come from another machine
        if path.suffix in (".json", ".toml", ".csv"):
            path.write_text(path.read_text().replace(str(folder), "/elsewhere"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
