"""ARGUS's windows: the squares of 562 µm that are more than half tumour."""

import numpy as np

from hepascope.errors import UnsuitableSlideError
from hepascope.slides.regions import Box, Region, grid_corners
from hepascope.slides.survey import Survey
from hepascope.slides.tiling import MAX_INK

STEP_VERSION = 1
"""Raised whenever a change here alters which windows are chosen."""

WINDOW_UM = 562.0

_PLACES_PER_SIDE = 8  # a window that leaves the grid moves in steps of 70 µm
_LEAST_OF_CENTRE = 0.25


def window_at(x_um: float, y_um: float) -> Box:
    return Box(x_um, y_um, x_um + WINDOW_UM, y_um + WINDOW_UM)


def choose_windows(survey: Survey, tumour: Region | None) -> np.ndarray:
    """Top-left corners (N, 2) in µm, in raster order, of windows that do not overlap. Without `tumour`, all tissue.

    They lie on a grid from the level-0 origin, unless those would hold less than half of the tumour, as on a needle
    biopsy. Then they are laid along it, if that holds more, and may begin outside the image.
    """
    wanted = survey.region if tumour is None else survey.region.within(tumour)
    if not wanted.mask.any():
        raise UnsuitableSlideError("No tumour was found or outlined on its tissue, so it has no window.")

    def held_um2(xy_um: np.ndarray) -> float:
        return float(wanted.share_in(xy_um, WINDOW_UM).sum()) * WINDOW_UM**2

    xy_um = grid_corners(wanted.extent, WINDOW_UM).reshape(-1, 2)
    xy_um = xy_um[(wanted.share_in(xy_um, WINDOW_UM) > 0.5) & (survey.ink_in(xy_um, WINDOW_UM) <= MAX_INK)]
    if held_um2(xy_um) < wanted.area_um2 / 2:
        xy_um = max(xy_um, _laid_along(wanted, survey), key=held_um2)
    if not len(xy_um):
        raise UnsuitableSlideError(
            f"Its {'tissue' if tumour is None else 'tumour'} is too small, too scattered or too near to ink to give "
            f"a window of {WINDOW_UM:g} µm."
        )
    return xy_um[np.lexsort(xy_um.T)]


def _laid_along(wanted: Region, survey: Survey) -> np.ndarray:
    """The fullest places first, and of those the best centred. Glass does not count against a window."""
    places = grid_corners(wanted.extent.grown(WINDOW_UM), WINDOW_UM / _PLACES_PER_SIDE)
    xy_um = places.reshape(-1, 2)
    share, centre = wanted.share_in(xy_um, WINDOW_UM), wanted.share_in(xy_um + WINDOW_UM / 4, WINDOW_UM / 2)
    fits = (share > survey.tissue_in(xy_um, WINDOW_UM) / 2) & (centre >= _LEAST_OF_CENTRE)
    fits &= survey.ink_in(xy_um, WINDOW_UM) <= MAX_INK
    fits &= share > share[fits].max(initial=0) / 2
    # Rounded, so that places which are as good are taken in raster order, and leave no gaps between them.
    ranked = np.flatnonzero(fits)[np.argsort(-(share + centre)[fits].round(1), kind="stable")]
    is_free, chosen, reach = np.ones(places.shape[:2], bool), [], _PLACES_PER_SIDE - 1
    for place in ranked.tolist():
        row, column = divmod(place, places.shape[1])
        if is_free[row, column]:
            chosen.append(place)
            is_free[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = False
    return xy_um[chosen]
