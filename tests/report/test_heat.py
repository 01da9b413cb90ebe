import numpy as np
import pytest

from hepascope.explain.heat import Heat
from hepascope.report.heat import FOOTER_PX, LONG_SIDE_PX, draw_heat, heat_colours, heat_limit
from hepascope.slides.survey import Survey


def occlusion(values, origin_um=(0.0, 0.0)):
    return Heat("occlusion", np.array(values, float), 100.0, origin_um, "")


def box(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()])


def redness(picture):
    return picture[:-FOOTER_PX, :, 0].astype(int) - picture[:-FOOTER_PX, :, 2]


@pytest.mark.parametrize(("rows", "columns"), [(30, 50), (50, 20)])
def test_heat_lands_on_a_marker_in_the_far_corner_of_a_slide_with_an_origin(rows, columns):
    thumbnail = np.full((rows * 10, columns * 10, 3), 255, np.uint8)
    thumbnail[-30:-10, -40:-10] = 0
    everywhere = np.ones(thumbnail.shape[:2], bool)
    survey = Survey(thumbnail, 10.0, (7000.0, 3000.0), everywhere, ~everywhere)
    values = np.full((rows - 5, columns - 8), np.nan)
    blank = draw_heat(occlusion(values, (7800.0, 3500.0)), survey)
    values[-3:-1, -4:-1] = 1
    picture = draw_heat(occlusion(values, (7800.0, 3500.0)), survey)
    assert picture.dtype == np.uint8
    assert np.abs(box(redness(picture) > 20) - box(blank[:-FOOTER_PX, :, 0] < 128)).max() <= 1


def test_without_its_slide_the_heat_lies_on_white_and_the_bar_is_to_scale():
    values = np.full((10, 45), np.nan)
    values[0, 0], values[-1, -1] = -2, 2
    picture = draw_heat(occlusion(values, (5000.0, 5000.0)), None)
    assert box(redness(picture) < 0).tolist() == [0, 0, 19, 19]
    assert box(redness(picture) > 0).tolist() == [880, 180, 899, 199]
    assert (picture[50:150] == 255).all()
    assert (picture[-FOOTER_PX + 50, 2 * LONG_SIDE_PX // 3 :, 0] < 50).sum() == 200  # 1 mm at 5 µm a pixel


def test_red_raises_risk_zero_is_neutral_and_the_unseen_is_clear():
    lowers, neutral, raises, unseen = heat_colours(occlusion([[-0.5, 0, 1, np.nan]]))[0].astype(int)
    assert lowers[2] > lowers[0] + 50
    assert raises[0] > raises[2] + 50
    assert neutral.min() > 240
    assert [lowers[3], raises[3], unseen[3]] == [255, 255, 0]


def test_rounding_noise_stays_blank_and_maps_can_share_a_scale():
    faint, strong = occlusion([[-1e-6, 1e-6]]), occlusion([[0.2, -3]])
    assert heat_colours(faint).min() > 240
    assert heat_limit(faint, strong) == 3
    assert heat_colours(occlusion([[0.02]]), limit=3).min() > 235


def test_attention_gets_lighter_with_rank():
    colours = heat_colours(Heat("attention", np.linspace(0, 1, 9)[None], 562.0, (0.0, 0.0), ""))[0]
    assert (np.diff(colours[:, :3] @ [0.3, 0.59, 0.11]) > 0).all()


def test_a_box_is_outlined_where_it_lies():
    heat = occlusion(np.full((45, 15), np.nan), (5000.0, 1000.0))
    drawn = draw_heat(heat, None, boxes=[(5500, 3000, 6000, 3500)])[:-FOOTER_PX].min(axis=2) < 100
    assert box(drawn[397:]) == pytest.approx([400 - 3, 0, 500 + 3, 100 + 6], abs=1)
