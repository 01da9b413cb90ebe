"""Parts of a slide, in microns from the level-0 origin: boxes, and regions of any shape."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np


class Box(NamedTuple):
    """Microns from the level-0 origin. The left and top edges are inside; the right and bottom ones are not."""

    left: float
    top: float
    right: float
    bottom: float

    def grown(self, by_um: float) -> Box:
        return Box(self.left - by_um, self.top - by_um, self.right + by_um, self.bottom + by_um)

    def within(self, other: Box) -> Box:
        """The overlap of two boxes that meet."""
        return Box(*map(max, self[:2], other[:2], strict=True), *map(min, self[2:], other[2:], strict=True))

    def holds(self, xy_um: np.ndarray) -> np.ndarray:
        x_um, y_um = xy_um.T
        return (x_um >= self.left) & (x_um < self.right) & (y_um >= self.top) & (y_um < self.bottom)

    @property
    def area_um2(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)


@dataclass(frozen=True)
class Region:
    """A boolean mask whose top-left corner lies `origin_um` (x, y) from the level-0 origin."""

    mask: np.ndarray
    mpp: float
    origin_um: tuple[float, float] = (0.0, 0.0)

    @property
    def extent(self) -> Box:
        (x_um, y_um), (rows, columns) = self.origin_um, self.mask.shape
        return Box(x_um, y_um, x_um + columns * self.mpp, y_um + rows * self.mpp)

    @property
    def area_um2(self) -> float:
        return int(np.count_nonzero(self.mask)) * self.mpp**2

    def holds(self, xy_um: np.ndarray) -> np.ndarray:
        column, row = np.floor((xy_um - self.origin_um) / self.mpp).astype(int).T
        inside = (column >= 0) & (row >= 0) & (column < self.mask.shape[1]) & (row < self.mask.shape[0])
        inside[inside] = self.mask[row[inside], column[inside]]
        return inside

    def share_in(self, xy_um: np.ndarray, size_um: float | tuple[float, float]) -> np.ndarray:
        """The region's share (N,) of boxes with top-left corners `xy_um` (N, 2), of one side or (width, height)."""
        summed = cv2.integral(self.mask.view(np.uint8))
        size = np.broadcast_to(size_um, 2) / self.mpp
        left, top = ((np.reshape(xy_um, (-1, 2)) - self.origin_um) / self.mpp).T
        right, bottom = left + size[0], top + size[1]
        inside = (
            _at(summed, right, bottom) - _at(summed, left, bottom) - _at(summed, right, top) + _at(summed, left, top)
        )
        return np.clip(inside / size.prod(), 0, 1)

    def within(self, other: Region) -> Region:
        """The pixels of this region whose centres lie in `other`."""

        def pixels_under(axis: int) -> np.ndarray:
            """Positions in the other mask with an empty rim, on which every pixel beyond it falls."""
            um = self.origin_um[axis] + (np.arange(self.mask.shape[1 - axis]) + 0.5) * self.mpp - other.origin_um[axis]
            return (um // other.mpp + 1).astype(int).clip(0, other.mask.shape[1 - axis] + 1)

        return replace(self, mask=self.mask & np.pad(other.mask, 1)[np.ix_(pixels_under(1), pixels_under(0))])

    def cropped(self) -> Region:
        """The same region in the smallest mask."""
        left, top, width, height = cv2.boundingRect(self.mask.view(np.uint8))
        origin_um = self.origin_um[0] + left * self.mpp, self.origin_um[1] + top * self.mpp
        return Region(self.mask[top : top + height, left : left + width], self.mpp, origin_um)

    def trim(self, box: Box) -> Box | None:
        """The smallest box around the region's part of `box`, if it has one."""
        corners_px = (np.reshape(box, (2, 2)) - self.origin_um) / self.mpp
        (left, top), (right, bottom) = np.array([np.floor(corners_px[0]), np.ceil(corners_px[1])], int).clip(min=0)
        part = self.mask[top:bottom, left:right]
        columns, rows = left + np.flatnonzero(part.any(axis=0)), top + np.flatnonzero(part.any(axis=1))
        if not len(rows):
            return None
        start, end = np.array([[columns[0], rows[0]], [columns[-1] + 1, rows[-1] + 1]]) * self.mpp + self.origin_um
        return Box(*start.tolist(), *end.tolist()).within(box)


def grid_corners(box: Box, step_um: float) -> np.ndarray:
    """(rows, columns, 2): the top-left corners of the cells under `box`, in a grid from the level-0 origin."""
    first, last = np.floor(np.divide(box[:2], step_um)), np.ceil(np.divide(box[2:], step_um))
    return np.stack(np.meshgrid(np.arange(first[0], last[0]), np.arange(first[1], last[1])), axis=-1) * step_um


def _at(summed: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A summed-area table between its pixels, where linear interpolation is exact."""
    height, width = summed.shape[0] - 1, summed.shape[1] - 1
    x, y = np.clip(x, 0, width), np.clip(y, 0, height)
    column, row = np.minimum(x.astype(int), width - 1), np.minimum(y.astype(int), height - 1)
    dx, dy = x - column, y - row
    upper = summed[row, column] * (1 - dx) + summed[row, column + 1] * dx
    lower = summed[row + 1, column] * (1 - dx) + summed[row + 1, column + 1] * dx
    return upper * (1 - dy) + lower * dy
