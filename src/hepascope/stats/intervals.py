"""95% intervals: over cross-validation folds for a development cohort, over patients for an external one."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from hepascope.stats.arrays import Ints

CHANCE = 0.5  # of a C-index or an AUC


@dataclass(frozen=True)
class Estimate:
    """A score with its 95% limits, and its value in each fold (none for a bootstrap). What is undefined is NaN."""

    mean: float
    low: float
    high: float
    folds: tuple[float, ...] = ()


def fold_interval(
    values: ArrayLike,
    folds: int,
    repeats: int,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    weights: ArrayLike | None = None,
) -> Estimate:
    """mean ± t(k-1) · SD · √(1/(k·r) + 1/(k-1)) over k folds and r repeats, clipped to `bounds`.

    The last term is the size of a test fold relative to its training set, and pays for the overlap between
    training sets. So a NaN fold lowers the count k·r and the degrees of freedom, but leaves that term alone.
    With `weights`, mean and SD are weighted, and k·r becomes the number of equal folds that they are worth (Kish).
    """
    values = np.asarray(values, dtype=np.float64)
    if values.ndim != 1 or len(values) > folds * repeats:
        raise ValueError(f"values has shape {values.shape}, expected ({folds * repeats},): one per fold and repeat")
    weights = np.ones_like(values) if weights is None else np.asarray(weights, dtype=np.float64)
    counts = ~np.isnan(values) & (weights > 0)
    scored, shares = values[counts], weights[counts] / weights[counts].sum()
    mean = float(np.average(scored, weights=weights[counts])) if len(scored) else math.nan
    freedom = math.ceil(len(scored) / repeats) - 1
    margin = math.nan
    if freedom >= 1:
        variance = shares @ (scored - mean) ** 2 * len(scored) / (len(scored) - 1)
        margin = stdtrit(freedom, 0.975) * math.sqrt(variance * (shares @ shares + 1 / (folds - 1)))
    low, high = np.clip([mean - margin, mean + margin], *bounds).tolist()
    return Estimate(mean, low, high, tuple(values.tolist()))


def paired_difference(
    a: ArrayLike, b: ArrayLike, folds: int, repeats: int, weights: ArrayLike | None = None
) -> Estimate:
    """The interval of a - b, for two models scored on the same folds in the same order."""
    if np.shape(a) != np.shape(b):
        raise ValueError(f"a has shape {np.shape(a)} and b has shape {np.shape(b)}, expected the same folds")
    return fold_interval(np.subtract(a, b), folds, repeats, weights=weights)


def resamples(patients: int, seed: int, draws: int = 500) -> Ints:
    """(draws, patients) row numbers. Models scored on the same ones can be compared draw by draw."""
    return np.random.default_rng(seed).integers(patients, size=(draws, patients))


def bootstrap_interval(value: float, resampled: ArrayLike) -> Estimate:
    """A statistic with percentile limits from its values in resamples. If most of those are NaN, so are the limits."""
    resampled = np.asarray(resampled, dtype=np.float64)
    defined = resampled[~np.isnan(resampled)]
    enough = len(defined) > len(resampled) / 2
    low, high = np.quantile(defined, [0.025, 0.975]).tolist() if enough else (math.nan, math.nan)
    return Estimate(float(value), low, high)
