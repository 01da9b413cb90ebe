import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import hepascope as hs
from hepascope.models.fold import FoldModel


@pytest.fixture
def run(bags, quick, tmp_path):
    def call(out="S", slides=bags.folder, **flags):
        defaults = {"clinical": bags.clinical, "task": "survival", "models": "linear", **quick}
        return hs.run(slides, out=tmp_path / out, **defaults | flags)

    return call


@pytest.fixture
def fits(monkeypatch):
    """The seed of each fold that is trained from here on."""
    seeds, fit = [], FoldModel.fit
    monkeypatch.setattr(FoldModel, "fit", lambda *arguments: seeds.append(arguments[2]) or fit(*arguments))
    return seeds


def test_the_study_folder_keeps_its_contract(run, bags):
    shutil.move(bags.folder / "001.npy", bags.folder / "001_a.npy")
    np.save(bags.folder / "001_b.npy", np.ones((5, 8)))
    result = run(models="abmil,linear", repeats=2)

    def table(name):
        return pd.read_csv(result.folder / name, dtype={"patient": str, "slide": str})

    predictions, splits, by_slide = table("predictions.csv"), table("splits.csv"), table("slide_predictions.csv")
    assert list(predictions) == [
        "patient",
        "model",
        "protocol",
        "repeat",
        "fold",
        "risk",
        *(f"survival_{n}y" for n in (1, 3, 5)),
    ]
    assert len(predictions) == len(predictions.merge(splits)) == 2 * 2 * 60
    assert not predictions.duplicated(["patient", "model", "repeat"]).any()
    both = by_slide.merge(predictions, on=["patient", "model", "repeat", "fold"])
    assert len(both) == 2 * 2 * 61
    assert ((both["risk_x"] == both["risk_y"]) == (both["patient"] != "001")).all()

    metrics = json.loads((result.folder / "metrics.json").read_text())
    linear, abmil = (metrics["models"][name]["c_index"] for name in ("linear", "abmil"))
    margin = 4.302653 * np.std(linear["folds"], ddof=1) * np.sqrt(1 / 6 + 1 / 2)
    assert (metrics["primary"], len(linear["folds"])) == ("abmil", 6)
    assert (linear["mean"], linear["low"]) == pytest.approx((np.mean(linear["folds"]), linear["mean"] - margin))
    assert metrics["comparisons"][0]["mean"] == pytest.approx(abmil["mean"] - linear["mean"])
    assert any("few events" in warning for warning in metrics["warnings"])


def test_a_seed_repeats_and_so_does_a_stored_config(run, tmp_path):
    first = run("1", models="abmil", seed=3)
    again = hs.run(config=first.folder / "study.toml", out=tmp_path / "2")
    pd.testing.assert_frame_equal(first.predictions, again.predictions, check_exact=True)
    assert not first.predictions["patient"].equals(run("3", models="abmil", seed=4).predictions["patient"])


def test_interrupted_training_resumes_by_fold(run, fits, monkeypatch):
    unbroken = run("unbroken", models="abmil")
    save = FoldModel.save

    def interrupt(model, stem, fingerprint):
        if stem.name == "fold-0-1":
            raise KeyboardInterrupt
        save(model, stem, fingerprint)

    with monkeypatch.context() as patch:
        patch.setattr(FoldModel, "save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(models="abmil")
    pd.testing.assert_frame_equal(run(models="abmil").predictions, unbroken.predictions, check_exact=True)
    assert fits[5:] == fits[1:3]


def test_a_further_model_joins_the_finished_ones_and_does_not_become_primary(run, fits):
    run(models="linear")
    metrics = run(models="abmil").metrics
    assert (metrics["primary"], list(metrics["models"])) == ("linear", ["linear", "abmil"])
    assert len(fits) == 6


def test_finished_models_are_replaced_only_when_asked(run, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "S").rglob("*") if path.is_file()}

    run()
    (tmp_path / "S/figures/mine.png").touch()
    before = contents()
    with pytest.raises(hs.InputError, match="--overwrite"):
        run(task="subtype")
    assert contents() == before
    run(task="subtype", models="abmil", overwrite=True)
    assert [path.name for path in (tmp_path / "S/models").iterdir()] == ["abmil"]
    assert {"mine", "roc"} <= (figures := {path.stem for path in (tmp_path / "S/figures").iterdir()})
    assert "kaplan_meier" not in figures


def test_bad_feature_files_fail_alone(run, bags):
    (bags.folder / "000.npy").write_bytes(b"cut")
    np.save(bags.folder / "001.npy", np.full((3, 8), np.nan))
    np.save(bags.folder / "002.npy", np.ones((3, 9)))
    result = run()
    assert (result.failed, result.metrics["patients"]) == (["000", "001", "002"], 57)
    assert any("3 of 60 slides" in warning for warning in result.metrics["warnings"])


def test_two_extractions_in_one_folder_stop_the_run(run, bags):
    for number in range(20):
        np.save(bags.folder / f"{number:03d}.npy", np.full((3, 9), number))
    with pytest.raises(hs.InputError, match="20 of 60 slides do not match"):
        run()


def test_one_slide_under_two_names_stops_the_run(run, bags):
    shutil.copy(bags.folder / "000.npy", bags.folder / "001.npy")
    with pytest.raises(hs.InputError, match="000 and 001 have the same content"):
        run()


def test_a_clam_folder_gives_each_slide_once(bags, tmp_path):
    for name in ("h5_files", "pt_files", "patches", "masks"):
        (tmp_path / "clam" / name).mkdir(parents=True)
    for slide in ("a", "b"):
        torch.save(torch.ones(2, 4), tmp_path / f"clam/pt_files/{slide}.pt")
        (tmp_path / f"clam/masks/{slide}.jpg").touch()
        with h5py.File(tmp_path / f"clam/patches/{slide}.h5", "w") as file:
            file["coords"] = np.zeros((2, 2))
    with h5py.File(tmp_path / "clam/h5_files/a.h5", "w") as file:
        file["features"], file["coords"] = np.ones((2, 4)), np.zeros((2, 2))
    paths = hs.check(tmp_path / "clam").slides["path"]
    assert paths.tolist() == [str(tmp_path / "clam/h5_files/a.h5"), str(tmp_path / "clam/pt_files/b.pt")]


def test_a_model_that_the_input_cannot_feed_says_so_before_any_work(run, tmp_path):
    with pytest.raises(hs.InputError, match=r"gtmil needs the position of each tile.*can feed: ensemble, linear"):
        run(models="linear,gtmil")
    assert not (tmp_path / "S").exists()


def test_one_held_out_fold_gets_scores_but_no_interval(run, bags, tmp_path):
    ids = bags.table["patient"]
    pd.DataFrame({"train": ids[:45], "val": ids[45:].reset_index(drop=True)}).to_csv(tmp_path / "split.csv")
    result = run(splits=tmp_path / "split.csv")
    assert result.predictions["patient"].tolist() == ids[45:].tolist()
    assert result.metrics["models"]["linear"]["c_index"]["low"] is None
    assert "The splits test only 15 of the 60 patients." in result.metrics["warnings"]
    assert any("no interval" in warning for warning in result.metrics["warnings"])


def test_a_test_fold_without_events_is_reported_and_not_scored_as_zero(run, bags, tmp_path):
    fold = np.where(bags.table["event"] == 1, np.arange(60) % 3, 3)
    bags.table.assign(fold=fold)[["patient", "fold"]].to_csv(tmp_path / "split.csv", index=False)
    metrics = run(splits=tmp_path / "split.csv").metrics
    assert metrics["models"]["linear"]["c_index"]["folds"][3] is None
    assert any("1 of 4 test folds" in warning for warning in metrics["warnings"])


def test_a_split_that_leaves_nothing_to_learn_from_is_refused(run, bags, tmp_path):
    bags.table.assign(fold=bags.table["event"])[["patient", "fold"]].to_csv(tmp_path / "split.csv", index=False)
    with pytest.raises(hs.InputError, match=r"(?i)event|death"):
        run(splits=tmp_path / "split.csv")


def test_a_study_stands_in_for_slides_that_have_gone(run, simulated, tmp_path, capsys):
    slides = shutil.copytree(simulated.slides, tmp_path / "slides")
    hs.extract(slides, out=tmp_path / "extracted", encoder="stain-texture")
    direct = run("direct", slides, clinical=simulated.clinical, encoder="stain-texture")
    shutil.rmtree(slides)
    capsys.readouterr()
    for out in ("reused", "extracted"):
        result = run(out, tmp_path / "extracted", clinical=simulated.clinical)
        pd.testing.assert_frame_equal(result.predictions, direct.predictions)
    third = run("third", tmp_path / "reused", clinical=simulated.clinical)
    pd.testing.assert_frame_equal(third.predictions, direct.predictions)
    assert capsys.readouterr().out.count("25 slides already done, 0 to do") == 3
    assert not (tmp_path / "reused/features").exists()


def test_a_stopped_run_keeps_its_primary_model_though_only_its_parts_were_finished(run, monkeypatch):
    save = FoldModel.save

    def interrupt(model, stem, fingerprint):
        if stem.parent.name == "ensemble":
            raise KeyboardInterrupt
        save(model, stem, fingerprint)

    with monkeypatch.context() as patch:
        patch.setattr(FoldModel, "save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(models=None)
    metrics = run(models=None).metrics
    assert (metrics["primary"], "linear" in metrics["models"]) == ("ensemble", True)


def test_monte_carlo_draws_overlap_and_get_the_interval_of_as_many_folds(run):
    result = run(splits="monte-carlo")
    tested = result.predictions.groupby("repeat")["patient"].agg(set)
    assert [len(patients) for patients in tested] == [20] * 3
    assert tested[0] & tested[1]
    score = result.metrics["models"]["linear"]["c_index"]
    margin = 4.302653 * np.std(score["folds"], ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    assert score["low"] == pytest.approx(score["mean"] - margin)
    assert hs.run(config=result.folder / "study.toml", out=result.folder).metrics == result.metrics
