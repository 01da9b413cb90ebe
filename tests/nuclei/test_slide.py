import numpy as np
import pytest
import shapely
import torch
from scipy import ndimage
from scipy.spatial.distance import cdist

from hepascope.errors import InputError, SlideError, UnsuitableSlideError
from hepascope.nuclei.columns import MEASURES
from hepascope.nuclei.instances import Instances
from hepascope.nuclei.segment import load_segmenter, segment_nuclei
from hepascope.nuclei.slide import segment_slide
from hepascope.nuclei.storage import NucleiFile
from hepascope.nuclei.windows import Box, Region, plan, window_box

# Around a corner of four windows at (60, 60) µm: on it, on the seams, and either side of them.
GRID_UM = (60.0, 60.0)
CENTRES_UM = np.array([(60, 60), (60, 20), (59.9, 35), (60.1, 85), (62, 100), (20, 60), (90, 59.5), (15, 15), (95, 95)])
EVERYWHERE = Region(np.ones((15, 15), bool), 8)


def assert_one_each(table, centres_um, within_um):
    near = cdist(table[["x_um", "y_um"]], centres_um) < within_um
    assert near.sum(axis=0).tolist() == near.sum(axis=1).tolist() == [1] * len(centres_um)


@pytest.fixture
def slide(draw, as_slide):
    return as_slide(draw(CENTRES_UM, (120, 120))[0])


@pytest.fixture
def stored(slide, threshold, tmp_path):
    segment_slide(slide, EVERYWHERE, threshold, tmp_path / "a.parquet", "abc", grid_origin_um=GRID_UM)
    return tmp_path / "a.parquet"


@pytest.mark.parametrize("mpp", [0.25, 0.504])
def test_the_bundled_network_finds_each_nucleus_once_across_seams(draw, as_slide, tmp_path, mpp):
    slide, shares = as_slide(draw(CENTRES_UM, (120, 120), mpp)[0], mpp), []
    path = tmp_path / "a.parquet"
    counts = segment_slide(slide, EVERYWHERE, load_segmenter(), path, "", shares.append, grid_origin_um=GRID_UM)
    assert_one_each(NucleiFile(path).read(), CENTRES_UM, 0.7)
    assert sum(counts.values()) == len(CENTRES_UM)
    assert sum(shares) == pytest.approx(1)


@pytest.mark.parametrize("error_px", [-1, 1])
def test_windows_that_disagree_neither_lose_nor_double_a_nucleus(slide, threshold, tmp_path, error_px):
    class Unsteady(type(threshold)):
        def __call__(self, rgb, shape):
            found = super().__call__(rgb, shape)
            is_left = (rgb[:, 0] == 255).all()
            shifted = ndimage.shift(found.labels, (0, error_px if is_left else -error_px), order=0)
            return Instances.present(shifted, found.types)

    segment_slide(slide, EVERYWHERE, Unsteady(), tmp_path / "a.parquet", "", grid_origin_um=GRID_UM)
    assert_one_each(NucleiFile(tmp_path / "a.parquet").read(), CENTRES_UM, 0.8)


def test_a_slide_stores_what_its_image_gives(slide, tmp_path):
    segment_slide(slide, EVERYWHERE, load_segmenter(), tmp_path / "a.parquet", "")
    from_slide = NucleiFile(tmp_path / "a.parquet").read()
    from_image = segment_nuclei(slide.read(-16, -16, 304, 0.5), 0.5).table
    from_image[["x_um", "y_um"]] -= 16
    numbers = ["x_um", "y_um", *MEASURES]
    np.testing.assert_allclose(from_slide[numbers], from_image[numbers], rtol=1e-3, atol=1e-4)
    assert from_slide["type"].tolist() == from_image["type"].tolist()


def test_windows_and_boxes_read_each_nucleus_once_with_its_outline(stored):
    file = NucleiFile(stored)
    tables = [file.read(window_box(window, file.grid_origin_um), outlines=True) for window in file.windows]
    assert sum(map(len, tables)) == len(CENTRES_UM)
    assert_one_each(file.read(Box(80, 50, 5000, 5000)), [(90, 59.5), (95, 95)], 0.1)
    assert file.read(Box(3000, 3000, 4000, 4000), outlines=True).empty
    for row in tables[0].itertuples():
        polygon = shapely.Polygon(row.outline)
        assert polygon.area == pytest.approx(row.area_um2, rel=0.03)
        assert polygon.centroid.distance(shapely.Point(row.x_um, row.y_um)) < 0.4


def test_epithelial_nuclei_in_a_tumour_region_become_tumour_unless_the_network_tells(slide, threshold, stored):
    tumour = Region(np.ones((3, 3), bool), 10, origin_um=(80, 80))
    table = NucleiFile(stored, tumour).read()
    assert_one_each(table[table["type"] == "tumour"], [(95, 95)], 0.1)
    threshold.tells_tumour = True
    segment_slide(slide, EVERYWHERE, threshold, stored, "")
    assert set(NucleiFile(stored, tumour).read()["type"]) == {"epithelial"}


def test_only_the_region_is_searched(slide, threshold, tmp_path):
    segment_slide(slide, Region(np.ones((2, 2), bool), 8, (88, 88)), threshold, tmp_path / "a.parquet", "")
    assert_one_each(NucleiFile(tmp_path / "a.parquet").read(), [(95, 95)], 0.1)
    assert threshold.pixels == 96**2


def test_patches_cover_a_thin_biopsy_once_and_skip_the_glass():
    rows, columns = np.indices((200, 200))
    region = Region(abs(rows - columns) < 12, 8, (-100, 30))
    patches = plan(region, (0, 0))
    boxes = [box for own in patches.values() for box in own]
    points_um = np.random.default_rng(0).uniform(-200, 1800, (20_000, 2))
    covers = sum(box.holds(points_um) for box in boxes)
    assert (covers[region.holds(points_um)] == 1).all()
    assert sum(box.area_um2 for box in boxes) < 0.3 * len(patches) * 562**2


@pytest.mark.parametrize("mask", [np.zeros((9, 9), bool), np.ones((9, 9), bool)])
def test_a_slide_without_nuclei_gives_an_empty_file(draw, as_slide, threshold, tmp_path, mask):
    counts = segment_slide(as_slide(draw([], (72, 72))[0]), Region(mask, 8), threshold, tmp_path / "a.parquet", "abc")
    assert not any(counts.values())
    assert NucleiFile(tmp_path / "a.parquet", Region(mask, 8)).read(outlines=True).empty


def test_a_damaged_or_missing_file_is_refused(stored):
    stored.write_bytes(b"PAR1" + bytes(50) + stored.read_bytes()[54:])
    file = NucleiFile(stored)
    with pytest.raises(InputError, match="Extract the nuclei again"):
        file.read()
    stored.write_bytes(stored.read_bytes()[:-20])
    with pytest.raises(InputError):
        NucleiFile(stored.with_name("absent.parquet"))
    with pytest.raises(InputError, match="Extract the nuclei again"):
        NucleiFile(stored)


def test_a_little_damage_is_passed_over_and_much_keeps_the_old_file(draw, as_slide, threshold, stored):
    rgb = draw([(20, 20)], (600, 40))[0]
    rgb[10, -1] = 0
    strip = Region(np.ones((5, 73), bool), 8)
    lost = []
    assert (
        segment_slide(as_slide(rgb), strip, threshold, stored, "little", on_unreadable=lost.append)["epithelial"] == 1
    )
    assert lost == [pytest.approx((584 - 562) / 584)]
    rgb[10, 10], before = 0, stored.read_bytes()
    with pytest.raises(SlideError, match="damaged"):
        segment_slide(as_slide(rgb), strip, threshold, stored, "much")
    assert stored.read_bytes() == before
    assert list(stored.parent.iterdir()) == [stored]


def test_threads_change_no_result_and_are_given_back(slide, threshold, stored):
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        segment_slide(slide, EVERYWHERE, threshold, stored.with_name("b.parquet"), "abc", grid_origin_um=GRID_UM)
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)
    assert stored.with_name("b.parquet").read_bytes() == stored.read_bytes()


def test_a_coarse_scan_is_refused(draw, as_slide, threshold, tmp_path):
    with pytest.raises(UnsuitableSlideError, match="too coarse for nuclei"):
        segment_slide(as_slide(draw([], (99, 99))[0], 2.0), EVERYWHERE, threshold, tmp_path / "a.parquet", "")
