import errno
import json
import re
import shutil
import tomllib

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import hepascope as hs
from hepascope.demo.slide import simulate_slide
from hepascope.features import tiles
from hepascope.steps import tile_extractor


@pytest.fixture
def slides(simulated, tmp_path):
    (tmp_path / "slides").mkdir()
    for number, name in enumerate("abc", 1):
        shutil.copy(simulated.slides / f"SIM-00{number}-A.tiff", tmp_path / "slides" / f"{name}.tiff")
    return tmp_path / "slides"


@pytest.fixture
def encoded(monkeypatch):
    """The names of the slides that are encoded from here on."""
    names, encode = [], tiles.encode_slide
    monkeypatch.setattr(
        tiles, "encode_slide", lambda slide, *rest: names.append(slide.path.stem) or encode(slide, *rest)
    )
    return names


def extract(slides, out, **flags):
    return hs.extract(slides, out=out, **{"encoder": "stain-texture"} | flags)


def test_each_stored_vector_belongs_to_its_stored_position(slides, tmp_path):
    import torch

    from hepascope.features.stain_texture import StainTexture

    result = extract(slides, tmp_path / "S")
    with h5py.File(tmp_path / "S/features/tiles/a.h5") as file, hs.open_slide(slides / "a.tiff") as slide:
        features, coords = file["features"][:], file["coords"][:]
        assert (file["coords"].attrs["patch_size_level0"], file["coords"].attrs["mpp"]) == (224, 0.5)
        assert file["features"].attrs["encoder"] == "stain-texture"
        pixels = np.stack([slide.read(x * 0.5, y * 0.5, 224, 0.5) for x, y in coords])
    expected = StainTexture()(torch.tensor(pixels).permute(0, 3, 1, 2).float())
    np.testing.assert_allclose(features, expected, atol=0.02)
    row = result.slides.iloc[0]
    assert (row["status"], row["tiles"], row["blurred_share"]) == ("ok", len(coords), 0)
    assert 0.05 < row["tissue_mm2"] < 0.16
    assert (tmp_path / "S/overlays/a.jpg").is_file()


def test_a_rerun_does_only_what_changed(slides, tmp_path, encoded):
    extract(slides, tmp_path / "S")
    encoded.clear()
    moved_slides, moved = slides.rename(tmp_path / "moved slides"), (tmp_path / "S").rename(tmp_path / "moved")
    assert hs.extract(moved_slides, out=moved).slides["tiles"].min() > 0  # the encoder stays pinned, too
    assert encoded == []

    simulate_slide(moved_slides / "b.tiff", 99, side_um=400)
    (moved / "features/tiles/c.h5").unlink()
    hs.extract(moved_slides, out=moved)
    assert encoded == ["b", "c"]

    hs.extract(moved_slides, out=moved, tiles={"size_px": 112})
    assert encoded[2:] == ["a", "b", "c"]


def test_an_interrupted_extraction_loses_only_the_slide_in_flight(slides, tmp_path, encoded, monkeypatch):
    write = tile_extractor.write_features

    def fill_the_disk(path, *rest, **facts):
        if path.stem == "b":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *rest, **facts)

    with monkeypatch.context() as patch:
        patch.setattr(tile_extractor, "write_features", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            extract(slides, tmp_path / "S")
    extract(slides, tmp_path / "S")
    assert encoded == ["a", "b", "b", "c"]


def test_bad_slides_are_listed_and_the_rest_go_on(slides, tmp_path, monkeypatch):
    (slides / "cut.svs").write_bytes(b"II*\0")
    Image.new("RGB", (600, 600), "white").save(slides / "glass.png", dpi=(50800, 50800))
    Image.new("RGB", (600, 600), "pink").save(slides / "unscaled.png")
    encode = tiles.encode_slide
    monkeypatch.setattr(
        tiles, "encode_slide", lambda slide, *rest: {"a": encode, "c": encode}[slide.path.stem](slide, *rest)
    )
    result = extract(slides, tmp_path / "S")
    table = pd.read_csv(tmp_path / "S/slides.csv", index_col="slide")
    assert result.failed == ["b", "cut", "unscaled"]
    assert table["status"][["a", "c", "glass"]].tolist() == ["ok", "ok", "skipped"]
    assert "--slide-mpp" in table["reason"]["unscaled"]


def test_slide_mpp_fills_gaps_but_overrules_only_a_single_slide_or_from_a_table(slides, tmp_path):
    with hs.open_slide(slides / "a.tiff") as slide:
        Image.fromarray(slide.read(0, 0, 400, 1.0)).save(slides / "unscaled.png")
    assert extract(slides, tmp_path / "1", slide_mpp=1.0).slides["mpp"].tolist() == [0.5, 0.5, 0.5, 1.0]
    assert extract(slides / "a.tiff", tmp_path / "2", slide_mpp=1.0).slides["mpp"].tolist() == [1.0]
    (tmp_path / "list.csv").write_text("slide,mpp\nslides/a.tiff,0.25\nslides/b.tiff,\n")
    assert extract(tmp_path / "list.csv", tmp_path / "3").slides["mpp"].tolist() == [0.25, 0.5]


def test_two_slides_of_one_name_stop_the_run_unless_a_table_names_them(slides, tmp_path):
    (slides / "more").mkdir()
    (slides / "b.tiff").rename(slides / "more" / "A.tiff")
    with pytest.raises(hs.InputError, match="both called"):
        extract(slides, tmp_path / "S")
    (tmp_path / "list.csv").write_text("slide,name\nslides/a.tiff,first\nslides/more/A.tiff,second\n")
    extract(tmp_path / "list.csv", tmp_path / "S")
    assert sorted(path.name for path in (tmp_path / "S/features/tiles").iterdir()) == ["first.h5", "second.h5"]


def test_slides_added_one_by_one_all_stay_in_the_study(slides, tmp_path):
    for name in "ab":
        extract(slides / f"{name}.tiff", tmp_path / "S")
    assert pd.read_csv(tmp_path / "S/slides.csv")["slide"].tolist() == ["a", "b"]
    assert hs.check(tmp_path / "S").slides["slide"].tolist() == ["a", "b"]


def test_a_study_among_its_slides_is_not_taken_for_more_slides(slides):
    extract(slides, slides / "study")
    assert len(extract(slides, slides / "study").slides) == 3


def test_auto_is_pinned_with_its_licence_and_never_chosen_again(slides, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hepascope.features.encoders.AUTO_ORDER", ("stain-texture",))
    hs.extract(slides / "a.tiff", out=tmp_path / "S")
    monkeypatch.setattr("hepascope.features.encoders.AUTO_ORDER", ("a better one",))
    hs.extract(slides / "b.tiff", out=tmp_path / "S", encoder="auto")
    manifest = tomllib.loads((tmp_path / "S/study.toml").read_text())
    assert (manifest["encoder"], manifest["pinned_encoder"]["licence"]) == ("stain-texture", "Apache-2.0")
    assert capsys.readouterr().out.count("stain-texture (licence: Apache-2.0)") == 2


def test_check_counts_the_tiles_and_disk_of_an_extraction_and_writes_nothing(slides, tmp_path):
    before = set(tmp_path.rglob("*"))
    checked = hs.check(slides, encoder="stain-texture")
    assert set(tmp_path.rglob("*")) == before
    assert checked.slides["tiles"].tolist() == extract(slides, tmp_path / "S").slides["tiles"].tolist()
    assert {"extraction_seconds", "extraction_megabytes"} <= checked.summary.keys()


def test_every_real_format_gets_its_result(real_data, tmp_path):
    table = extract(real_data / "formats", tmp_path).slides.set_index("slide")
    assert sorted(table.index[table["status"] == "ok"]) == ["CMU-1-Small-Region", "OS-1-detail", "dicom-slide"]
    assert table.index[table["status"] == "skipped"].tolist() == ["test3-DAPI-2-(387)"]
    assert table["reason"][table["status"] == "failed"].str.contains("--slide-mpp").tolist() == [True] * 5


def test_nuclei_need_no_encoder_and_join_the_other_steps_results(tmp_path, capsys):
    truth = simulate_slide(tmp_path / "a.tiff", 0, side_um=400)
    result = hs.extract(tmp_path / "a.tiff", out=tmp_path / "S", steps="nuclei")
    stored = pd.read_parquet(tmp_path / "S/nuclei/a.parquet")
    assert result.slides["nuclei"][0] == len(stored) == pytest.approx(len(truth.nuclei), rel=0.1)
    assert "Encoder" not in capsys.readouterr().out

    extract(tmp_path / "a.tiff", tmp_path / "S")
    row = hs.extract(tmp_path / "S", out=tmp_path / "S", steps="nuclei").slides.iloc[0]
    assert "Nuclei: 1 slide already done" in capsys.readouterr().out
    assert (row["nuclei"], row["tiles"] > 0) == (len(stored), True)
    assert "pinned_encoder" in tomllib.loads((tmp_path / "S/study.toml").read_text())


def test_nuclei_are_imported_for_the_slides_that_have_a_file(slides, tmp_path):
    square = {"contour": [[400, 400], [416, 400], [416, 416], [400, 416]], "type": 2}
    (tmp_path / "a.json").write_text(json.dumps({"mag": 20, "nuc": {"1": square}}))
    result = hs.extract(slides, out=tmp_path / "S", steps="nuclei", nuclei_json=tmp_path)
    (nucleus,) = pd.read_parquet(tmp_path / "S/nuclei/a.parquet").itertuples()
    assert (nucleus.type, nucleus.x_um) == ("inflammatory", pytest.approx(204.25, abs=0.3))
    assert result.failed == ["b", "c"]
    assert "b.json" in result.slides["reason"][1]


def test_a_wrong_nuclei_network_is_refused_before_any_work(slides, tmp_path):
    with pytest.raises(hs.InputError, match="not 'compact', 'hovernet' or a checkpoint"):
        extract(slides, tmp_path / "S", steps="tiles,nuclei", nuclei_network="hover")
    assert not (tmp_path / "S").exists()


def test_a_slow_disk_is_told_from_a_slow_encoder(simulated, tmp_path, capsys):
    hs.extract(simulated.slides / "SIM-001-A.tiff", out=tmp_path, encoder="stain-texture")
    assert re.search(r"reading took \d+ s and the encoder \d+ s", capsys.readouterr().out)
    measures = json.loads((tmp_path / "records/tiles/SIM-001-A.json").read_text())["measures"]
    assert min(measures["reading_s"], measures["encoding_s"]) > 0
