"""Tissue, glass and ink, told apart by how they absorb light.

Haematoxylin and eosin both absorb green more than red and blue. Glass, shadow, dust and black ink absorb all three
alike, and blue and green ink absorb red most. So the surplus of green optical density marks tissue, however pale.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from hepascope.errors import InputError

MIN_FRAGMENT_MM2 = 0.005
_MAX_HOLE_MM2 = 0.02  # fat vacuoles, even merged ones, but not large vessels or tears
_FINEST_MPP = 4.0
_SURPLUS_RANGE = (0.012, 0.03)  # above the noise of glass; below the palest stroma
_MIN_PURITY = 0.12  # surplus per unit of density: H&E has 0.3 to 1, grey and brown things about 0
_MAX_GLASS_TINT = 0.08
_NEUTRAL_GLASS = 245.0


@dataclass(frozen=True)
class Masks:
    tissue: np.ndarray
    ink: np.ndarray
    eosin_share: float
    """The share of stained tissue that is pink or purple rather than blue."""


def tissue_mask(rgb: np.ndarray, mpp: float) -> np.ndarray:
    """True on tissue, fat included, and False on glass and ink, for a uint8 RGB image at `mpp` µm per pixel."""
    rgb = np.asarray(rgb)
    if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or not rgb.size:
        raise InputError(
            f"tissue_mask needs a uint8 RGB image of shape (height, width, 3), not {rgb.dtype} of shape {rgb.shape}."
        )
    if not (isinstance(mpp, int | float | np.number) and 0 < mpp < math.inf):
        raise InputError(f"tissue_mask needs the image's pixel size in µm as a positive number, not {mpp!r}.")
    if mpp >= _FINEST_MPP:
        return find_masks(rgb, mpp).tissue
    height, width = rgb.shape[:2]
    size = (math.ceil(width * mpp / _FINEST_MPP), math.ceil(height * mpp / _FINEST_MPP))
    tissue = find_masks(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), _FINEST_MPP).tissue
    return cv2.resize(tissue * np.uint8(255), (width, height), interpolation=cv2.INTER_LINEAR) > 127


def find_masks(rgb: np.ndarray, mpp: float) -> Masks:
    """Tissue and ink in an overview whose pixels are at least a nucleus wide."""
    glass, glass_unevenness = _glass(rgb, mpp)
    red, green, blue = (
        cv2.LUT(channel, np.log((light + 1) / np.arange(1, 257)).astype(np.float32))
        for channel, light in zip(cv2.split(rgb), glass, strict=True)
    )
    surplus = green - (red + blue) / 2
    threshold = _stain_threshold(surplus, glass_unevenness)
    stained = (surplus > threshold) & (surplus > _MIN_PURITY * green) & (green > 1.5 * threshold)
    ink = _ink(red, green, blue, stained, mpp)
    stained &= ~ink

    tissue = _morph(stained, cv2.MORPH_CLOSE, 20, mpp)
    tissue |= _small_parts(~tissue, _MAX_HOLE_MM2, mpp)
    tissue = _morph(tissue & ~ink, cv2.MORPH_OPEN, 12, mpp)
    tissue &= ~_small_parts(tissue, MIN_FRAGMENT_MM2, mpp)
    if ink.any():
        tissue &= ~_ink_fringe(tissue, ink, green, mpp)

    stained &= tissue
    pink = stained & (red < 0.9 * green)
    return Masks(tissue, ink, float(pink[stained].mean()) if stained.any() else 0.0)


def _glass(rgb: np.ndarray, mpp: float) -> tuple[np.ndarray, float]:
    """The colour of wide, featureless, bright and nearly neutral areas, and how far their green surplus varies."""
    shrink = max(1, min(round(16 / mpp), min(rgb.shape[:2]) // 16))
    small = cv2.blur(cv2.resize(rgb, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA), (3, 3))
    window = 7 if mpp < 24 else 5
    flat = cv2.morphologyEx(small[..., 1], cv2.MORPH_GRADIENT, np.ones((window, window), np.uint8)) <= 3
    colours = small[flat][:: max(1, np.count_nonzero(flat) // 100_000)].astype(np.float32)
    tint = np.log(colours + 1) @ np.array([0.5, -1, 0.5], np.float32)
    darkest = colours.min(axis=1)
    glass = (darkest > 120) & (darkest > 0.75 * colours.max(axis=1)) & (np.abs(tint) < _MAX_GLASS_TINT)
    # Pure white is usually the fill of unscanned areas, beside which the real glass may be tinted.
    for chosen in (glass & (darkest < 254), glass):
        if chosen.any() and chosen.mean() * flat.mean() > 0.02:
            return np.median(colours[chosen], axis=0), float(np.ptp(np.percentile(tint[chosen], [5, 95])))
    return np.full(3, _NEUTRAL_GLASS), 0.0


def _stain_threshold(surplus: np.ndarray, glass_unevenness: float) -> float:
    """Half of Otsu's threshold, which lies midway to the average tissue and would lose the pale parts.

    Otsu always splits, even an image of only glass or only tissue, so the result is held to what can be a boundary.
    """
    levels = cv2.convertScaleAbs(np.maximum(surplus, 0), alpha=1000)
    otsu, _ = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)
    return float(np.clip(max(otsu / 1000 / 2, 2 * glass_unevenness), *_SURPLUS_RANGE))


def _ink(red: np.ndarray, green: np.ndarray, blue: np.ndarray, stained: np.ndarray, mpp: float) -> np.ndarray:
    """Strokes of a colour that H&E cannot make, followed outwards through colours that are odd for this slide."""
    if mpp < 16:  # single nuclei and red cells can be as dark or as pure as ink; patches of tissue are not
        red, green, blue = (cv2.GaussianBlur(density, (0, 0), 8 / mpp) for density in (red, green, blue))
    surplus, grey, redness = green - (red + blue) / 2, np.minimum(red, blue), blue - red
    sample = np.flatnonzero(stained & (green > 0) & (grey < 1) & (redness < 0.6))
    sample = sample[:: max(1, len(sample) // 50_000)]
    usual_red, usual_green, usual_blue = (
        float(np.median(density.flat[sample])) if len(sample) else 0.1 for density in (red, green, blue)
    )
    usual_surplus, usual_grey = usual_green - (usual_red + usual_blue) / 2, min(usual_red, usual_blue)
    colourless = surplus < _MIN_PURITY * green
    # A film of black darkens tissue without adding stain, which nuclei, blood and folds cannot do.
    dull = (surplus < 0.8 * usual_surplus / usual_green * green) & (blue > 0.7 * green)

    def follow(certain: np.ndarray, doubtful: np.ndarray) -> np.ndarray:
        strokes = _morph(certain, cv2.MORPH_OPEN, 20, mpp)
        if not strokes.any():
            return strokes
        doubtful = doubtful | certain
        # A doubtful area with hardly any certain ink in it is tissue that a stroke touches: only the edge goes.
        edge = _parts_covered(doubtful & _within(strokes, 200, mpp), strokes, 0)
        return _parts_covered(doubtful, strokes, 0.03) | edge

    blue_or_green = (red > 1.25 * green + 0.08) | (red > green) & (green > 0.8) & (blue < 0.33 * green)
    bluer_than_usual = red > max(1, usual_red / usual_green + 0.3) * green
    ink = follow(blue_or_green, (colourless | bluer_than_usual) & (red > 0.1))
    black = (grey > 1.35) & (blue > 0.6 * green) | dull & (grey > usual_grey + 0.5) | colourless & (green > 0.6)
    ink |= follow(black, (grey > usual_grey + 0.3) & (blue > 0.66 * green) | colourless & (green > 0.25))
    # Blood is stained by eosin, which lets more blue through than red ink does.
    scarlet = (blue > 0.86 * green) & (red < 0.4 * green) | (blue > 0.76 * green) & (red < 0.09 * green)
    redder_than_usual = redness > max(0.35, usual_blue - usual_red + 0.25)
    ink |= follow(scarlet & (redness > 1), redder_than_usual & (blue > 0.55 * green))
    return _morph(ink, cv2.MORPH_DILATE, 16, mpp)


def _ink_fringe(tissue: np.ndarray, ink: np.ndarray, green: np.ndarray, mpp: float) -> np.ndarray:
    """The thin edge of a red or black stroke passes for pink, but it hugs the stroke or has no texture."""
    texture = cv2.blur(np.abs(green - cv2.blur(green, (3, 3))), (5, 5))
    fringe = _within(ink, 60, mpp) | (texture < 0.004 + 0.01 * green) & _within(ink, 1000, mpp)
    return _parts_covered(tissue, fringe, 0.8)


def _morph(mask: np.ndarray, operation: int, radius_um: float, mpp: float) -> np.ndarray:
    radius = round(radius_um / mpp)
    if not radius:
        return mask.copy()
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    padded = np.pad(mask, radius, mode="edge").view(np.uint8)  # or closing would join tissue to the image's edge
    return cv2.morphologyEx(padded, operation, disc)[radius:-radius, radius:-radius].astype(bool)


def _within(mask: np.ndarray, distance_um: float, mpp: float) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) <= distance_um / mpp


def _small_parts(mask: np.ndarray, area_mm2: float, mpp: float) -> np.ndarray:
    """Connected parts below an area or below five pixels. Those cut by the image's edge are taken to go on."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    limit = np.full(len(stats), min(area_mm2 * 1e6 / mpp**2, mask.size), float)
    limit[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] /= 5
    small = stats[:, cv2.CC_STAT_AREA] < np.maximum(limit, min(5, mask.size))
    return small[labels] & mask


def _parts_covered(mask: np.ndarray, cover: np.ndarray, share: float) -> np.ndarray:
    """Connected parts of which more than `share` lies under `cover`."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    covered = np.bincount(labels[cover], minlength=count) > share * stats[:, cv2.CC_STAT_AREA]
    return covered[np.asarray(labels)] & mask
