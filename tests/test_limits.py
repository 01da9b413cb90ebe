"""Small files that ask for the impossible, and what fuzzing found. Tables and feature files have theirs beside them."""

import json
import tracemalloc

import numpy as np
import pytest
import tifffile

import hepascope as hs
from hepascope.slides.annotations import read_annotations
from hepascope.steps.setup import pinned_encoder, settle
from hepascope.store.study import Study


@pytest.mark.parametrize(("side_px", "mpp"), [(2**31 - 1, 0.5), (3_000_000, 0.08), (100_000, 16)])
def test_a_slide_past_the_limit_is_refused_before_a_pixel_is_read(tmp_path, side_px, mpp):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((32, 32, 3), np.uint8), tile=(16, 16), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(side_px)
    open_slide = hs.open_slide
    tracemalloc.start()
    try:
        with pytest.raises(hs.InputError, match="past the limit of 2,000,000 pixels and 300 mm"):
            open_slide(tmp_path / "a.tif", mpp)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_an_annotation_with_a_number_too_large_for_a_float(tmp_path):
    shape = {"type": "Polygon", "coordinates": [[[0, 0], [10**400, 0], [9, 9], [0, 0]]]}
    (tmp_path / "a.json").write_text(json.dumps({"type": "Feature", "geometry": shape, "properties": {"name": "a"}}))
    with pytest.raises(hs.InputError, match="not valid GeoJSON"):
        read_annotations(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('slides = "\\u0000"', "no NUL"),
        ('slides = "~nobody here"', "nobody here does not exist"),
        (f'slides = "a"\nencoder = "{"a" * 400}"', "a does not exist"),
        ('slides = "a"\nencoder = "~nobody here"', "a does not exist"),
    ],
    ids=["NUL", "tilde", "long encoder", "tilde in the encoder"],
)
def test_odd_paths_in_a_config_file(tmp_path, lines, message):
    (tmp_path / "odd.toml").write_text(lines)
    with pytest.raises(hs.InputError, match=message):
        hs.check(config=tmp_path / "odd.toml")


@pytest.mark.parametrize("pinned", ['"uni"', "{ name = 1 }"])
def test_a_damaged_pinned_encoder(tmp_path, pinned):
    (tmp_path / "study.toml").write_text(f'encoder = "uni"\npinned_encoder = {pinned}')
    with pytest.raises(hs.InputError, match="damaged"):
        pinned_encoder(settle(tmp_path, None, None, {}), Study.at(tmp_path))
