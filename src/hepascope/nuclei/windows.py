"""Which parts of a slide are searched: a region, cut into ARGUS's windows, and those into patches that hug it."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hepascope.slides.regions import Box, Region
from hepascope.slides.windows import WINDOW_UM, window_at

# A nucleus is stored with the window that found it, and its centre may lie this far outside.
SEAM_UM = 1.0
# The network sees at least this far beyond a patch, so nuclei up to twice as wide are whole.
MARGIN_UM = 16.0
# Patches are read from multiples of the network's stride, so a nucleus looks the same from either side of a seam.
READ_GRID_UM = 8.0
# Bounds the network's memory.
MAX_PATCH_UM2 = 0.51 * WINDOW_UM**2

Window = tuple[int, int]  # column, row


def window_box(window: Window, grid_origin_um: tuple[float, float]) -> Box:
    return window_at(*(origin + index * WINDOW_UM for origin, index in zip(grid_origin_um, window, strict=True)))


def windows_under(box: Box, grid_origin_um: tuple[float, float]) -> list[Window]:
    """Row by row."""
    (left, top), (right, bottom) = (np.reshape(box, (2, 2)) - grid_origin_um) / WINDOW_UM
    columns, rows = range(math.floor(left), math.ceil(right)), range(math.floor(top), math.ceil(bottom))
    return [(column, row) for row in rows for column in columns]


def plan(
    region: Region, grid_origin_um: tuple[float, float], within: Sequence[Box] | None = None
) -> dict[Window, list[Box]]:
    """The windows that hold any of the region, row by row, each with the patches that cover its part.

    `within` narrows the region to boxes that do not overlap. They need not lie on the grid.
    """
    patches = defaultdict[Window, list[Box]](list)
    for box in [region.extent] if within is None else within:
        # A box on whole pixels overhangs the grid by a sliver, which the seam already covers.
        for window in windows_under(box.grown(-SEAM_UM), grid_origin_um):
            patches[window] += _patches(region, box.within(window_box(window, grid_origin_um)))
    return {window: patches[window] for window in sorted(patches, key=lambda each: each[::-1]) if patches[window]}


def _patches(region: Region, box: Box, cuts: int = 4) -> list[Box]:
    """Halve a box where that saves more glass than it adds margin. A needle biopsy fills little of its windows."""
    whole = region.trim(box)
    if whole is None:
        return []
    if not cuts:
        return [whole]
    if whole.right - whole.left > whole.bottom - whole.top:
        middle = (whole.left + whole.right) / 2
        halves = whole._replace(right=middle), whole._replace(left=middle)
    else:
        middle = (whole.top + whole.bottom) / 2
        halves = whole._replace(bottom=middle), whole._replace(top=middle)
    parts = [patch for half in halves for patch in _patches(region, half, cuts - 1)]
    if whole.area_um2 > MAX_PATCH_UM2:
        return parts
    return min(
        [whole], parts, key=lambda boxes: sum(each.grown(MARGIN_UM + READ_GRID_UM / 2).area_um2 for each in boxes)
    )
