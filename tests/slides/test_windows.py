import numpy as np
import pytest
from scipy.spatial.distance import pdist

from hepascope.errors import UnsuitableSlideError
from hepascope.slides.regions import Region
from hepascope.slides.survey import Survey
from hepascope.slides.windows import WINDOW_UM, choose_windows

MPP = WINDOW_UM / 80
Y_UM, X_UM = (np.indices((480, 640)) + 0.5) * MPP


def survey_of(tissue, ink=None, origin_um=(0, 0)):
    ink = np.zeros_like(tissue) if ink is None else ink
    return Survey(np.zeros((*tissue.shape, 3), np.uint8), MPP, origin_um, tissue, ink)


def cells(xy_um):
    return (xy_um / WINDOW_UM).round(6).tolist()


@pytest.mark.parametrize(("reach", "columns"), [(2.45, 2), (2.55, 3)])
def test_a_window_needs_more_than_half_tumour(reach, columns):
    tumour = Region((reach * WINDOW_UM > X_UM) & (Y_UM < WINDOW_UM), MPP)
    assert cells(choose_windows(survey_of(X_UM > 0), tumour)) == [[column, 0] for column in range(columns)]


def test_glass_inside_an_outline_and_ink_give_no_window():
    ink = np.hypot(X_UM - 800, Y_UM - 280) < 60
    survey = survey_of((X_UM < 3 * WINDOW_UM) & (Y_UM < WINDOW_UM), ink)
    assert cells(choose_windows(survey, Region(np.ones((1, 1), bool), 9000))) == [[0, 0], [2, 0]]


def test_the_grid_counts_from_the_level_0_origin_whatever_the_bounds():
    far_corner = Region(np.ones((5, 5), bool), WINDOW_UM / 5, (16 * WINDOW_UM, 8 * WINDOW_UM))
    assert cells(choose_windows(survey_of(X_UM > 0, origin_um=(5100, 1700)), far_corner)) == [[16, 8]]


@pytest.mark.parametrize(
    "across_um",
    [Y_UM - 2 * WINDOW_UM, Y_UM - 130, (Y_UM - 0.6 * X_UM - 300) / np.hypot(1, 0.6)],
    ids=["along a grid line", "at the image's edge", "slanting"],
)
def test_a_biopsy_narrower_than_a_window_gets_centred_windows_that_do_not_overlap(across_um):
    survey = survey_of(np.abs(across_um) < 120)
    xy_um = choose_windows(survey, None)
    assert survey.tissue_in(xy_um, WINDOW_UM).sum() * WINDOW_UM**2 > 0.8 * survey.region.area_um2
    assert survey.tissue_in(xy_um + WINDOW_UM / 4, WINDOW_UM / 2).min() > 0.6
    assert pdist(xy_um, "chebyshev").min() >= WINDOW_UM


def test_on_a_biopsy_most_of_a_windows_tissue_must_be_tumour():
    survey = survey_of(np.abs(Y_UM - 1000) < 120)
    xy_um = choose_windows(survey, Region(X_UM < 1300, MPP))
    assert len(xy_um) == 2
    assert xy_um[:, 0].max() + WINDOW_UM / 2 < 1300


@pytest.mark.parametrize(
    ("tumour", "reason"), [(X_UM < 0, "No tumour"), ((X_UM % 400 < 100) & (Y_UM % 400 < 100), "too scattered")]
)
def test_a_slide_without_a_window_says_why(tumour, reason):
    with pytest.raises(UnsuitableSlideError, match=reason):
        choose_windows(survey_of(X_UM > 0), Region(tumour, MPP))


def test_a_cropped_region_holds_the_same_points():
    region = Region(np.hypot(X_UM - 3000, Y_UM - 2000) < 300, MPP, (40, 900))
    points_um = np.random.default_rng(0).uniform(2400, 3600, (500, 2))
    assert region.cropped().mask.size < region.mask.size / 20
    assert region.cropped().holds(points_um).tolist() == region.holds(points_um).tolist()
    assert region.holds(points_um).any()
