import json

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial import KDTree
from typer.testing import CliRunner

import hepascope as hs
from hepascope.cli import app
from hepascope.slides.annotations import read_annotations
from hepascope.steps.stored import StoredStudy
from hepascope.tissue.classes import CLASSES


@pytest.fixture(scope="module")
def exported(made, tmp_path_factory):
    return hs.export(made.root / "study", out=tmp_path_factory.mktemp("qupath"), format="qupath").folder


def features(folder, kind):
    found = json.loads((folder / kind / "bounded.geojson").read_text())["features"]
    return [shapely.geometry.shape(each["geometry"]) for each in found], [each["properties"] for each in found]


def test_an_exported_region_read_back_in_is_the_same_region(made, exported):
    found = StoredStudy.at(made.root / "study").slide("bounded").tissue_map
    areas = read_annotations(exported / "tissue/bounded.geojson", made.origin_px)
    assert set(areas) == {name for name, count in zip(found.classes, found.counts, strict=True) if count}
    for name, area in areas.items():
        corners = 2 * (np.argwhere(found.mask(name))[:, ::-1] * found.cell_um + found.origin_um)
        assert area.equals(shapely.union_all(shapely.box(*corners.T, *(corners + 64).T)))


def test_exported_classes_teach_the_same_tiles_again(study, tmp_path):
    (names,) = study.glob("tissue/*/names.csv")
    pd.read_csv(names).assign(**{"class": ["tumour", "fibrosis"] * 6}).to_csv(names)
    hs.teach(study, names=names)
    counts = sum(StoredStudy.at(study).slide(name).tissue_map.counts for name in StoredStudy.at(study).entries)
    out = hs.export(study, out=tmp_path / "out", format="qupath").folder
    accuracy = hs.teach(study, annotations=out / "tissue").accuracy
    assert accuracy["tiles"].tolist() == [counts[CLASSES.index(name)] for name in ("tumour", "fibrosis")]


def test_nuclei_are_counted_from_the_corner_of_the_bounds_and_keep_their_measurements(made, exported):
    shapes, properties = features(exported, "nuclei")
    assert len(shapes) == sum(StoredStudy.at(made.root / "study").slide("bounded").nuclei.counts.values())
    assert shapely.is_valid(shapes).all()
    true_px = 2 * made.truth.nuclei[["x_um", "y_um"]].to_numpy()  # in the picture that QuPath crops out
    assert np.median(KDTree(true_px).query(shapely.get_coordinates(shapely.centroid(shapes)))[0]) < 1
    areas_um2 = [each["measurements"]["area_um2"] for each in properties]
    assert np.median(shapely.area(shapes) / 4 / areas_um2) == pytest.approx(1, abs=0.15)
    assert {each["objectType"] for each in properties} == {"detection"}
    assert {"name": "inflammatory", "color": [240, 228, 66]} in [each["classification"] for each in properties]


def test_a_tile_has_its_class_its_probabilities_and_the_heat_on_it(made, exported):
    shapes, properties = features(exported, "tiles")
    ((hot, own),) = [pair for pair in zip(shapes, properties, strict=True) if "occlusion" in pair[1]["measurements"]]
    assert hot.bounds == tuple(2 * np.array(made.hot_box_um) - np.tile(made.origin_px, 2))
    probabilities = {key[2:]: value for key, value in own["measurements"].items() if key.startswith("p_")}
    assert own["measurements"]["occlusion"] == 0.5
    assert sum(probabilities.values()) == pytest.approx(1, abs=0.01)
    assert own["classification"]["name"] == max(probabilities, key=probabilities.get)


def test_files_that_may_have_been_corrected_are_not_replaced_unasked(made, exported):
    with pytest.raises(hs.InputError, match="--overwrite"):
        hs.export(made.root / "study", out=exported, format="qupath", slides=["bounded"])
    with pytest.raises(hs.InputError, match="has no slide called nobody"):
        hs.export(made.root / "study", out=exported, format="qupath", slides=["nobody"])
    with pytest.raises(hs.InputError, match="a folder of its own"):
        hs.export(made.root / "study", out=made.root / "study", format="qupath")


def test_a_moved_slide_fails_alone(study, tmp_path):
    listing = study / "sources.json"
    listing.write_text(listing.read_text().replace("slides/bounded.scn", "gone/bounded.scn"))
    result = CliRunner().invoke(app, ["export", str(study), "--format", "qupath", "--out", str(tmp_path / "out")])
    assert result.exit_code == 3
    assert [path.name for path in tmp_path.glob("out/tiles/*")] == ["%3Cimg src=x onerror=alert(1)%3E&%2541.geojson"]
