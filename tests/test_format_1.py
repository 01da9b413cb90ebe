"""A study that was stored in format 1 opens, whole, in every later version. Its files must never be made again."""

import json
import shutil
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import pytest

import hepascope as hs


@pytest.fixture
def frozen(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "format-1")


@pytest.mark.parametrize("task", ["survival", "subtype"])
def test_every_model_predicts_from_the_stored_inputs_what_it_did(frozen, tmp_path, task):
    expected = pd.read_csv(frozen / f"{task}-expected.csv")
    flags = {"clinical": frozen / "covariates.csv"} if task == "survival" else {}
    models = list(expected["model"].unique())
    assert {"ensemble", "duxplore" if task == "survival" else "argus"} < set(models)
    found = hs.predict(frozen / task, frozen / task, out=tmp_path / "P", models=models, **flags).predictions
    scores = ["patient", "model", *expected.filter(regex="^(risk$|survival_|p_)")]
    # A risk is in SDs of training, which for this tiny DuXplore is 0.006: that magnifies float32's rounding.
    for name, rows in expected.groupby("model").groups.items():
        magnified = task == "survival" and name.startswith(("duxplore", "ensemble"))
        pd.testing.assert_frame_equal(
            found.loc[rows, scores], expected.loc[rows, scores], atol=0.01 if magnified else 2e-4
        )


@pytest.mark.parametrize("task", ["survival", "subtype"])
def test_its_bundle_scores_a_slide_from_the_pixels(frozen, tmp_path, task):
    bundle, slide = hs.export(frozen / task, out=tmp_path / "B"), frozen / "simulated-slides/SIM-001-A.tiff"
    found = hs.predict(bundle, slide, out=tmp_path / "P").predictions
    expected = pd.read_csv(frozen / f"{task}-expected.csv").query("model == 'ensemble'")
    score = "risk" if task == "survival" else "p_ICC"
    # Extraction rounds differently with and without bfloat16.
    assert found[score][0] == pytest.approx(expected[score].iloc[0], abs=0.25 * expected[score].std() + 0.01)


def test_it_opens_in_the_viewer(frozen):
    with hs.view(frozen / "survival", port=0, wait=False) as viewer:
        listed = json.load(build_opener(ProxyHandler({})).open(f"{viewer.address}cohort"))
    assert "SIM-008" in json.dumps(listed)


@pytest.mark.parametrize(("file", "old"), [("study.toml", "format = 1"), ("models/linear/model.json", '"format": 1')])
def test_a_newer_format_is_refused(frozen, tmp_path, file, old):
    path = frozen / "survival" / file
    path.write_text(path.read_text().replace(old, old[:-1] + "2"))
    with pytest.raises(hs.InputError, match=r"has format 2.*Upgrade Hepascope"):
        hs.predict(frozen / "survival", frozen / "simulated-slides", out=tmp_path / "P")
