import errno
import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import torch
from PIL import Image
from torchvision import models

import hepascope as hs
from hepascope.demo.slide import simulate_slide
from hepascope.features import views
from hepascope.features.bags import read_bag
from hepascope.features.stain_texture import StainTexture
from hepascope.nuclei.storage import NucleiFile
from hepascope.runtime.inference import Engine
from hepascope.slides import slide as slide_module
from hepascope.slides.windows import WINDOW_UM
from hepascope.steps import view_extractor
from hepascope.steps.components import component_sentences
from hepascope.steps.enrolment import enrol
from hepascope.steps.inputs import available_inputs, gather_inputs
from hepascope.steps.readers import Readers
from hepascope.steps.setup import settle, settle_encoder
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.tissue import chosen_tissue
from hepascope.steps.tissue_extractor import mirrored_to
from hepascope.store.study import Study

MPP = 1.0
FLAGS = {"encoder": "stain-texture", "tiles": {"size_px": 200, "mpp": MPP}}


def write_slide(path, rgb):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, rgb, tile=(256, 256), resolution=(1e4 / MPP, 1e4 / MPP), resolutionunit=3, metadata=None)


@pytest.fixture(scope="module")
def tissue(tmp_path_factory):
    """A window's worth of simulated tissue, without glass."""
    path = tmp_path_factory.mktemp("tissue") / "a.tiff"
    simulate_slide(path, 0, side_um=500, mpp=MPP)
    with hs.open_slide(path) as slide:
        return np.pad(slide.read(130, 130, 240, MPP), ((0, 322), (0, 322), (0, 0)), mode="symmetric")


@pytest.fixture
def slides(tissue, tmp_path):
    """Two slides, each a row of three windows above a strip of glass."""
    for shift, name in enumerate("ab"):
        row = np.tile(np.roll(tissue, 40 * shift, axis=1), (1, 3, 1))
        write_slide(tmp_path / f"slides/{name}.tiff", np.pad(row, ((0, 150), (0, 0), (0, 0)), constant_values=244))
    return tmp_path / "slides"


def outline(folder, slide, box_um, name="Tumor"):
    folder.mkdir(exist_ok=True)
    area = shapely.geometry.mapping(shapely.box(*np.divide(box_um, MPP)))
    feature = {"type": "Feature", "geometry": area, "properties": {"classification": {"name": name}}}
    (folder / f"{slide}.geojson").write_text(json.dumps(feature))
    return folder


def nuclei_json(folder, *slides):
    """An epithelial nucleus in the middle of each window."""
    folder.mkdir(exist_ok=True)
    square = np.array([[0, 0], [8, 0], [8, 8], [0, 8]])
    cells = {column: {"contour": np.add(square, (280 + 562 * column, 280)).tolist(), "type": 5} for column in range(3)}
    for slide in slides:
        (folder / f"{slide}.json").write_text(json.dumps({"nuc": cells}))
    return folder


def extract(slides, out, steps="views", **flags):
    return hs.extract(slides, out=out, steps=steps, **FLAGS | flags)


def gather(slides, out, needs, frozen=None, **flags):
    study = Study.at(out)
    settings = settle(slides, study, None, FLAGS | flags)
    settings, encoder = settle_encoder(settings)
    sources = enrol(settings, study).sources
    return gather_inputs(sources, needs, study, TileExtractor(encoder, settings), settings, frozen)


def columns(inputs, slide):
    return (inputs.slides[slide].windows[0].xy_um[:, 0] / WINDOW_UM).round().tolist()


def name_all(study, name):
    patterns = range(1, 1 + len(chosen_tissue([Study.at(study)]).classifier.card.outputs))
    pd.DataFrame({"pattern": patterns, "class": name}).to_csv(study / "n.csv")
    return hs.teach(study, names=study / "n.csv")


def test_each_row_holds_the_macro_and_then_the_meso_view_of_its_window(slides, tmp_path):
    inputs = gather(slides / "a.tiff", tmp_path / "S", {"views"}, bag="meso")
    (windows,), (bag,) = inputs.slides["a"].windows, inputs.slides["a"].bags
    encode, quarter = Engine(StainTexture(), torch.device("cpu")), WINDOW_UM / 4
    with hs.open_slide(slides / "a.tiff") as slide:
        macro = encode(np.stack([slide.read(x, y, 224, 2.509) for x, y in windows.xy_um]))
        meso = encode(np.stack([slide.read(x + quarter, y + quarter, 224, 1.255) for x, y in windows.xy_um]))
    assert windows.xy_um.tolist() == [[0, 0], [562, 0], [1124, 0]]
    np.testing.assert_allclose(windows.views.read(), np.hstack([macro, meso]), atol=0.04)
    assert np.abs(macro - meso).max() > 0.08
    np.testing.assert_array_equal(bag.read(), windows.views.read()[:, 48:])
    assert windows.tumour is None
    assert not (tmp_path / "S/features/tiles").exists()
    assert inputs.entries[0].files["overlay"].is_file()
    assert inputs.entries[0].measures["tissue_mm2"] == pytest.approx(3 * 0.562**2, rel=0.05)


def test_bags_of_tiles_and_of_views_are_never_mixed(slides, tmp_path):
    tiles, meso, both = (
        gather(slides / "a.tiff", tmp_path / "S", {"bag"}, bag=bag) for bag in ("tiles", "meso", "both-views")
    )
    spaces = [each.slides["a"].bags[0].space for each in (tiles, meso, both)]
    assert [space.width for space in spaces] == [48, 48, 96]
    assert spaces[0].mismatch(spaces[1]) == "the meso view of windows against tiles"
    assert ("bag" in tiles.readers.fingerprints, "bag" in meso.readers.fingerprints) == (False, True)
    assert (tiles.readers.region({"bag"}), meso.readers.region({"bag"})) == (None, "all tissue")


def test_a_marker_in_the_far_corner_of_a_slide_with_bounds_is_read_and_drawn_there(tissue, tmp_path, monkeypatch):
    rgb = np.pad(np.tile(tissue, (3, 4, 1)), ((0, 100), (0, 0), (0, 0)), constant_values=244)
    cv2.circle(rgb, (3 * 562 + 281, 2 * 562 + 281), 50, (244, 244, 244), cv2.FILLED)
    write_slide(tmp_path / "a.tiff", rgb)
    open_backend, seen, two_views = slide_module.open_backend, [], views.two_views

    def with_bounds(path):
        backend = open_backend(path)
        backend.bounds = (700, 300, rgb.shape[1] - 700, rgb.shape[0] - 300)
        return backend

    monkeypatch.setattr(slide_module, "open_backend", with_bounds)
    extract(tmp_path / "a.tiff", tmp_path / "S")
    # QuPath counts from the corner of the bounds.
    hs.teach(tmp_path / "S", tumour_annotations=outline(tmp_path / "drawn", "a", (986, 824, 1548, 1386)))
    monkeypatch.setattr(views, "two_views", lambda windows: seen.append(two_views(windows)) or seen[-1])
    (windows,) = gather(tmp_path / "S", tmp_path / "S", {"views"}, bag="meso").slides["a"].windows
    assert windows.xy_um.tolist() == [[3 * 562, 2 * 562]]
    assert windows.tumour.holds(np.array([[1700, 1140], [1660, 1140]])).tolist() == [True, False]
    for view, radius_px in zip(seen[0], (50 / 2.509, 50 / 1.255), strict=True):
        _, _, stats, centres = cv2.connectedComponentsWithStats((view[0] == 244).all(axis=2).view(np.uint8))
        marker = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
        assert centres[marker] == pytest.approx([112, 112], abs=1)
        assert stats[marker, cv2.CC_STAT_WIDTH] / 2 == pytest.approx(radius_px, abs=2)
    picture = np.asarray(Image.open(tmp_path / "S/overlays/windows/a.jpg")).astype(int)[:-56]
    rows, cols = np.nonzero(picture[..., 0] - picture[..., 2] > 70)  # the orange outline
    assert np.percentile([cols, rows], 5, axis=1) == pytest.approx(np.array([986, 824]) * 1400 / 1548, abs=25)


def test_an_interrupted_extraction_of_views_loses_only_the_slide_in_flight(slides, tmp_path, monkeypatch, capsys):
    write = view_extractor.write_picture

    def fill_the_disk(path, picture):
        if path.stem == "b":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, picture)

    with monkeypatch.context() as patch:
        patch.setattr(view_extractor, "write_picture", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            extract(slides, tmp_path / "S")
    for expected in ("1 slide already done, 1 to do", "2 slides already done, 0 to do"):
        assert extract(slides, tmp_path / "S").slides["windows"].tolist() == [3, 3]
        assert f"Views: {expected}" in capsys.readouterr().out


def test_outlines_choose_the_windows_and_a_slide_without_any_is_listed(slides, tmp_path):
    extract(slides, tmp_path / "S")
    hs.teach(tmp_path / "S", tumour_annotations=outline(tmp_path / "drawn", "a", (500, 0, 1686, 562)))
    first = gather(slides, tmp_path / "S", {"views"}, bag="meso")
    assert columns(first, "a") == [1, 2]
    assert (first.entries[1].status, "no annotations" in first.entries[1].reason) == ("failed", True)
    assert first.readers.region({"views"}) == "tumour"
    assert "the tumour that the user outlined" in component_sentences(first.readers, {"views"})[0]
    first.readers.save(tmp_path / "model", {"views"})
    with pytest.raises(hs.InputError, match="--tumour-annotations DIR"):
        gather(slides, tmp_path / "P", {"views"}, Readers.load([tmp_path / "model"]), bag="meso")

    outline(tmp_path / "drawn", "a", (0, 0, 500, 562))
    outline(tmp_path / "drawn", "b.tiff", (0, 0, 500, 562), "Stroma")
    second = gather(slides, tmp_path / "S", {"views"}, bag="meso")
    assert columns(second, "a") == [0]
    assert (second.entries[1].status, second.entries[1].reason[:9]) == ("skipped", "No tumour")
    assert second.readers.fingerprints["views"] != first.readers.fingerprints["views"]


def test_the_tumour_class_serves_the_slides_that_have_no_outline(slides, tmp_path, capsys):
    extract(slides, tmp_path / "S", "tissue")
    unnamed = gather(slides, tmp_path / "S", {"views", "tissue"})
    assert f"hepascope teach {tmp_path / 'S'} --deeplab DIR" in capsys.readouterr().out
    assert unnamed.readers.region({"tissue"}) == "all tissue"
    assert "found once, without outcomes, on this cohort's slides" in " ".join(
        component_sentences(unnamed.readers, {"tissue"})
    )

    name_all(tmp_path / "S", "tumour")
    hs.teach(tmp_path / "S", tumour_annotations=outline(tmp_path / "drawn", "a", (0, 0, 562, 562)))
    capsys.readouterr()
    named = gather(slides, tmp_path / "S", {"views"}, bag="meso")
    assert (columns(named, "a"), columns(named, "b")) == ([0], [0, 1, 2])
    assert "hepascope teach" not in capsys.readouterr().out
    text = " ".join(component_sentences(named.readers, {"views"}))
    assert "outlined on 1 of 2 slides, and on the rest found by the tissue map's tumour class" in text
    assert "stain-texture, in place of ARGUS's UNI" in text


def test_nuclei_in_windows_neither_pass_for_nor_replace_those_of_all_tissue(slides, tmp_path, capsys):
    flags = {"nuclei_json": nuclei_json(tmp_path / "json", "a"), "bag": "meso"}
    extract(slides / "a.tiff", study := tmp_path / "S")
    hs.teach(study, tumour_annotations=outline(tmp_path / "drawn", "a", (562, 0, 1124, 562)))
    first = gather(study, study, {"views", "graphs"}, **flags)
    (windows,) = first.slides["a"].windows
    assert windows.nuclei(0)["type"].tolist() == ["tumour"]
    assert len(NucleiFile(windows.nuclei_path).read()) == 1

    assert hs.extract(study, out=study, steps="nuclei", **flags).slides["nuclei"].tolist() == [3]
    outline(tmp_path / "drawn", "a", (1124, 0, 1686, 562))
    capsys.readouterr()
    second = gather(study, study, {"views", "graphs"}, **flags)
    assert "Nuclei in windows: 1 slide already done" in capsys.readouterr().out
    assert second.slides["a"].windows[0].nuclei(0)["x_um"].round(-1).tolist() == [1410]
    assert len(NucleiFile(study / "nuclei/a.parquet").read()) == 3
    assert second.readers.fingerprints["graphs"] != first.readers.fingerprints["graphs"]


def test_a_biopsys_windows_hold_the_nuclei_that_lie_in_them(tmp_path):
    truth = simulate_slide(tmp_path / "a.tiff", 0, side_um=600, core_um=200)
    inputs = gather(tmp_path / "a.tiff", tmp_path / "S", {"views", "graphs"}, bag="meso")
    (windows,) = inputs.slides["a"].windows
    expected = windows.box(0).holds(truth.nuclei[["x_um", "y_um"]].to_numpy()).sum()
    assert windows.xy_um[0, 1] < 0
    assert len(windows.nuclei(0)) == pytest.approx(expected, rel=0.15)
    assert inputs.entries[0].measures["nuclei_unreadable_share"] == 0

    inputs.readers.save(tmp_path / "model", {"views", "graphs"})
    assert Readers.load([tmp_path / "model"]).nuclei.weights == tmp_path / "model/readers/nuclei.safetensors"
    inputs.readers.save(tmp_path / "model", {"views"})
    assert [file.name for file in Readers.files(tmp_path / "model")] == ["readers.json"]


def test_stored_readers_win_over_what_the_new_slides_study_was_taught(slides, tmp_path, capsys):
    extract(slides, tmp_path / "S", "tissue")
    name_all(tmp_path / "S", "tumour")
    gather(slides, tmp_path / "S", {"views"}).readers.save(tmp_path / "model", {"views"})
    name_all(tmp_path / "S", "normal")
    hs.teach(tmp_path / "S", tumour_annotations=outline(tmp_path / "drawn", "a", (0, 0, 562, 562)))
    capsys.readouterr()
    new = gather(tmp_path / "S", tmp_path / "P", {"views"}, Readers.load([tmp_path / "model"]))
    assert columns(new, "a") == [0, 1, 2]
    assert new.slides["a"].tissue[0].map.findable == ("tumour",)
    assert "hepascope teach" not in capsys.readouterr().out

    gather(slides, tmp_path / "S", {"tissue"}).readers.save(tmp_path / "other", {"tissue"})
    with pytest.raises(hs.InputError, match="different tissue classes"):
        Readers.load([tmp_path / "model", tmp_path / "other"])
    shutil.rmtree(tmp_path / "model/readers")
    with pytest.raises(hs.InputError, match="lacks its `readers` folder"):
        gather(slides, tmp_path / "P", {"views"}, Readers.load([tmp_path / "model"]))


def test_a_model_trained_on_imported_files_asks_for_those_of_new_slides(slides, tmp_path):
    needs, model, out = {"views", "graphs", "tissue"}, tmp_path / "model", tmp_path / "P"
    extract(slides / "a.tiff", tmp_path / "S", "tiles")
    np.save(tmp_path / "a.npy", np.eye(8)[np.full((4, 11), 5)])
    hs.teach(tmp_path / "S", pathfinder_maps=tmp_path)
    assert "fine map" not in available_inputs(enrol(settle(tmp_path / "S", None, None, {})).sources)
    hs.teach(tmp_path / "S", tumour_annotations=outline(tmp_path / "drawn", "a", (0, 0, 562, 562)))
    imported = nuclei_json(tmp_path / "json", "a")
    gather(tmp_path / "S", tmp_path / "S", needs, nuclei_json=imported).readers.save(model, needs)
    assert str(tmp_path) not in (model / "readers/readers.json").read_text()

    with pytest.raises(hs.InputError, match="--pathfinder-maps DIR"):
        gather(slides / "a.tiff", out, needs, Readers.load([model]))
    given = {"tumour_annotations": tmp_path / "drawn", "pathfinder_maps": tmp_path}
    with pytest.raises(hs.InputError, match="--nuclei-json DIR"):
        gather(slides / "a.tiff", out, needs, Readers.load([model], **given))
    new = gather(slides / "a.tiff", out, needs, Readers.load([model], **given), nuclei_json=imported)
    assert (columns(new, "a"), len(new.slides["a"].windows[0].nuclei(0))) == ([0], 1)


def test_a_network_learns_outlined_tumour_and_travels_with_the_model(tissue, tmp_path):
    darker = (255 * (tissue / 255) ** [1.5, 1.3, 0.8]).astype(np.uint8)
    for column, name in enumerate("abc"):
        row = np.hstack([np.roll(darker if each == column else tissue, 50 * column, axis=0) for each in range(3)])
        write_slide(tmp_path / f"slides/{name}.tiff", np.pad(row, ((0, 150), (0, 0), (0, 0)), constant_values=244))
        if name != "c":
            outline(tmp_path / "drawn", name, (562 * column, 0, 562 * (column + 1), 562))
    torch.save(models.resnet18().state_dict(), tmp_path / "resnet18.pt")
    extract(tmp_path / "slides", tmp_path / "S")
    taught = hs.teach(tmp_path / "S", deeplab=tmp_path / "drawn", deeplab_backbone=tmp_path / "resnet18.pt")
    assert taught.accuracy["dice"].min() > 0.8
    assert pd.read_csv(taught.folder / "accuracy.csv")["slide"].tolist() == ["a", "b"]

    inputs = gather(tmp_path / "S", tmp_path / "S", {"views"}, bag="meso")
    assert [columns(inputs, name) for name in "abc"] == [[0], [1], [2]]
    assert "on 2 of this cohort's 3 slides" in component_sentences(inputs.readers, {"views"})[0]
    inputs.readers.save(tmp_path / "model", {"views"})
    new = gather(tmp_path / "slides/c.tiff", tmp_path / "P", {"views"}, Readers.load([tmp_path / "model"]), bag="meso")
    assert columns(new, "c") == [2]


def test_a_bundle_scores_new_slides_as_its_study_does(simulated, quick, tmp_path):
    study, flags = tmp_path / "S", {"encoder": "stain-texture", "models": "linear", "bag": "meso"}
    hs.extract(simulated.slides, out=study, steps="tissue", encoder="stain-texture")
    name_all(study, "tumour")
    hs.run(study, out=study, clinical=simulated.clinical, task="subtype", **flags, **quick)
    slide = simulated.slides / "SIM-001-A.tiff"
    expected = hs.predict(study, slide, out=tmp_path / "1").predictions
    hs.export(study, out=tmp_path / "bundle")
    shutil.rmtree(study)
    pd.testing.assert_frame_equal(hs.predict(tmp_path / "bundle", slide, out=tmp_path / "2").predictions, expected)
    assert (tmp_path / "bundle/models/linear/readers/classifier.safetensors").is_file()
    assert (tmp_path / "2/features/views/SIM-001-A.h5").is_file()


def test_the_fine_map_has_the_same_classes_in_the_same_places(tissue, tmp_path):
    darker = (255 * (tissue / 255) ** [1.5, 1.3, 0.8]).astype(np.uint8)
    halves = (np.pad(half, ((0, 38), (0, 38), (0, 0)), mode="symmetric") for half in (tissue, darker))
    write_slide(tmp_path / "a.tiff", np.pad(np.hstack(list(halves)), ((0, 200), (0, 0), (0, 0)), constant_values=244))
    extract(tmp_path / "a.tiff", tmp_path / "S", "tiles")
    hs.teach(tmp_path / "S", patterns=2)
    (stored,) = gather(tmp_path / "S", tmp_path / "S", {"tissue", "fine map"}).slides["a"].tissue
    assert (stored.map.cell_um, stored.fine_map.cell_um) == (200, 150)
    left, right = stored.map.labels[0, [0, -1]]
    assert left != right
    assert stored.fine_map.labels.shape == (4, 8)
    assert np.mean(stored.fine_map.labels == [left] * 4 + [right] * 4) >= 0.9


def test_mirrored_tiles_keep_their_centre_and_scale():
    tiles = np.random.default_rng(0).integers(255, size=(2, 150, 150, 3))
    np.testing.assert_array_equal(mirrored_to(tiles, 224)[:, 37:187, 37:187], tiles)
    np.testing.assert_array_equal(mirrored_to(tiles, 64), tiles[:, 43:107, 43:107])


def test_normalised_tiles_are_other_features_and_leave_the_views_alone(slides, tmp_path, capsys):
    extract(slides / "a.tiff", tmp_path / "S", "tiles,views")
    raw = read_bag(tmp_path / "S/features/tiles/a.h5")
    capsys.readouterr()
    extract(slides / "a.tiff", tmp_path / "S", "tiles,views", tiles={"normalise_stain": True})
    normalised = read_bag(tmp_path / "S/features/tiles/a.h5")
    assert np.abs(raw.mean - normalised.mean).max() > 0.05
    assert raw.space.mismatch(normalised.space) == "normalised tiles against raw ones"
    assert "Views: 1 slide already done" in capsys.readouterr().out


def test_check_costs_what_the_chosen_models_need_and_not_what_is_done(simulated, tmp_path, monkeypatch):
    monkeypatch.setattr("hepascope.steps.costs.TRIAL_S", 0)

    def checked(slides, models):
        return hs.check(slides, clinical=simulated.clinical, task="subtype", models=models, encoder="stain-texture")

    fresh = checked(simulated.slides, "argus")
    assert list(fresh.summary["extraction_steps"]) == ["views", "nuclei"]
    extracted = hs.extract(simulated.slides, out=tmp_path / "S", steps="views", encoder="stain-texture")
    assert fresh.slides["windows"].tolist() == extracted.slides["windows"].tolist()
    assert list(checked(tmp_path / "S", "argus-b,fractions").summary["extraction_steps"]) == ["tiles", "tissue"]
