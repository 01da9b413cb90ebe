import json

import cv2
import numpy as np
import pytest

from hepascope.errors import SlideError
from hepascope.nuclei.imported import import_nuclei
from hepascope.nuclei.storage import NucleiFile
from hepascope.slides.survey import Survey

CENTRES_UM = [(15, 12), (50, 20), (66, 35)]


@pytest.fixture
def cells(draw):
    def cells(mpp, types=(1, 2, 5)):
        labels = draw(CENTRES_UM, (80, 48), mpp)[1]
        masks = [(labels == label).astype(np.uint8) for label in (1, 2, 3)]
        contours = [cv2.findContours(mask, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)[0][0][:, 0] for mask in masks]
        return [{"contour": contour.tolist(), "type": code} for contour, code in zip(contours, types, strict=True)]

    return cells


@pytest.fixture
def run(draw, as_slide, tmp_path):
    def run(content, slide_mpp=0.25, encoding="utf-8", **options):
        (tmp_path / "cells.json").write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        tissue = np.ones((6, 10), bool)
        slide = as_slide(draw(CENTRES_UM, (80, 48), slide_mpp)[0], slide_mpp)
        survey = Survey(slide.read(0, 0, (10, 6), 8), 8, (0, 0), tissue, ~tissue)
        import_nuclei(slide, survey, tmp_path / "cells.json", tmp_path / "a.parquet", "abc", **options)
        return NucleiFile(tmp_path / "a.parquet").read()

    return run


def hovernet(cells, magnification=40):
    return {"mag": magnification, "nuc": {str(number): cell for number, cell in enumerate(cells, 1)}}


@pytest.mark.parametrize(("slide_mpp", "magnification", "mpp"), [(0.25, 40, 0.25), (0.46, 40, 0.23), (0.5, None, 0.5)])
def test_hovernet_json_is_placed_by_its_magnification_and_measured(run, cells, slide_mpp, magnification, mpp):
    table = run(hovernet(cells(mpp), magnification), slide_mpp)
    np.testing.assert_allclose(table[["x_um", "y_um"]], CENTRES_UM, atol=0.2)
    np.testing.assert_allclose(table["area_um2"], 16 * np.pi, rtol=0.07)
    assert (table["haematoxylin_mean"] > 0.5).all()
    assert table["type"].tolist() == ["tumour", "inflammatory", "epithelial"]


def test_cellvit_types_are_read_by_name(run, cells):
    type_map = {"1": "Connective", "2": "Dead", "5": "Neoplastic"}
    table = run({"wsi_metadata": {}, "type_map": type_map, "cells": cells(0.25)}, encoding="utf-8-sig")
    assert table["type"].tolist() == ["stromal", "dead", "tumour"]


def test_nuclei_without_types_and_files_without_nuclei(run, cells):
    assert run(hovernet(cells(0.25, (None, 0, None))))["type"].tolist() == 3 * ["untyped"]
    assert run(hovernet([])).empty


def test_a_wrong_scale_is_refused_until_it_is_given(run, cells):
    with pytest.raises(SlideError, match=r"Only 33% of the nuclei .* give its pixel size"):
        run(hovernet(cells(0.125)))
    np.testing.assert_allclose(run(hovernet(cells(0.125)), source_mpp=0.125)[["x_um", "y_um"]], CENTRES_UM, atol=0.2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"nuc": {"1": {"cont', "cannot be read as HoVer-Net"),
        ([1, 2], "cannot be read as HoVer-Net"),
        ({"type_map": {}, "cells": [{"centroid": [1, 2], "type": 0}]}, "the file that holds the contours"),
        (hovernet([{"contour": [[1, None]], "type": 1}]), "cannot be read as HoVer-Net"),
        (hovernet([{"contour": [[1, 10**400]], "type": 1}]), "cannot be read as HoVer-Net"),
        (hovernet([{"contour": [[-1e30, 9], [1e30, 9]], "type": 1}]), "cannot be pixels"),
        (hovernet([], magnification=1e-320), "is no magnification"),
        pytest.param("[" * 100_000, "cannot be read as HoVer-Net", id="nested without end"),
        (hovernet([{"contour": [[1, 1]], "type": 7}]), "type 7, which is not one of PanNuke's"),
        ({"type_map": {"1": "Neutrophil"}, "cells": []}, "'Neutrophil'. Run CellViT with its PanNuke types"),
    ],
)
def test_other_files_are_named(run, content, message):
    with pytest.raises(SlideError, match=message):
        run(content)
