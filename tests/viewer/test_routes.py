import json
import shutil
import subprocess
import sys
import uuid
from urllib.parse import urlsplit

import cv2
import imagecodecs
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import ImageColor
from scipy import ndimage
from scipy.spatial import KDTree

import hepascope as hs
from hepascope.nuclei.graphs import cell_edges
from hepascope.slides.annotations import read_annotations
from hepascope.steps.stored import StoredStudy
from hepascope.store.study import Study
from hepascope.tissue.classes import COLOURS
from hepascope.tissue.maps import load_map


def mosaic(ask, layer):
    """The overlay over level-0 pixels (1280, 512) to (2304, 1536), and that corner."""
    columns, rows = range(5, 9), range(2, 6)
    tiles = [
        [[imagecodecs.png_decode(ask(f"tiles/{layer}/0/{x}/{y}", slide="bounded")[1])] for x in columns] for y in rows
    ]
    return np.block(tiles), np.array([1280, 512])


def outline(ask, name, box_um, slide="bounded", key=None):
    key, ring = key or uuid.uuid4(), shapely.get_coordinates(shapely.box(*box_um)).tolist()
    assert ask(f"outlines/{key}", "PUT", {"slide": slide, "name": name, "polygons": [[ring]]})[0] == 200
    return key


def chosen(study):
    return json.loads((study / "tissue/choice.json").read_text())["classifier"]


def test_every_pixel_of_the_classes_has_the_colour_of_the_tile_under_it(ask, study):
    picture, corner = mosaic(ask, "classes")
    found = load_map(study / "tissue" / chosen(study) / "maps/bounded.h5")
    expected = np.zeros((2000, 3000, 4), np.uint8)
    for (row, column), label in np.ndenumerate(found.labels):
        x, y = (round(2 * (um + cell * found.cell_um)) for um, cell in zip(found.origin_um, (column, row), strict=True))
        if label:
            expected[y : y + 64, x : x + 64] = ImageColor.getcolor(COLOURS[found.classes[label]], "RGBA")
    assert picture.any()
    assert (picture == expected[corner[1] :, corner[0] :][:1024, :1024]).all()


def test_nuclei_are_drawn_within_a_pixel_of_where_the_simulator_put_them(ask, made):
    picture, corner = mosaic(ask, "nuclei")
    rings = picture[..., 3] > 127
    insides, count = ndimage.label(ndimage.binary_fill_holes(rings) & ~rings)
    drawn = np.array(ndimage.center_of_mass(insides, insides, range(1, count + 1)))[:, ::-1] + 0.5 + corner
    true = 2 * made.truth.nuclei[["x_um", "y_um"]].to_numpy() + made.origin_px
    offsets = drawn - true[KDTree(true).query(drawn)[1]]
    assert count > 200
    assert np.abs(np.median(offsets, axis=0)).max() < 0.5
    assert np.median(np.hypot(*offsets.T)) < 1


def test_the_graph_has_a_line_through_the_middle_of_each_edge_of_a_window(ask, study):
    picture, corner = mosaic(ask, "graph")
    nuclei = StoredStudy.at(study).slide("bounded").nuclei
    left, top = np.array(nuclei.windows[0]) * 562 + nuclei.grid_origin_um
    table = nuclei.read()
    xy_um = table.loc[table["x_um"].between(left, left + 562) & table["y_um"].between(top, top + 562), ["x_um", "y_um"]]
    middles = (xy_um.to_numpy()[cell_edges(xy_um.to_numpy())].sum(axis=0) - corner).astype(int)
    x, y = middles[((middles >= 0) & (middles < 1024)).all(axis=1)].T
    assert len(x) > 200
    assert picture[y, x, 3].all()
    assert (picture[..., 3] > 0).mean() < 0.7


def test_the_tissues_edge_is_that_of_the_mask_and_a_blurred_patch_is_marked(made, tmp_path, study, ask):
    picture, corner = mosaic(ask, "mask")
    with hs.open_slide(made.root / "slides/bounded.scn") as slide:
        tissue = hs.tissue_mask(slide.read(*made.origin_um, 64, 8), 8)
    top = np.flatnonzero(tissue.any(axis=1))[0] * 16 + made.origin_px[1] - corner[1]
    assert np.flatnonzero(picture[..., 3].any(axis=1))[0] == top

    pixels = made.pixels.copy()
    pixels[384:512, 512:640] = cv2.GaussianBlur(pixels, None, 6)[384:512, 512:640]
    tifffile.imwrite(tmp_path / "blurred.tiff", pixels, tile=(256, 256), resolution=(2e4, 2e4), resolutionunit=3)
    hs.extract(tmp_path / "blurred.tiff", out=study)
    ask("cohort")
    tile = imagecodecs.png_decode(ask("tiles/mask/0/2/1", slide="blurred")[1])
    blurred = (tile[..., :3] == (0, 114, 178)).all(axis=2) & (tile[..., 3] > 0)
    assert cv2.boundingRect(blurred.view(np.uint8)) == (0, 128, 128, 128)


def test_an_outline_is_saved_where_qupath_counts_and_comes_back_where_it_was_drawn(ask, study, made):
    box_um = (704, 384, 800, 448)
    key = outline(ask, "tumour", box_um)
    outline(ask, "necrosis", box_um, key=key)
    path = study / "outlines/bounded.geojson"
    (feature,) = json.loads(path.read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (174, 201, 366, 329)
    assert read_annotations(path, made.origin_px)["necrosis"].bounds == (1408, 768, 1600, 896)
    (listed,) = ask("outlines", slide="bounded")[1]["outlines"]
    assert (shapely.Polygon(listed["polygons"][0][0]).bounds, listed["tiles"]) == (box_um, 6)
    ask(f"outlines/{key}", "DELETE", {"slide": "bounded"})
    assert not path.exists()


def test_the_viewer_teaches_the_very_classifier_that_the_command_does(ask, study, made):
    patterns = chosen(study)
    outline(ask, "tumour", (704, 384, 800, 480))
    assert "Only tumour" in ask("teach", "POST", {"source": "outlines"})[1]["error"]
    outline(ask, "normal", (96, 96, 192, 192), slide=made.markup)
    assert [row["tiles"] for row in ask("teach", "POST", {"source": "outlines"})[1]] == [9, 9]
    taught, on_the_spot = chosen(study), StoredStudy.at(study).slide("bounded").tissue_map
    doubts = ask("outlines", slide="bounded")[1]["doubts"]

    folder = hs.teach(study, annotations=study / "outlines").folder
    assert folder.name == taught != patterns
    assert (load_map(folder / "maps/bounded.h5").probabilities == on_the_spot.probabilities).all()
    assert (study / "tissue" / patterns / "classifier.json").is_file()
    column, row = ((np.array(doubts[0]["box"][:2]) - on_the_spot.origin_um) / 32).round().astype(int)
    sureness = on_the_spot.probabilities.max(axis=2)
    assert sureness[row, column] == sureness.min()


@pytest.mark.parametrize(
    "text", ['{"features": [{"half', '[{"type": "Feature", "geometry": {"type": "X"}, "properties": {"name": "fat"}}]']
)
def test_a_file_of_outlines_that_cannot_be_read_is_never_overwritten(ask, study, text):
    (study / "outlines").mkdir()
    (path := study / "outlines/bounded.geojson").write_text(text)
    body = {"slide": "bounded", "name": "tumour", "polygons": [[[[700, 400], [800, 400], [800, 500]]]]}
    assert ask(f"outlines/{uuid.uuid4()}", "PUT", body)[0] == 409
    assert path.read_text() == text


def test_outlines_are_saved_during_a_run_but_teaching_waits_for_it(ask, study):
    with Study.at(study).locked():
        outline(ask, "tumour", (704, 384, 800, 480))
        assert "Another Hepascope run" in ask("teach", "POST", {"source": "outlines"})[1]["error"]


@pytest.mark.parametrize(
    "change",
    [
        {"name": "<b>"},
        {"polygons": []},
        {"polygons": [[[[0, 0], [1, 1], [2, 2]]]]},
        {"polygons": [[[[float("nan"), 0]] * 3]]},
    ],
)
def test_what_is_no_outline_is_refused(ask, study, change):
    body = {"slide": "bounded", "name": "tumour", "polygons": [[[[700, 400], [800, 400], [800, 500]]]]}
    assert ask(f"outlines/{uuid.uuid4()}", "PUT", body | change)[0] == 400
    assert not (study / "outlines").exists()


def test_it_answers_only_its_own_page_at_the_printed_address(ask, viewer):
    address = urlsplit(viewer.address)
    assert address.hostname == "127.0.0.1"
    assert ask("cohort", headers={"Origin": f"http://{address.netloc}"})[0] == 200
    assert ask("cohort", headers={"Host": "localhost:9000"})[0] == 200
    for path in ("/", "/cohort", f"/{address.path[2:]}cohort", f"{address.path[:-1]}x/cohort", "/%C3%A9/"):
        assert ask(path)[0] == 403
    for header, value in (("Host", "127.0.0.1.example"), ("Origin", "http://127.0.0.1:1"), ("Origin", "null")):
        assert ask("cohort", headers={header: value})[0] == 403
        assert ask("teach", "POST", {"source": "names"}, {header: value})[0] == 403


def test_nothing_is_served_but_the_studys_own_slides_and_pages(ask, study, made, tmp_path):
    (tmp_path / "secret.html").write_text("secret")
    (study / "report.html").symlink_to(tmp_path / "secret.html")
    assert ask("report")[0] == ask("patient", patient="../../secret")[0] == ask("sheet", pattern="../..")[0] == 409
    assert ask("tiles/stain/0/0/0", slide=str(made.root / "source.tiff"))[0] == 409
    assert ask("%2E%2E/guard.py")[0] == ask("leaflet/%2E%2E/__init__.py")[0] == ask("study.toml")[0] == 404
    assert ask("tiles/stain/-40/0/0", slide="bounded")[0] == 400
    assert ask("tiles/nuclei/-6/0/0", slide="bounded")[0] == 409


def test_another_file_under_a_slides_name_is_neither_shown_nor_found(ask, study, made, tmp_path):
    shutil.copy(made.root / "source.tiff", tmp_path / f"{made.markup}.tiff")
    assert "holds none" in ask("relocate", "POST", {"folder": str(tmp_path)})[1]["error"]
    listing = study / "sources.json"
    listing.write_text(listing.read_text().replace(str(made.root / "slides"), str(tmp_path)))
    ask("cohort")
    assert "no longer the slide" in ask("slide", slide=made.markup)[1]["problem"]


def test_a_survival_mistake_is_the_share_of_patients_put_in_the_wrong_order(ask, study):
    outcomes = {"patient": list("abcd"), "time_months": [1, 9, 5, 2], "event": [True, False, True, False]}
    pd.DataFrame(outcomes).to_csv(study / "outcomes.csv", index=False)
    scores = {"patient": list("aabcda"), "model": list("mmmmmx"), "risk": [-3, -1, 0, 1, -5, 9]}
    pd.DataFrame(scores).to_csv(study / "predictions.csv", index=False)
    rows = ask("cohort")[1]["rows"]
    assert [(row["risk"], row["error"], row["event"]) for row in rows] == [(-2, 2 / 3, 1), (0, 1 / 3, 0)]


def test_a_wrong_folder_or_a_taken_port_gets_a_clear_error(viewer, study, tmp_path):
    with pytest.raises(hs.InputError, match="holds no slides' results"):
        hs.view(tmp_path)
    with pytest.raises(hs.InputError, match="give another --port"):
        hs.view(study, port=urlsplit(viewer.address).port)


def test_the_first_view_waits_for_no_heavy_library():
    code = "import sys, hepascope.viewer.serve; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "matplotlib", "scipy.stats", "sklearn"} & set(imported)


def test_classes_that_differ_only_in_a_sign_stay_apart(ask, study):
    (study / "predictions.csv").write_text("patient,model,p_MVI+,p_MVI-,predicted\na,m,0.25,0.75,MVI-\n")
    (study / "outcomes.csv").write_text("patient,label,site\na,MVI+,\n")
    assert [row.get("error") for row in ask("cohort")[1]["rows"]] == [0.75, None]
