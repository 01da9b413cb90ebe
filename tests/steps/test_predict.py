import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hepascope as hs
from hepascope.demo.slide import simulate_slide


@pytest.fixture(scope="module")
def trained(make_bags, quick, tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    cohort = make_bags(root)
    for task in ("survival", "subtype"):
        hs.run(cohort.folder, clinical=cohort.clinical, task=task, models="linear,abmil", out=root / task, **quick)
    return root


@pytest.fixture
def new(make_bags, tmp_path):
    return make_bags(tmp_path, seed=1)


@pytest.fixture(scope="module")
def on_slides(simulated, quick, tmp_path_factory):
    settings = {"clinical": simulated.clinical, "task": "subtype", "models": "linear", "encoder": "stain-texture"}
    return hs.run(simulated.slides, out=tmp_path_factory.mktemp("study"), **settings, **quick).folder


def test_new_patients_get_risk_group_and_survival(trained, new, tmp_path):
    table = hs.predict(trained / "survival", new.folder, out=tmp_path / "P").predictions.sort_values("risk")
    planted = [np.load(new.folder / f"{patient}.npy")[:, 0].mean() for patient in table["patient"]]
    survival = table[["survival_1y", "survival_3y", "survival_5y"]].to_numpy()
    assert np.corrcoef(planted, table["risk"])[0, 1] > 0.8
    assert (table["risk_group"] == np.where(table["risk"] > 0, "high", "low")).all()
    assert (np.diff(survival) <= 0).all()
    assert 1 > survival[0, 0] > 0.7 > 0.3 > survival[-1, 2] >= 0
    assert (set(table["model"]), table["in_training"].any()) == ({"linear"}, False)


def test_new_patients_get_class_probabilities_whoever_is_scored_with_them(trained, new, tmp_path):
    table = hs.predict(trained / "subtype", new.folder, out=tmp_path / "all", models="linear,abmil").predictions
    np.testing.assert_allclose(table["p_HCC"] + table["p_ICC"], 1)
    assert (table["predicted"][:60] == new.table["label"]).mean() > 0.9
    alone = hs.predict(trained / "subtype/models/abmil", new.folder / "007.npy", out=tmp_path / "one").predictions
    pd.testing.assert_frame_equal(alone, table[67:68].reset_index(drop=True))


def test_survival_beyond_the_training_follow_up_is_left_empty(bags, quick, tmp_path):
    bags.table["time_months"] /= 2
    bags.save()
    hs.run(bags.folder, clinical=bags.clinical, task="survival", models="linear", out=tmp_path / "S", **quick)
    table = hs.predict(tmp_path / "S", bags.folder, out=tmp_path / "P").predictions
    assert table["survival_3y"].notna().all()
    assert table["survival_5y"].isna().all()
    assert table["in_training"].all()


def test_features_that_do_not_match_are_refused(trained, on_slides, simulated, make_bags, tmp_path):
    with pytest.raises(hs.InputError, match="48 values per tile against 8"):
        hs.predict(trained / "survival", (same_width := make_bags(tmp_path, width=48)).folder, out=tmp_path / "1")
    with pytest.raises(hs.InputError, match="another tool's unnamed encoder against Hepascope's stain-texture"):
        hs.predict(on_slides, same_width.folder, out=tmp_path / "2")
    with pytest.raises(hs.InputError, match="cannot encode slides"):
        hs.predict(trained / "survival", simulated.slides, out=tmp_path / "3")
    hs.extract(simulated.slides / "SIM-001-A.tiff", out=tmp_path / "E", encoder="stain-texture", tiles={"mpp": 1})
    for features in (tmp_path / "E", tmp_path / "E/features/tiles"):
        with pytest.raises(hs.InputError, match="do not match the model's"):
            hs.predict(on_slides, features, out=tmp_path / "4")
    with pytest.raises(hs.InputError, match="takes encoder from the model"):
        hs.predict(on_slides, simulated.slides, out=tmp_path / "5", encoder="resnet18")


def test_slides_their_study_and_their_feature_files_score_the_same(on_slides, simulated, tmp_path):
    inputs = (simulated.slides, on_slides, on_slides / "features/tiles")
    first, *others = (
        hs.predict(on_slides, each, out=tmp_path / each.name, patient_pattern=r"SIM-\d+").predictions for each in inputs
    )
    assert (len(first), first["simulated"].all(), first["in_training"].all()) == (24, True, True)
    for other in others:
        pd.testing.assert_frame_equal(other, first)


def test_predictions_never_overwrite_a_study(trained, new):
    with pytest.raises(hs.InputError, match="study files"):
        hs.predict(trained / "survival", new.folder, out=trained / "survival")


def test_a_missing_or_damaged_model_is_named(trained, new, tmp_path):
    with pytest.raises(hs.InputError, match="no trained model"):
        hs.predict(new.folder, new.folder, out=tmp_path / "P")
    study = shutil.copytree(trained / "survival", tmp_path / "S")
    (study / "models/linear/fold-0-1.safetensors").unlink()
    with pytest.raises(hs.InputError, match=r"fold-0-1.*missing"):
        hs.predict(study, new.folder, out=tmp_path / "P")


def test_swapped_arguments_are_pointed_out(trained, new, tmp_path):
    with pytest.raises(hs.InputError, match="STUDY first"):
        hs.predict(new.folder, trained / "survival", out=tmp_path / "P")


def test_one_patient_with_an_outcome_is_scored_and_validates_nothing(trained, new, tmp_path, capsys):
    new.table.assign(event=1).to_csv(new.clinical, index=False)
    flags = {"clinical": new.clinical, "own_ids": True, "out": tmp_path / "P"}
    result = hs.predict(trained / "survival", new.folder / "007.npy", **flags)
    assert result.predictions["patient"].tolist() == ["007", "007"]
    assert "nothing is validated" in capsys.readouterr().out
    assert not (tmp_path / "P/report.html").exists()


def test_a_validation_names_all_parts_of_the_ensemble(bags, make_bags, quick, tmp_path):
    trained = hs.run(bags.folder, clinical=bags.clinical, task="survival", out=tmp_path / "S", **quick)
    new = make_bags(tmp_path / "new", seed=1)
    flags = {"clinical": new.clinical, "own_ids": True, "models": "ensemble,linear", "out": tmp_path / "P"}
    pages = [each.report.read_text("utf-8") for each in (trained, hs.predict(trained.folder, new.folder, **flags))]
    in_study, in_validation = (sorted(re.search(r"Its parts are (.*?)\.", page)[1].split(", ")) for page in pages)
    assert in_study == in_validation == ["abmil", "covariance", "linear"]
    assert "<title>External validation" in pages[1]


def test_export_takes_names_as_run_does(trained, tmp_path):
    bundle = hs.export(trained / "survival", out=tmp_path / "B", models=" ABMIL,")
    assert [folder.name for folder in (bundle / "models").iterdir()] == ["abmil"]


def test_a_bundle_is_added_to_but_never_replaced_by_models_of_other_inputs(bags, quick, tmp_path):
    flags = {"clinical": bags.clinical, "task": "survival", "models": "clinical", "covariates": "age", **quick}
    for name, age in (("S", np.arange(60.0)), ("T", np.arange(60.0)[::-1])):
        bags.table.assign(age=age).to_csv(bags.clinical, index=False)
        hs.run(bags.folder, out=tmp_path / name, **flags)
    for models in ("clinical", "linear"):
        hs.export(tmp_path / "S", out=tmp_path / "B", models=models)
    with pytest.raises(hs.InputError, match="holds other models"):
        hs.export(tmp_path / "T", out=tmp_path / "B")


# Any attempt at a connection fails inside the process, before it reaches the network.
WITHOUT_NETWORK = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("tried to connect")
sys.addaudithook(refuse)
from hepascope.cli import main
main()
"""


def test_a_bundle_predicts_the_same_with_no_study_network_or_cache(real_encoder, simulated, quick, tmp_path):
    real_encoder("resnet18")
    slides = shutil.copytree(simulated.slides, tmp_path / "slides")
    settings = {
        "clinical": simulated.clinical,
        "task": "survival",
        "encoder": "resnet18",
        "tiles": {"size_px": 96, "mpp": 2},
    }
    study = hs.run(slides, out=tmp_path / "S", models="abmil,linear", **settings, **quick).folder
    simulate_slide(tmp_path / "new.tiff", 1000, side_um=400)
    hs.predict(study, tmp_path / "new.tiff", out=tmp_path / "expected")
    bundle = hs.export(study, out=tmp_path / "bundle").rename(tmp_path / "elsewhere")
    for gone in (slides, study):
        shutil.rmtree(gone)

    environment = os.environ | dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME"), str(tmp_path / "empty"))
    arguments = ["predict", bundle, tmp_path / "new.tiff", "--out", tmp_path / "found"]
    subprocess.run([sys.executable, "-c", WITHOUT_NETWORK, *arguments], env=environment, check=True)
    found, expected = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("found", "expected"))
    pd.testing.assert_frame_equal(found, expected)
    texts = [path.read_text() for path in bundle.rglob("*") if path.suffix in (".json", ".toml")]
    assert not any("SIM-" in text or str(tmp_path) in text for text in texts)
