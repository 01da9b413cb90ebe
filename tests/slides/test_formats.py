import tracemalloc

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from PIL import Image

from hepascope.errors import PixelSizeError, SlideError, UnsuitableSlideError
from hepascope.slides import formats
from hepascope.slides import slide as slide_module
from hepascope.slides.slide import Slide, open_slide


def whole(path, mpp=None):
    with open_slide(path, mpp) as slide:
        return slide.read(0, 0, slide.dimensions, slide.mpp)


def by_openslide(path):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tile": (64, 64), "compression": "zstd"},
        {"rowsperstrip": 1, "compression": "lzw", "predictor": True},
        {"rowsperstrip": 100},
        {"rowsperstrip": 100, "compression": "zlib"},
        {"bigtiff": True, "byteorder": ">"},
    ],
)
@pytest.mark.parametrize("layout", ["chunky", "planar", "16 bit"])
def test_tiff_layouts_are_read_exactly(tmp_path, picture, options, layout):
    pixels = picture[:301, :203]
    stored = {"chunky": pixels, "planar": pixels.transpose(2, 0, 1), "16 bit": pixels.astype(np.uint16) << 8}[layout]
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    assert np.array_equal(whole(tmp_path / "a.tif", 0.5), pixels)


@pytest.mark.parametrize("colours", [{}, {"subsampling": (2, 1)}, {"compressionargs": {"outcolorspace": "rgb"}}])
def test_jpeg_colours_equal_openslide_s(write_slide, picture, colours):
    path = write_slide(picture, compression="jpeg", **colours)
    assert np.array_equal(whole(path), by_openslide(path))


def test_jpeg_strips(write_slide, picture):
    assert difference(whole(write_slide(picture, tile=None, rowsperstrip=16, compression="jpeg")), picture) < 4


def test_aperio_ycbcr_jpeg2000(tmp_path, picture):
    pixels = picture[:128, :128]
    tile = imagecodecs.jpeg2k_encode(np.asarray(Image.fromarray(pixels).convert("YCbCr")), codecformat="j2k", mct=False)
    layout = {"shape": pixels.shape, "dtype": "uint8", "tile": (128, 128), "metadata": None}
    tifffile.imwrite(tmp_path / "a.svs", iter([tile]), compression=33003, description="Aperio \n|MPP = 0.5", **layout)
    assert difference(whole(tmp_path / "a.svs"), pixels) < 2


def test_tiles_that_were_not_stored_are_glass(tmp_path, picture):
    tiles = iter([picture[:64, :64], None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(64, 128, 3), dtype="uint8", tile=(64, 64), compression="zlib")
    assert np.array_equal(whole(tmp_path / "a.tif", 0.5), np.hstack([picture[:64, :64], np.full((64, 64, 3), 255)]))


@pytest.mark.parametrize("axes", ["YXS", "CYX", "CZYX"])
def test_ome_pyramid_with_its_pixel_size_and_without_its_label(tmp_path, picture, axes):
    planes = picture.transpose(2, 0, 1)
    stored = {"YXS": picture, "CYX": planes, "CZYX": np.stack([planes, planes // 2], axis=1)}[axes]
    reduced = stored[::2, ::2] if axes == "YXS" else stored[..., ::2, ::2]
    options = {"tile": (128, 128), "photometric": "rgb" if axes == "YXS" else "minisblack"}
    size = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(np.zeros((1200, 1200, 3), np.uint8), metadata={"Name": "label"})
        file.write(stored, subifds=1, metadata={"axes": axes, **size}, **options)
        file.write(reduced, subfiletype=1, **options)
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert slide.mpp == 0.25
        assert np.array_equal(slide.read(0, 0, (1120, 900), 0.25), picture)
        assert np.array_equal(slide.read(0, 0, (560, 450), 0.5), picture[::2, ::2])


def test_a_flat_tiff_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(slide_module, "_BAND_PIXELS", 200_000)
    tifffile.imwrite(tmp_path / "a.tif", np.full((16000, 1000, 3), 99, np.uint8))
    tracemalloc.start()
    with open_slide(tmp_path / "a.tif", 0.5) as slide:
        thumbnail = slide.read(0, 0, (50, 800), 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (thumbnail == 99).all()
    assert peak < 8e6  # of 48 MB


@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 0), ("a.JPG", 3)])
def test_pictures(tmp_path, picture, name, tolerance):
    Image.fromarray(picture).save(tmp_path / name, quality=95, dpi=(300, 300))
    assert difference(whole(tmp_path / name, 0.5), picture) <= tolerance
    with pytest.raises(PixelSizeError, match="dots per inch"):
        open_slide(tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_greyscale_is_unsuitable_before_its_pixel_size_is_asked_for(tmp_path, picture, name):
    Image.fromarray(picture[..., 1]).save(tmp_path / name)
    with pytest.raises(UnsuitableSlideError, match="greyscale"):
        open_slide(tmp_path / name)


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"II*\0\xff\xff\0\0"])
@pytest.mark.parametrize("suffix", [".svs", ".ndpi", ".mrxs", ".png", ".jpg", ".dcm"])
def test_files_that_are_not_slides(tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(SlideError, match=f"a{suffix} cannot be opened"):
        open_slide(tmp_path / f"a{suffix}", 0.5)


def test_a_download_that_stopped_before_its_index(tmp_path):
    (tmp_path / "a.svs").write_bytes(b"II*\0\xff\xff\0\0")
    with pytest.raises(SlideError, match=r"holds no image.*copy or export it again"):
        open_slide(tmp_path / "a.svs")


@pytest.mark.parametrize("name", ["a.kfb", "a.SDPC", "a.isyntax"])
def test_closed_formats_say_how_to_convert(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(SlideError, match="Convert it to SVS or OME-TIFF with"):
        open_slide(tmp_path / name)


def test_a_plug_in_can_read_a_closed_format(write_slide, picture, tmp_path, monkeypatch):
    (installed := tmp_path / "kfb_reader-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: kfb-reader\n")
    (installed / "entry_points.txt").write_text("[hepascope.readers]\nkfb = hepascope.slides.tiff:TiffBackend\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert np.array_equal(whole(write_slide(picture, name="a.kfb")), picture)


def test_openslide_reads_on_after_an_error(write_slide, picture, corrupt):
    path = corrupt(write_slide(picture, compression="jpeg"), [0])
    with Slide(path, formats.OpenSlideBackend(path), 0.5) as slide:
        with pytest.raises(SlideError, match="damaged"):
            slide.read(0, 0, 64, 0.5)
        assert difference(slide.read(200, 100, 64, 0.5), picture[200:264, 400:464]) < 4


def test_openslide_levels_agree_with_the_fast_path(write_slide, picture):
    path = write_slide(picture, downsamples=(1, 4), compression="zlib")
    with Slide(path, formats.OpenSlideBackend(path), 0.5) as slow, open_slide(path) as fast:
        assert np.array_equal(slow.read(301, 205, 90, 2.3), fast.read(301, 205, 90, 2.3))


def test_dicom_pyramid(tmp_path, picture):
    uids = {
        f"{name}UID": pydicom.uid.generate_uid() for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")
    }
    for factor in (1, 4):
        level = picture[:512:factor, :512:factor]
        side = len(level)
        dataset = pydicom.Dataset()
        spacing, shared, light = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
        spacing.PixelSpacing, light.OpticalPathIdentifier = [0.0005 * factor] * 2, "1"
        shared.PixelMeasuresSequence = [spacing]
        dataset.update(uids | {"SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage})
        dataset.set_pixel_data(
            level.reshape(-1, 128, side // 128, 128, 3).swapaxes(1, 2).reshape(-1, 128, 128, 3), "RGB", 8
        )
        dataset.update(
            {
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                "TotalPixelMatrixColumns": side,
                "TotalPixelMatrixRows": side,
                "ImagedVolumeWidth": 0.256,
                "ImagedVolumeHeight": 0.256,
                "ImagedVolumeDepth": 1,
                "SharedFunctionalGroupsSequence": [shared],
                "OpticalPathSequence": [light],
            }
        )
        dataset.save_as(tmp_path / f"{factor}.dcm", enforce_file_format=True)
    with open_slide(tmp_path) as slide:
        assert slide.mpp == pytest.approx(0.5)
        assert np.array_equal(slide.read(100, 50, 64, 0.5), picture[100:164, 200:264])
        assert np.array_equal(slide.read(100, 50, 64, 2), picture[100:356:4, 200:456:4])


def test_real_aperio_equals_openslide(real_data):
    path = real_data / "formats/CMU-1-Small-Region.svs"
    with open_slide(path) as slide:
        assert (slide.dimensions, slide.mpp) == ((2220, 2967), 0.499)
    assert np.array_equal(whole(path), by_openslide(path))


@pytest.mark.parametrize(
    "name", ["dicom-slide", *(f"CMU-1-Small-Region.{each}.tiff" for each in ("jp2", "jpeg", "webp"))]
)
def test_real_copies_show_the_same_picture(real_data, name):
    folder = real_data / "formats"
    with (
        open_slide(folder / name, 0.499 if name.endswith("tiff") else None) as copy,
        open_slide(folder / "CMU-1-Small-Region.svs") as original,
    ):
        assert (copy.dimensions, copy.mpp) == (original.dimensions, pytest.approx(0.499))
        assert difference(copy.read(400, 500, 400, 0.5), original.read(400, 500, 400, 0.5)) < 12  # recompressed


@pytest.mark.parametrize(
    ("name", "error", "text"),
    [
        ("CMU-1-Small-Region.webp.tiff", PixelSizeError, "0.00499"),
        ("valid_tiff.tif", PixelSizeError, "1000"),
        ("tcga-cr-7395-01a-01-ts1.svs", PixelSizeError, "no pixel size"),
        ("test3-DAPI-2-(387).ndpi", UnsuitableSlideError, "fluorescence"),
    ],
)
def test_real_files_that_are_turned_away(real_data, name, error, text):
    with pytest.raises(error, match=text):
        open_slide(real_data / "formats" / name)


def test_real_ome_tiff(real_data):
    path = real_data / "formats/OS-1-detail.ome.tif"
    with open_slide(path) as slide:
        assert slide.mpp == pytest.approx(0.2271, abs=1e-4)
    assert np.array_equal(whole(path), tifffile.imread(path))


def test_real_jpeg2000_equals_openslide(real_data):
    path = real_data / "formats/tcga-cr-7395-01a-01-ts1.svs"
    with open_slide(path, 0.5) as fast, Slide(path, formats.OpenSlideBackend(path), 0.5) as slow:
        assert np.array_equal(fast.read(900, 700, 300, 0.5), slow.read(900, 700, 300, 0.5))
