"""Faults known from other pathology tools that no one package could show. benchmarks/robustness.py lists them all."""

import csv
import shutil
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import robustness
import tifffile

import hepascope as hs
from hepascope.features.bags import CHUNK_TILES
from hepascope.models.fold import FoldModel


@pytest.fixture
def flat(simulated, tmp_path):
    """Writes one piece of tissue as a TIFF without a pyramid, which states its pixel size only if asked to."""

    def write(name, mpp, stated=False):
        (path := tmp_path / "slides" / name).parent.mkdir(exist_ok=True)
        with hs.open_slide(simulated.slides / "SIM-001-A.tiff") as slide:
            pixels = slide.read(0, 0, round(400 / mpp), mpp)
        tifffile.imwrite(path, pixels, **({"resolution": (1e4 / mpp,) * 2, "resolutionunit": 3} if stated else {}))
        return path

    return write


def test_every_slide_without_a_pixel_size_is_listed_before_any_is_encoded(flat, tmp_path, capsys, monkeypatch):
    flat("a.tif", 0.5, stated=True), flat("y.tif", 1), flat("z.tif", 2)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hepascope.features.tiles.encode_slide", interrupt)
    with pytest.raises(KeyboardInterrupt):
        hs.extract(tmp_path / "slides", out=tmp_path / "S", encoder="stain-texture")
    printed = "".join(capsys.readouterr())
    assert "y.tif states no pixel size" in printed
    assert "z.tif states no pixel size" in printed


def test_a_given_pixel_size_holds_in_each_later_step_and_the_file_explains_its_coordinates(flat, tmp_path):
    flat("20x.tif", 0.5), flat("40x.tif", 0.25)
    (tmp_path / "list.csv").write_text("slide,mpp\nslides/20x.tif,0.5\nslides/40x.tif,0.25\n")
    hs.extract(tmp_path / "list.csv", out=tmp_path / "S", encoder="stain-texture")
    table = hs.extract(tmp_path / "S", out=tmp_path / "S", steps="tiles,views").slides
    assert (table["status"].tolist(), table["mpp"].tolist()) == (["ok", "ok"], [0.5, 0.25])
    for step, name in (("tiles", "20x"), ("tiles", "40x"), ("views", "40x")):
        with h5py.File(tmp_path / "S/features" / step / f"{name}.h5") as file:
            xy, facts = file["coords"][:], dict(file["coords"].attrs)
        assert (facts["unit"], facts["mpp"]) == ("level-0 pixels", 10 / int(name[:2]))
        if step == "tiles":
            assert np.diff(np.unique(xy)).min() == facts["patch_size_level0"] == 112 / facts["mpp"]


def test_a_slide_of_bare_glass_leaves_a_run_visibly(simulated, quick, tmp_path):
    slides = shutil.copytree(simulated.slides, tmp_path / "slides")
    glass = np.full((600, 600, 3), 240, np.uint8)
    tifffile.imwrite(slides / "SIM-002-A.tiff", glass, resolution=(2e4, 2e4), resolutionunit=3)
    flags = {"clinical": simulated.clinical, "task": "subtype", "models": "linear", "encoder": "stain-texture"}
    result = hs.run(slides, out=tmp_path / "S", **flags, **quick)
    row = result.slides.set_index("slide").loc["SIM-002-A"]
    assert (row["status"], result.failed) == ("skipped", [])
    assert "no tissue" in row["reason"]
    assert "SIM-002-A" not in set(pd.read_csv(tmp_path / "S/slide_predictions.csv")["slide"])
    assert "SIM-002-A" in result.report.read_text()


def test_all_splits_are_on_disk_before_the_first_fold_trains(bags, quick, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(FoldModel, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        hs.run(bags.folder, out=tmp_path / "S", clinical=bags.clinical, task="survival", repeats=2, **quick)
    assert pd.read_csv(tmp_path / "S/splits.csv").groupby(["repeat", "fold"]).size().tolist() == [20] * 6


def test_a_huge_bag_is_sampled_in_training_and_scored_in_chunks(make_bags, quick, tmp_path, monkeypatch):
    import torch

    bags, rows, linear = make_bags(tmp_path, patients=18), [], torch.nn.functional.linear
    np.save(bags.folder / "007.npy", np.random.default_rng(0).normal(size=(5 * CHUNK_TILES, 8)).astype(np.float16))
    monkeypatch.setattr(torch.nn.functional, "linear", lambda x, *rest: rows.append(len(x)) or linear(x, *rest))
    result = hs.run(bags.folder, out=tmp_path / "S", clinical=bags.clinical, task="subtype", models="abmil", **quick)
    assert max(rows) == CHUNK_TILES
    assert any("007" in warning for warning in result.metrics["warnings"])


@pytest.mark.skipif(sys.platform == "win32", reason="its file names cannot hold these characters")
def test_ids_stay_text_in_every_page_table_and_file_name(bags, quick, tmp_path):
    odd = ["=cmd()", "@x", "<img src=x onerror=a>", 'a"b,c', "{{7*7}} $\\x$", "../../up"]
    bags.table.loc[: len(odd) - 1, "patient"] = odd
    bags.table["slide"] = [f"{number:03d}" for number in range(60)]
    (bags.folder / "000.npy").rename(bags.folder / "=1+<u>.npy")
    bags.table.loc[0, "slide"] = "=1+<u>"
    bags.table["site"] = ["=<u>North", "+South"] * 30
    bags.save()
    before, out = set(tmp_path.rglob("*")), tmp_path / "out"
    hs.run(bags.folder, out=out / "S", clinical=bags.clinical, task="survival", models="linear", **quick)
    listing = "".join(
        f'{bags.folder / slide}.npy,"{patient}"\n' for slide, patient in [("=1+<u>", "../../<u>"), ("001", "=a")]
    )
    (out / "new.csv").write_text("slide,patient\n" + listing)
    hs.predict(out / "S", out / "new.csv", out=out / "P")

    written = [path for path in set(tmp_path.rglob("*")) - before if path.is_file() and path != out / "new.csv"]
    assert all(path.is_relative_to(out / "S") or path.is_relative_to(out / "P") for path in written)
    pages = [path.read_text() for path in written if path.suffix == ".html"]
    assert len(pages) > 2
    assert not any("<u>" in page or "<img src=x" in page for page in pages)
    cells = {
        cell
        for path in written
        if path.suffix == ".csv"
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert {"'=cmd()", "'@x", "'=1+<u>", *odd[2:]} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+S"))]


def test_each_test_that_the_robustness_count_lists_exists():
    listed = [test.partition("::") for tests in robustness.KINDS.values() for test in tests]
    assert [file + name for file, _, name in listed if f"def {name}" not in (robustness.ROOT / file).read_text()] == []
