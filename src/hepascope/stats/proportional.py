"""Whether a score's hazard ratio stays the same over time."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import chi2, rankdata

from hepascope.stats.arrays import finite, outcomes


def proportional_hazards_p(time: ArrayLike, event: ArrayLike, score: ArrayLike, log_hazard_ratio: float) -> float:
    """Grambsch and Therneau's test for a trend in Schoenfeld's residuals over the rank of time. NaN if undefined."""
    time, event = outcomes(time, event)
    score = finite("score", score, len(time))
    if event.sum() < 3 or not np.isfinite(log_hazard_ratio) or not np.ptp(time[event]):
        return np.nan
    hazards = (time[event, None] <= time) * np.exp(log_hazard_ratio * (score - score.mean()))
    shares = hazards / hazards.sum(axis=1, keepdims=True)
    expected = shares @ score
    information = (shares @ score**2 - expected**2).mean()
    ranks = rankdata(time[event]) - (event.sum() + 1) / 2
    return float(chi2.sf((ranks @ (score[event] - expected)) ** 2 / (information * ranks @ ranks), 1))
