"""The compact Micro-Net's first layers: fixed filters on a tile's two stains, pooled over the tile.

A cohort of 200 outcomes cannot teach a network what a nucleus looks like, and filters that never change run once, when
a pool is stored. Stored pools and models depend on every number here.
"""

import cv2
import numpy as np

from hepascope.slides.stain import TARGET

_DENSITY = -np.log(np.maximum(np.arange(256), 1) / 255).astype(np.float32)
_UNMIXING = np.linalg.pinv(TARGET.colours).T.astype(np.float32)
_OCTAVES = 4
_NUCLEUS_DENSITIES = (0.6, 1.1)  # of haematoxylin: every nucleus, and the dark ones
_TINY = 1e-3


def responses(tile: np.ndarray) -> np.ndarray:
    """(filters,) for one normalised uint8 RGB tile. No filter prefers a direction."""
    halved = cv2.resize(tile, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    haematoxylin, eosin = cv2.split(cv2.transform(cv2.LUT(halved, _DENSITY), _UNMIXING))
    found = [*_amounts(haematoxylin, 2.4, 6), *_amounts(eosin, 1.2, 4), *_nuclei(haematoxylin, eosin)]
    for _ in range(_OCTAVES):
        smooth = [cv2.GaussianBlur(stain, (5, 5), 0) for stain in (haematoxylin, eosin)]
        found += _texture(haematoxylin - smooth[0], eosin - smooth[1])
        found.append(_alignment(eosin))
        haematoxylin, eosin = (cv2.resize(stain, None, fx=0.5, fy=0.5) for stain in smooth)
    return np.array(found, np.float32)


def _amounts(stain: np.ndarray, most: float, steps: int) -> list[float]:
    """The mean and spread of a stain, and how much of the tile has each density."""
    mean, spread = cv2.meanStdDev(stain)
    counts = cv2.calcHist([stain.clip(0, most - _TINY)], [0], None, [steps], [0, most])
    return [mean.item(), spread.item(), *np.sqrt(counts.ravel() / stain.size)]


def _nuclei(haematoxylin: np.ndarray, eosin: np.ndarray) -> list[float]:
    """For what is dark enough to be a nucleus: its area, its stain, its chromatin, and how thick its pieces are."""
    smooth = cv2.GaussianBlur(haematoxylin, (3, 3), 0)
    grain = cv2.absdiff(haematoxylin, smooth)
    found = []
    for density in _NUCLEUS_DENSITIES:
        mask = (smooth > density).view(np.uint8)
        depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
        area = cv2.countNonZero(mask)
        mean, spread = cv2.meanStdDev(haematoxylin, mask=mask)
        found += [
            np.sqrt(area / mask.size),
            mean.item(),
            spread.item(),
            *(cv2.mean(x, mask)[0] for x in (grain, eosin)),
        ]
        found += [np.sqrt(np.count_nonzero(depth > radius) / (area + 1)) for radius in (1.5, 2.5, 3.5, 4.5)]
    return found


def _texture(haematoxylin: np.ndarray, eosin: np.ndarray) -> list[float]:
    """From one octave's detail: each stain's contrast, whether it comes as dots or holes, and how the two agree."""
    found, contrasts = [], []
    for detail in (haematoxylin, eosin):
        contrast = np.sqrt(_mean_product(detail, detail)) + _TINY
        contrasts.append(contrast)
        found += [np.sqrt(contrast), _mean_product(detail, np.abs(detail)) / contrast**2]
    return [*found, _mean_product(haematoxylin, eosin) / (contrasts[0] * contrasts[1])]


def _alignment(stain: np.ndarray) -> float:
    """From 0 where edges run every way to 1 where they are parallel, as in collagen."""
    across, down = cv2.Sobel(stain, -1, 1, 0), cv2.Sobel(stain, -1, 0, 1)
    xx, yy, xy = _mean_product(across, across), _mean_product(down, down), _mean_product(across, down)
    return np.hypot(xx - yy, 2 * xy) / (xx + yy + _TINY)


def _mean_product(first: np.ndarray, second: np.ndarray) -> float:
    return cv2.mean(first * second)[0]
