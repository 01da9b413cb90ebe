"""What one command carries over to the next."""

import shutil
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import hepascope as hs
from hepascope.models.baselines.abmil import Abmil
from hepascope.models.linear import Linear
from hepascope.steps.setup import settle


@pytest.fixture(autouse=True)
def without_drawing(monkeypatch):
    monkeypatch.setattr("hepascope.steps.publishing.write_report", lambda summary, sections, root: [])


@pytest.fixture
def run(bags, quick, tmp_path):
    def call(slides=bags.folder, out="S", **flags):
        defaults = {"clinical": bags.clinical, "task": "subtype", "models": "linear", **quick}
        return hs.run(slides, out=tmp_path / out, **defaults | flags)

    return call


@pytest.fixture
def on_slides(simulated):
    return {"clinical": simulated.clinical, "encoder": "stain-texture"}


@pytest.fixture(scope="module")
def extracted(simulated, tmp_path_factory):
    """A folder that holds the study `A` of the simulated slides."""
    root = tmp_path_factory.mktemp("project")
    hs.extract(simulated.slides, out=root / "A", encoder="stain-texture")
    return root


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "sources.json"}


def test_a_reused_study_keeps_a_patients_slides_together(run, bags, tmp_path):
    for patient in bags.table["patient"]:
        np.save(bags.folder / f"{patient}right.npy", np.load(bags.folder / f"{patient}.npy") + 0.01)
        (bags.folder / f"{patient}.npy").rename(bags.folder / f"{patient}left.npy")
    rows = [(f"{row.patient}{side}", row.label) for row in bags.table.itertuples() for side in ("left", "right")]
    pd.DataFrame(rows, columns=["slide", "label"]).to_csv(bags.clinical, index=False)
    first = run(patient_pattern=r"^\d+")
    assert first.metrics["patients"] == run(first.folder, "again").metrics["patients"] == 60
    assert len(hs.predict(first.folder, first.folder, out=tmp_path / "P").predictions) == 60


def test_each_slide_keeps_the_pixel_size_that_it_was_given(simulated, tmp_path):
    scan, study = simulated.slides / "SIM-001-A.tiff", tmp_path / "S"
    for name, mpp in (("fine", 0.5), ("coarse", 1.0)):
        (tmp_path / name).mkdir()
        with hs.open_slide(scan) as slide:
            Image.fromarray(slide.read(0, 0, 400, mpp)).save(tmp_path / name / f"{name}.png")
        hs.extract(tmp_path / name, out=study, slide_mpp=mpp, encoder="stain-texture")
    assert hs.extract(scan, out=study).slides["mpp"].tolist() == [0.5]
    assert hs.extract(tmp_path / "fine", out=study).slides["mpp"].tolist() == [0.5]
    sizes = hs.extract(study, out=study).slides.set_index("slide")["mpp"]
    assert sizes.to_dict() == {"fine": 0.5, "coarse": 1.0, "SIM-001-A": 0.5}


def test_another_encoder_does_not_take_the_earlier_ones_folder(tmp_path):
    (config := tmp_path / "config.toml").write_text('slides = "s"\nencoder = "phikon"\nencoder_folder = "weights"')
    assert settle(None, None, config, {}).encoder_folder == tmp_path / "weights"
    assert settle(None, None, config, {"encoder": "dinov2-small"}).encoder_folder is None


def test_a_run_that_cannot_be_made_leaves_the_finished_one_even_with_overwrite(run, bags):
    before = contents(run().folder)
    for number in range(20):
        np.save(bags.folder / f"{number:03d}.npy", np.full((3, 9), number))
    with pytest.raises(hs.InputError, match="do not match"):
        run(overwrite=True)
    assert contents(bags.folder.parent / "S") == before


def test_a_slide_lost_since_the_last_run_does_not_change_its_models(run, monkeypatch):
    from hepascope.steps import inspection

    before, read = contents(folder := run().folder), inspection.read_bag
    monkeypatch.setattr(
        inspection, "read_bag", lambda path, spare: read(path.with_stem(path.stem.replace("007", "x")), spare)
    )
    with pytest.raises(hs.InputError, match="other slides or features"):
        run(device="cpu")  # an unchanged run would read no file
    assert contents(folder) == before


def test_an_interrupted_further_model_leaves_the_study_usable(run, bags, tmp_path, monkeypatch):
    study = run().folder

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Abmil, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(models="abmil")
    bundle = hs.export(study, out=tmp_path / "bundle")
    assert set(hs.predict(bundle, bags.folder, out=tmp_path / "P").predictions["model"]) == {"linear"}


def test_predictions_are_added_to_but_not_lost(run, bags, tmp_path):
    study, out = run().folder, tmp_path / "P"
    hs.predict(study, bags.folder / "000.npy", out=out)
    assert len(hs.predict(study, bags.folder, out=out).predictions) == 60
    for model, slides in ((study, bags.folder / "001.npy"), (run(out="other", seed=1).folder, bags.folder)):
        with pytest.raises(hs.InputError, match="--overwrite"):
            hs.predict(model, slides, out=out)
    assert len(hs.predict(study, bags.folder / "001.npy", out=out, overwrite=True).predictions) == 1


def test_inputs_inside_the_study_are_never_overwritten(run, bags, tmp_path):
    splits = run().folder / "splits.csv"
    before = splits.read_bytes()
    (tmp_path / "out.txt").write_text("000\n001\n")
    assert run(splits=splits, exclude=tmp_path / "out.txt", overwrite=True).metrics["patients"] == 58
    assert splits.read_bytes() == before
    with pytest.raises(hs.InputError, match="also a file that this command writes"):
        run(tmp_path / "S/slides.csv")
    with pytest.raises(hs.InputError, match="is the folder of the slides"):
        run(out="bags")


def test_a_file_deleted_from_its_folder_leaves_the_study(run, bags):
    run()
    (bags.folder / "000.npy").unlink()
    assert len(hs.check(run(overwrite=True).folder).slides) == 59


def test_run_and_extract_keep_what_the_other_knew(run, extracted, simulated, on_slides, tmp_path):
    study = shutil.copytree(extracted / "A", tmp_path / "S")
    slides = shutil.copytree(simulated.slides, tmp_path / "slides")
    hs.extract(slides, out=study)
    (tmp_path / "out.txt").write_text("SIM-001\n")
    used = run(slides, exclude=tmp_path / "out.txt", **on_slides).slides[["slide", "patient", "status"]]

    features = study / "features/tiles/SIM-002-A.h5"
    whole = features.read_bytes()
    features.write_bytes(whole[:100])
    hs.extract(slides, out=study)
    assert features.stat().st_size == len(whole)
    pd.testing.assert_frame_equal(pd.read_csv(study / "slides.csv")[used.columns], used, check_dtype=False)

    shutil.rmtree(slides)
    assert run(study, "all", **on_slides).metrics["patients"] == 24


def test_a_project_folder_can_be_moved_with_studies_that_share_features(run, extracted, on_slides, tmp_path, capsys):
    shutil.copytree(extracted, tmp_path / "project")
    first = run(tmp_path / "project/A", "project/B", **on_slides)
    (tmp_path / "project").rename(tmp_path / "moved")
    capsys.readouterr()
    again = run(tmp_path / "moved/B", "moved/B", **on_slides)
    repeated = hs.run(config=again.folder / "study.toml", out=tmp_path / "C")
    assert capsys.readouterr().out.count("25 slides already done") == 2
    pd.testing.assert_frame_equal(repeated.predictions, first.predictions)


def test_a_study_remembers_its_skipped_slides_and_forgets_excluded_ones(simulated, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    Image.new("RGB", (600, 600), "white").save(slides / "glass.png", dpi=(50800, 50800))
    for name in ("SIM-001-A", "SIM-002-A"):
        shutil.copy(simulated.slides / f"{name}.tiff", slides)
    (tmp_path / "out.txt").write_text("SIM-002-A\n")
    hs.extract(slides, out=tmp_path / "S", encoder="stain-texture", exclude=tmp_path / "out.txt")
    assert hs.check(tmp_path / "S").slides.set_index("slide")["status"].to_dict() == {
        "SIM-001-A": "ok",
        "glass": "skipped",
    }


def test_an_unchanged_run_is_not_repeated_and_any_change_is_seen(bags, quick, tmp_path, capsys):
    def is_repeated(**flags):
        results.append(hs.run(bags.folder, clinical=bags.clinical, task="subtype", out=tmp_path / "S", **quick | flags))
        return "Nothing has changed" not in capsys.readouterr().out

    results, flags = [], {"models": "linear", "overwrite": True}
    assert (is_repeated(**flags), is_repeated(**flags)) == (True, False)
    pd.testing.assert_frame_equal(results[1].predictions, results[0].predictions)
    pd.testing.assert_frame_equal(results[1].slides, results[0].slides)
    assert results[1].metrics == results[0].metrics
    (tmp_path / "S/predictions.csv").unlink()
    assert is_repeated(**flags)
    bags.table.loc[:1, "label"] = ["ICC", "HCC"]
    bags.save()
    assert is_repeated(**flags)
    (bags.folder / "000.npy").unlink()
    assert (is_repeated(**flags), is_repeated(**flags, seed=1)) == (True, True)


@pytest.mark.parametrize("fits", [8, 2])
def test_training_that_runs_out_of_memory_goes_on_with_smaller_batches(bags, tmp_path, monkeypatch, capsys, fits):
    fit = Linear.fit

    def on_a_small_device(model, *arguments):
        if model.schedule.patients_per_batch > fits:
            raise torch.OutOfMemoryError
        fit(model, *arguments)

    monkeypatch.setattr(Linear, "fit", on_a_small_device)
    with nullcontext() if fits == 8 else pytest.raises(hs.InputError, match="does not fit in the memory"):
        hs.run(bags.folder, clinical=bags.clinical, task="survival", models="linear", out=tmp_path / "S")
    assert "trains again with 8 patients in a batch" in capsys.readouterr().out
