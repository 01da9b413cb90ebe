import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.slides import survey as survey_module
from hepascope.slides import tiff
from hepascope.slides.slide import open_slide
from hepascope.slides.survey import Survey, survey_slide


def survey_of(path):
    with open_slide(path) as slide:
        return survey_slide(slide)


def test_area_and_ink_share(write_slide, section):
    where = np.zeros((600, 800), bool)
    where[100:350, 100:600] = True
    rgb = section(600, 800, 4, where=where)
    rgb[450:550, 100:400] = (40, 90, 200)
    survey = survey_of(write_slide(rgb, 4))
    assert survey.tissue_mm2 == pytest.approx(2, rel=0.02)
    assert 0.48 / 2.48 <= survey.ink_share <= 0.61 / 2.61  # the stroke, with a margin of up to 40 µm


def test_shares_of_boxes_are_exact_between_pixels():
    tissue = np.zeros((10, 20), bool)
    tissue[:, :10] = True
    survey = Survey(np.zeros((10, 20, 3), np.uint8), 8, (100, 200), tissue, ~tissue)
    corners = np.array([[100, 200], [175, 210], [90, 190], [500, 500]])
    assert survey.tissue_in(corners, 20) == pytest.approx([1, 0.25, 0.25, 0])
    assert survey.ink_in(corners, (20, 10)) == pytest.approx([0, 0.75, 0, 0])


def test_the_thumbnail_has_a_limit(write_slide, picture, monkeypatch):
    monkeypatch.setattr(survey_module, "_MAX_PIXELS", 1000)
    survey = survey_of(write_slide(picture))
    assert survey.tissue.size == pytest.approx(1000, rel=0.05)
    assert survey.tissue_mm2 == pytest.approx(0.56 * 0.45, rel=0.05)


@pytest.mark.parametrize(
    ("background", "colour", "reason"),
    [
        ((243, 243, 243), (243, 243, 243), "no tissue"),
        ((243, 243, 243), (120, 120, 120), "greyscale"),
        ((3, 2, 6), (200, 40, 220), "fluorescence"),
        ((243, 243, 243), (150, 155, 205), "no eosin"),
        ((243, 243, 243), (160, 115, 80), "colours of H&E"),
    ],
)
def test_unsuitable_slides(write_slide, background, colour, reason):
    rgb = np.full((256, 256, 3), background, np.uint8)
    rgb[64:192, 64:192] = colour
    with pytest.raises(UnsuitableSlideError, match=f"slide.tif .*{reason}"):
        survey_of(write_slide(rgb, 4))


def test_black_padding_is_not_fluorescence(write_slide, section):
    rgb = np.zeros((400, 400, 3), np.uint8)
    rgb[:160, :240] = section(160, 240, 8, where=np.pad(np.ones((100, 180)), 30))
    assert survey_of(write_slide(rgb, 8)).tissue_mm2 == pytest.approx(100 * 180 * 64e-6, rel=0.03)


def test_a_file_cut_short_fails(write_slide, picture):
    path = write_slide(picture, compression="jpeg")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SlideError, match="ends early"):
        survey_of(path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_a_damaged_image_of_one_piece_is_decoded_once(tmp_path, monkeypatch, name):
    path, rgb = tmp_path / name, np.random.default_rng(0).integers(100, 200, (200, 200, 3), np.uint8)
    if name == "a.tif":
        tifffile.imwrite(path, rgb, compression="zlib", rowsperstrip=200)
    else:
        Image.fromarray(rgb).save(path)
    path.write_bytes(path.read_bytes()[:-2000])
    owner, method = (tiff._Raster, "_decode") if name == "a.tif" else (ImageFile.ImageFile, "load")
    decode, calls = getattr(owner, method), []
    monkeypatch.setattr(owner, method, lambda *given: calls.append(given) or decode(*given))
    with open_slide(path, 8) as slide, pytest.raises(SlideError, match=r"damaged.*(truncated|ends early)"):
        survey_slide(slide)
    assert len(calls) == 1


@pytest.mark.parametrize(("name", "area_mm2"), [("drug-injury-20x", 12.9), ("steatosis-40x", 5.1)])
def test_real_liver(real_data, name, area_mm2):
    survey = survey_of(real_data / f"liver/{name}.tiff")
    assert survey.tissue_mm2 == pytest.approx(area_mm2, rel=0.05)
    assert survey.tissue[survey.thumbnail[..., 1] < 200].mean() > 0.99
    assert survey.ink_share < 0.01
