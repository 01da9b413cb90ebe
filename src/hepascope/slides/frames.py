"""A picture's place on a slide, and what lies under each of its pixels."""

from dataclasses import dataclass

import numpy as np

from hepascope.slides.regions import Box
from hepascope.slides.slide import Slide


@dataclass(frozen=True)
class Frame:
    """`size_px` is (width, height), and the top-left corner lies `origin_um` (x, y) from the level-0 origin."""

    origin_um: tuple[float, float]
    size_px: tuple[int, int]
    mpp: float

    @classmethod
    def around(cls, box: Box, long_side_px: int) -> Frame:
        width_um, height_um = box.right - box.left, box.bottom - box.top
        mpp = max(width_um, height_um) / long_side_px
        return cls((box.left, box.top), (max(1, round(width_um / mpp)), max(1, round(height_um / mpp))), mpp)

    @property
    def box(self) -> Box:
        (x_um, y_um), (width, height) = self.origin_um, self.size_px
        return Box(x_um, y_um, x_um + width * self.mpp, y_um + height * self.mpp)

    def grown(self, by_px: int) -> Frame:
        width, height = self.size_px
        return Frame(self.box.grown(by_px * self.mpp)[:2], (width + 2 * by_px, height + 2 * by_px), self.mpp)

    def cells(self, grid: np.ndarray, cell_um: float, origin_um: tuple[float, float]) -> np.ndarray:
        """(height, width, ...): the cell of `grid` (rows, columns, ...) under each pixel's centre, or zero."""

        def positions(axis: int) -> tuple[np.ndarray, np.ndarray]:
            um = self.origin_um[axis] + (np.arange(self.size_px[axis]) + 0.5) * self.mpp - origin_um[axis]
            cells = (um // cell_um).astype(int)
            inside = cells.clip(0, grid.shape[1 - axis] - 1)
            return inside, inside != cells

        (columns, beside), (rows, beyond) = positions(0), positions(1)
        found = grid[rows][:, columns]
        found[beyond] = found[:, beside] = 0
        return np.ascontiguousarray(found)


def slide_box(slide: Slide) -> Box:
    """The part that was scanned."""
    x_um, y_um, width_um, height_um = (value * slide.mpp for value in slide.bounds)
    return Box(x_um, y_um, x_um + width_um, y_um + height_um)
