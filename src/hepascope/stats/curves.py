"""Curves over follow-up time: Kaplan-Meier, censoring, the baseline hazard, and the log-rank test between curves."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, ndtri

from hepascope.stats.arrays import Flags, Floats, Ints, finite, outcomes


@dataclass(frozen=True, eq=False)
class StepCurve:
    """A right-continuous step function: `start` before `times[0]`, and `values[i]` from `times[i]` on."""

    times: Floats
    values: Floats
    start: float

    def __call__(self, t: ArrayLike) -> Floats:
        return np.append(self.start, self.values)[np.searchsorted(self.times, np.asarray(t), side="right")]

    def before(self, t: ArrayLike) -> Floats:
        """The value just before `t`, without a step that falls on `t` itself."""
        return np.append(self.start, self.values)[np.searchsorted(self.times, np.asarray(t), side="left")]


@dataclass(frozen=True, eq=False)
class SurvivalCurve(StepCurve):
    """A Kaplan-Meier curve with its pointwise 95% limits, one for each of `times`."""

    low: Floats
    high: Floats


@dataclass(frozen=True)
class LogRank:
    chi2: float
    p: float


def at_risk(time: ArrayLike, grid: ArrayLike) -> Ints:
    """How many patients are still followed at each time of `grid`, counting those who leave at that very time."""
    time = np.sort(finite("time", time, None))
    return len(time) - np.searchsorted(time, finite("grid", grid, None), side="left")


def kaplan_meier(time: ArrayLike, event: ArrayLike) -> SurvivalCurve:
    """Survival at every distinct time, censored ones included, with Greenwood's limits on the log-log scale."""
    time, event = outcomes(time, event)
    times = np.unique(time)
    followed, deaths = at_risk(time, times), _leaving(time, event, times)
    survival = np.cumprod(1 - deaths / followed, dtype=np.float64)

    inside = (survival > 0) & (survival < 1)  # at 0 and 1 the limits close on the curve
    variance = np.cumsum(deaths / (followed * np.maximum(followed - deaths, 1)))
    power = np.ones_like(survival)
    power[inside] = np.exp(ndtri(0.975) * np.sqrt(variance[inside]) / -np.log(survival[inside]))
    return SurvivalCurve(times, survival, 1.0, low=survival**power, high=survival ** (1 / power))


def censoring_curve(time: ArrayLike, event: ArrayLike) -> StepCurve:
    """G(t), the chance of being uncensored after t. A death precedes a censoring at the same time."""
    time, event = outcomes(time, event)
    times = np.unique(time[~event])
    exposed = at_risk(time, times) - _leaving(time, event, times)
    return StepCurve(times, np.cumprod(1 - _leaving(time, ~event, times) / exposed), 1.0)


def median_follow_up(time: ArrayLike, event: ArrayLike) -> float:
    """The median of the reverse Kaplan-Meier curve; NaN if that curve stays above one half."""
    time, event = outcomes(time, event)
    curve = kaplan_meier(time, ~event)
    reached = curve.times[curve.values <= 0.5 + 1e-12]  # a product that is one half may round to just above it
    return float(reached[0]) if len(reached) else np.nan


def breslow_hazard(time: ArrayLike, event: ArrayLike, risk: ArrayLike) -> StepCurve:
    """The cumulative baseline hazard H of log hazard ratios `risk`: a patient's survival is exp(-H(t) exp(risk))."""
    time, event = outcomes(time, event)
    risk = finite("risk", risk, len(time))
    times, deaths = np.unique(time[event], return_counts=True)
    log_risk_sets = np.logaddexp.accumulate(risk[np.argsort(-time)])[at_risk(time, times) - 1]
    return StepCurve(times, np.cumsum(np.exp(-log_risk_sets) * deaths, dtype=np.float64), 0.0)


def log_rank(time: ArrayLike, event: ArrayLike, group: ArrayLike) -> LogRank:
    """Do two or more groups, named by any labels, share one curve? NaN if no death sets two groups apart."""
    time, event = outcomes(time, event)
    names, group = np.unique(np.asarray(group), return_inverse=True)
    group = finite("group", group, len(time))
    if len(names) < 2:
        return LogRank(np.nan, np.nan)

    times, deaths = np.unique(time[event], return_counts=True)
    members = group == np.arange(len(names))[:, None]
    followed = at_risk(time, times)
    shares = np.stack([at_risk(time[member], times) for member in members]) / followed
    excess = (members & event).sum(axis=1) - shares @ deaths
    spread = deaths * (followed - deaths) / np.maximum(followed - 1, 1)  # hypergeometric, so ties are exact
    covariance = np.diag(shares @ spread) - (shares * spread) @ shares.T

    variances, axes = np.linalg.eigh(covariance)
    informative = variances > 1e-9
    if not informative.any():
        return LogRank(np.nan, np.nan)
    chi2 = float(((excess @ axes[:, informative]) ** 2 / variances[informative]).sum())
    return LogRank(chi2, float(chdtrc(informative.sum(), chi2)))


def _leaving(time: Floats, chosen: Flags, times: Floats) -> Ints:
    """How many of the chosen patients leave at exactly each of `times`."""
    ordered = np.sort(time[chosen])
    return np.searchsorted(ordered, times, side="right") - np.searchsorted(ordered, times, side="left")
