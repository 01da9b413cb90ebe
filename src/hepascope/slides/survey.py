"""One look at the whole slide: where its tissue and ink are, and whether it is H&E at all."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.slides.backend import GLASS
from hepascope.slides.regions import Region
from hepascope.slides.slide import Slide
from hepascope.slides.tissue import MIN_FRAGMENT_MM2, find_masks

MAX_UNREADABLE_SHARE = 0.05
_SURVEY_MPP = 8.0
_MAX_PIXELS = 12_000_000
_MIN_EOSIN_SHARE = 0.1


@dataclass(frozen=True)
class Survey:
    """A thumbnail of the slide's bounds, whose top-left corner is `origin_um` (x, y), and masks of its shape."""

    thumbnail: np.ndarray
    mpp: float
    origin_um: tuple[float, float]
    tissue: np.ndarray
    ink: np.ndarray

    @property
    def region(self) -> Region:
        return Region(self.tissue, self.mpp, self.origin_um)

    @property
    def measures(self) -> dict[str, float]:
        return {"tissue_mm2": self.tissue_mm2, "ink_share": self.ink_share}

    @property
    def tissue_mm2(self) -> float:
        return self.region.area_um2 / 1e6

    @property
    def ink_share(self) -> float:
        """Ink and other dark marks, on or off the tissue, as a share of the area of ink and tissue together."""
        return float(self.ink[self.ink | self.tissue].mean()) if self.ink.any() else 0.0

    def tissue_in(self, xy_um: np.ndarray, size_um: float | tuple[float, float]) -> np.ndarray:
        """The share (N,) of tissue in boxes with top-left corners `xy_um` (N, 2), of one side or (width, height)."""
        return self.region.share_in(xy_um, size_um)

    def ink_in(self, xy_um: np.ndarray, size_um: float | tuple[float, float]) -> np.ndarray:
        """The share (N,) of ink in the same kind of boxes."""
        return Region(self.ink, self.mpp, self.origin_um).share_in(xy_um, size_um)


def survey_slide(slide: Slide) -> Survey:
    """Raises UnsuitableSlideError if the slide has no H&E tissue."""
    x_um, y_um, width_um, height_um = (value * slide.mpp for value in slide.bounds)
    mpp = max(_SURVEY_MPP, slide.mpp, math.sqrt(width_um * height_um / _MAX_PIXELS))
    width, height = max(1, round(width_um / mpp)), max(1, round(height_um / mpp))
    thumbnail = _read_around_damage(slide, x_um, y_um, width, height, mpp)
    masks = find_masks(thumbnail, mpp)
    if reason := _why_unsuitable(thumbnail, masks.tissue, masks.eosin_share):
        raise UnsuitableSlideError(f"{slide.path.name} {reason}.")
    return Survey(thumbnail, mpp, (x_um, y_um), masks.tissue, masks.ink)


def _read_around_damage(slide: Slide, x_um: float, y_um: float, width: int, height: int, mpp: float) -> np.ndarray:
    """Halve whatever cannot be read, down to small patches. These are painted in from their surroundings.

    Tissue there thus stays in the grid, where its tiles are either read from a sound level or counted as unreadable.
    """
    thumbnail = np.full((height, width, 3), GLASS, np.uint8)
    lost, lost_pixels = np.zeros((height, width), np.uint8), 0
    patch_px = max(4, max(width, height) // 200)
    pending = [(0, 0, width, height)]
    while pending:
        x, y, w, h = pending.pop()
        try:
            thumbnail[y : y + h, x : x + w] = slide.read(x_um + x * mpp, y_um + y * mpp, (w, h), mpp)
        except SlideError:
            if max(w, h) <= patch_px:
                lost[y : y + h, x : x + w] = 1
                lost_pixels += w * h
                if lost_pixels > 2 * MAX_UNREADABLE_SHARE * lost.size:  # patches overstate the damage
                    raise
            elif w > h:
                pending += [(x + w // 2, y, w - w // 2, h), (x, y, w // 2, h)]
            else:
                pending += [(x, y + h // 2, w, h - h // 2), (x, y, w, h // 2)]
    return cv2.inpaint(thumbnail, lost, 2, cv2.INPAINT_TELEA) if lost_pixels else thumbnail


def _why_unsuitable(thumbnail: np.ndarray, tissue: np.ndarray, eosin_share: float) -> str | None:
    stride = max(1, min(thumbnail.shape[:2]) // 256)
    sample = thumbnail[::stride, ::stride].reshape(-1, 3)
    sample = sample[sample.min(axis=1) < GLASS]  # unscanned areas say nothing about the light
    darkest, brightest = sample.min(axis=1), sample.max(axis=1)
    if np.count_nonzero(darkest < 30) > 0.5 * len(sample) and np.count_nonzero(darkest > 120) < 0.02 * len(sample):
        return "has a dark background, like a fluorescence scan; only H&E slides are scored"
    if tissue.any():
        return None if eosin_share >= _MIN_EOSIN_SHARE else "shows no eosin, so it is not H&E; only H&E is scored"
    if (darkest < 200).any() and (brightest - darkest).max() <= 2:
        return "is a greyscale image; only H&E slides are scored"
    return f"has no tissue: no piece of {MIN_FRAGMENT_MM2} mm² or more has the colours of H&E"
