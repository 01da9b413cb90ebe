"""Tests between models scored on the same folds, and corrections for making many tests."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from hepascope.stats.arrays import Floats
from hepascope.stats.intervals import Estimate

SIGNIFICANCE = 0.05
_ROUNDING = 1e-12  # scores that differ by less are equal


def plain_interval(values: ArrayLike) -> Estimate:
    """The papers' t-interval, which treats folds as independent and so is too narrow."""
    scored = pd.Series(np.asarray(values, np.float64)).dropna()
    margin = stdtrit(len(scored) - 1, 0.975) * scored.sem()
    return Estimate(scored.mean(), scored.mean() - margin, scored.mean() + margin, tuple(scored))


def paired_tests(gaps: Mapping[str, Estimate], repeats: int) -> pd.DataFrame:
    """A row for each result of `paired_difference`: against, difference, low, high, p_plain, p_corrected, p_holm.

    The corrected test is the one that the interval implies (Nadeau and Bengio, 2003), and Holm's method adjusts it.
    """
    rows = []
    for name, gap in gaps.items():
        plain = plain_interval(gap.folds)
        scored = len(plain.folds)
        p_values = _p_value(plain, scored - 1), _p_value(gap, math.ceil(scored / repeats) - 1)
        rows.append((name, gap.mean, gap.low, gap.high, *p_values))
    table = pd.DataFrame(rows, columns=["against", "difference", "low", "high", "p_plain", "p_corrected"])
    return table.assign(p_holm=adjusted(table["p_corrected"], "holm"))


def repeated_anova(scores: pd.DataFrame) -> pd.DataFrame:
    """A row per fold, and a column per model; the columns' named levels are the factors.

    Returns effect, f, freedom, error_freedom and p, from the folds that scored every model. It has no rows if
    fewer than two did, or if the models differ by the same amount in every fold, which leaves no error to test against.
    """
    from statsmodels.stats.anova import AnovaRM

    scores = scores.dropna().reset_index(drop=True).rename_axis("fold")
    columns = ["effect", "f", "freedom", "error_freedom", "p"]
    if min(scores.shape) < 2 or np.ptp(np.diff(scores.to_numpy(), axis=1), axis=0).max() < _ROUNDING:
        return pd.DataFrame(columns=columns)
    long = scores.melt(ignore_index=False, value_name="score").reset_index()
    factors = [factor for factor in scores.columns.names if long[factor].nunique() > 1]
    table = AnovaRM(long, "score", "fold", factors).fit().anova_table
    return table.reset_index().set_axis(columns, axis="columns")


def adjusted(p_values: ArrayLike, method: Literal["holm", "fdr_bh"]) -> Floats:
    """By Holm's or by Benjamini and Hochberg's method. A test that could not be made stays NaN, and does not count."""
    from statsmodels.stats.multitest import multipletests

    result = np.array(p_values, np.float64)
    if (made := ~np.isnan(result)).any():
        result[made] = multipletests(result[made], method=method)[1]
    return result


def _p_value(gap: Estimate, freedom: int) -> float:
    """Two-sided, from a 95% t-interval. Equal scores give 1, and a gap that never varies cannot be tested."""
    margin = gap.high - gap.mean
    if margin < _ROUNDING:
        return 1.0 if abs(gap.mean) < _ROUNDING else math.nan
    return float(2 * stdtr(freedom, -abs(gap.mean) / margin * stdtrit(freedom, 0.975)))
