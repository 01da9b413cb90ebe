"""Vahadane stain normalisation: one fit per slide, against a fixed target.

Optical density is factorised into two stain colours and sparse, non-negative amounts (Vahadane et al., 2016). A tile
is normalised by scaling its amounts and painting them in the target's colours.
"""

from contextlib import suppress
from typing import Literal

import cv2
import numpy as np

from hepascope.errors import SlideError
from hepascope.settings import Strict, TileSettings
from hepascope.slides.backend import GLASS
from hepascope.slides.slide import Slide

STEP_VERSION = 1
"""Raised whenever a change here alters the normalised pixels."""

_SAMPLE_TILES = 48
_SAMPLE_PIXELS = 20_000
_MIN_STAINED_PIXELS = 200
_MIN_DENSITY = 0.2  # in a pixel's darkest channel, for it to count as stained
_START = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
_FIT_PENALTY, _APPLY_PENALTY = 0.1, 0.01
_MAX_ROUNDS, _SETTLED = 200, 1e-4
_MIN_ANGLE_DEGREES = 6
_MIN_PEAK_RATIO = 0.1
_MAX_GAIN = 4
_CHUNK_PIXELS = 16_384  # the float copies of a chunk stay in the processor's cache

Colour = tuple[float, float, float]


class StainProfile(Strict):
    """How one slide was stained and lit. Stain colours are unit vectors of optical density in red, green and blue."""

    haematoxylin: Colour
    eosin: Colour
    peaks: tuple[float, float]
    """The 99th percentile of each stain's amount over the stained pixels."""
    glass: Colour = (GLASS, GLASS, GLASS)
    stains_found: Literal[0, 1, 2] = 2
    """With fewer than two, nothing can be unmixed, and normalising only whitens the glass."""

    @property
    def colours(self) -> np.ndarray:
        return np.array([self.haematoxylin, self.eosin])


TARGET = StainProfile(haematoxylin=(0.6, 0.745, 0.2915), eosin=(0.2, 0.9, 0.3873), peaks=(2.0, 1.0))


def fit_slide_stain(slide: Slide, xy_level0: np.ndarray, tiles: TileSettings) -> StainProfile:
    """The profile of a seeded sample of the tiles with corners `xy_level0` (N, 2)."""
    sample = []
    for x_um, y_um in (np.random.default_rng(0).permutation(xy_level0)[:_SAMPLE_TILES] * slide.mpp).tolist():
        with suppress(SlideError):  # reading the tiles proper decides whether the damage fails the slide
            sample.append(slide.read(x_um, y_um, tiles.size_px, tiles.mpp))
    return fit_stain(np.array(sample, np.uint8))


def fit_stain(rgb: np.ndarray) -> StainProfile:
    """The profile of uint8 pixels (..., 3) from one slide."""
    pixels = rgb.reshape(-1, 3)
    pixels = pixels[np.random.default_rng(0).integers(len(pixels), size=min(len(pixels), 5 * _SAMPLE_PIXELS))]
    glass = _glass_colour(pixels)
    density = _density_table(glass)[pixels, np.arange(3)].astype(float)
    density = density[density.max(axis=1) >= _MIN_DENSITY][:_SAMPLE_PIXELS]
    if len(density) < _MIN_STAINED_PIXELS:
        return TARGET.model_copy(update={"glass": glass, "stains_found": 0})

    # At a common strength, the penalty means the same for a faded slide as for a dark one.
    colours = _factorise(density / np.median(np.linalg.norm(density, axis=1)))
    if _are_distinct(colours):
        peaks = np.percentile(_amounts(density, colours, _APPLY_PENALTY), 99, axis=0)
        if peaks.min() > _MIN_PEAK_RATIO * peaks.max():
            order = np.argsort(-colours[:, 0])  # haematoxylin absorbs more red
            haematoxylin, eosin = colours[order].round(4).tolist()
            ordered_peaks = peaks[order].round(4).tolist()
            return StainProfile(haematoxylin=haematoxylin, eosin=eosin, peaks=ordered_peaks, glass=glass)
    return TARGET.model_copy(update={"glass": glass, "stains_found": 1})


def normalise_stain(rgb: np.ndarray, profile: StainProfile) -> np.ndarray:
    """uint8 pixels (..., 3) of the slide with this profile, as if it had been stained like the target."""
    table = _density_table(profile.glass)
    if profile.stains_found < 2:
        return np.rint(GLASS * np.exp(-table)).astype(np.uint8)[rgb, np.arange(3)]

    # OpenCV is fastest on three channels, so the two amounts are padded with a third that stays zero.
    alone, together = (np.vstack([part, np.zeros(4)]) for part in _unmixing(profile.colours, _APPLY_PENALTY))
    gains = np.clip(np.divide(TARGET.peaks, profile.peaks), 1 / _MAX_GAIN, _MAX_GAIN)
    painting = np.column_stack([-TARGET.colours.T * gains, np.zeros(3)])
    source = np.ascontiguousarray(rgb).reshape(1, -1, 3)
    result = np.empty_like(source)
    for start in range(0, source.shape[1], _CHUNK_PIXELS):
        chunk = np.s_[:, start : start + _CHUNK_PIXELS]
        density = cv2.LUT(source[chunk], table[None])
        amounts = cv2.min(cv2.transform(density, alone), cv2.transform(density, together))
        cv2.threshold(amounts, 0, 0, cv2.THRESH_TOZERO, amounts)
        result[chunk] = cv2.convertScaleAbs(cv2.exp(cv2.transform(amounts, painting)), alpha=GLASS)
    return result.reshape(rgb.shape)


def _glass_colour(pixels: np.ndarray) -> Colour:
    """From the lighter half of the bright, nearly grey pixels, since pale tissue is among the others."""
    darkest, brightest = pixels.min(axis=1), pixels.max(axis=1)
    clear = pixels[(darkest >= 200) & (brightest - darkest <= 20)]
    if len(clear) <= 0.002 * len(pixels):
        return (GLASS, GLASS, GLASS)
    light = clear.sum(axis=1)
    return tuple(np.median(clear[light >= np.median(light)], axis=0).tolist())


def _density_table(glass: Colour) -> np.ndarray:
    """(256, 3) float32: the optical density of each value of each channel."""
    return np.log(np.array(glass) / np.arange(256).clip(min=1)[:, None]).clip(min=0).astype(np.float32)


def _unmixing(colours: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Two affine maps (2, 4) from density to lasso amounts: of each stain if it were alone, and of both together.

    With two non-negative unit colours, the non-negative lasso is exactly the smaller of the two, floored at zero.
    """
    alone = np.column_stack([colours, [-penalty, -penalty]])
    return alone, np.linalg.solve(colours @ colours.T, alone)


def _amounts(density: np.ndarray, colours: np.ndarray, penalty: float) -> np.ndarray:
    alone, together = (density @ part[:, :3].T + part[:, 3] for part in _unmixing(colours, penalty))
    return np.minimum(alone, together).clip(min=0)


def _factorise(density: np.ndarray) -> np.ndarray:
    """Two unit stain colours (2, 3), by alternating exact steps on the amounts and on each colour."""
    colours = _START / np.linalg.norm(_START, axis=1, keepdims=True)
    for _ in range(_MAX_ROUNDS):
        amounts, before = _amounts(density, colours, _FIT_PENALTY), colours.copy()
        overlap, explained = amounts.T @ amounts, amounts.T @ density
        for stain, other in ((0, 1), (1, 0)):
            direction = (explained[stain] - overlap[stain, other] * colours[other]).clip(min=0)
            if direction.any():
                colours[stain] = direction / np.linalg.norm(direction)
        if np.abs(colours - before).max() < _SETTLED or not _are_distinct(colours):
            break
    return colours


def _are_distinct(colours: np.ndarray) -> bool:
    return bool(colours[0] @ colours[1] < np.cos(np.radians(_MIN_ANGLE_DEGREES)))
