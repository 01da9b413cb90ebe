"""Scores of survival predictions. A higher risk means an earlier event; an undefined score is NaN."""

import numpy as np
from numpy.typing import ArrayLike

from hepascope.stats.arrays import Flags, Floats, finite, outcomes, ratio
from hepascope.stats.curves import StepCurve

CENSORING_FLOOR = 0.05  # so that no patient counts for more than twenty
HORIZON_QUANTILE = 0.8


def c_index(time: ArrayLike, event: ArrayLike, risk: ArrayLike, within: ArrayLike | None = None) -> float:
    """Harrell's C: the share of comparable pairs in which the earlier death has the higher risk. Ties count half.

    With a group for each patient in `within`, only pairs of one group count.
    """
    time, event = outcomes(time, event)
    risk = finite("risk", risk, len(time))
    groups = np.zeros_like(risk) if within is None else finite("within", within, len(time))
    pairs = _comparable(time, event) & (groups[event, None] == groups)
    higher = np.count_nonzero(pairs & (risk[event, None] > risk))
    tied = np.count_nonzero(pairs & (risk[event, None] == risk))
    return ratio(higher + tied / 2, np.count_nonzero(pairs))


def comparable_pairs(time: ArrayLike, event: ArrayLike) -> int:
    """The number of pairs that the C-index rests on."""
    return int(np.count_nonzero(_comparable(*outcomes(time, event))))


def horizon(train_time: ArrayLike) -> float:
    """How far forecasts are judged: to the 80th percentile of training follow-up."""
    return float(np.quantile(finite("train_time", train_time, None), HORIZON_QUANTILE))


def within_follow_up(limit: float, test_time: ArrayLike) -> float:
    """`limit`, capped so that at least one test patient is followed past it."""
    return float(min(limit, np.nextafter(finite("test_time", test_time, None).max(), 0)))


def integrated_brier(
    time: ArrayLike, event: ArrayLike, survival: ArrayLike, grid: ArrayLike, censoring: StepCurve
) -> float:
    """The censoring-weighted Brier score of `survival` (N, len(grid)), averaged over the span of `grid`."""
    time, event = outcomes(time, event)
    survival, grid = _predicted(survival, grid, len(time))
    alive = time[:, None] > grid
    died = event[:, None] & ~alive
    errors = died * survival**2 * _weight(censoring.before(time))[:, None]
    errors += alive * (1 - survival) ** 2 * _weight(censoring(grid))
    return ratio(np.trapezoid(errors.sum(axis=0), grid), len(time) * (grid[-1] - grid[0]))


def ipcw_mae(time: ArrayLike, event: ArrayLike, survival: ArrayLike, grid: ArrayLike, censoring: StepCurve) -> float:
    """The censoring-weighted mean absolute error of the time lived up to `grid[-1]`, in the unit of `time`.

    The prediction is the area under `survival` (N, len(grid)), so `grid` must start at 0.
    """
    time, event = outcomes(time, event)
    survival, grid = _predicted(survival, grid, len(time))
    if grid[0] != 0:
        raise ValueError(f"grid must start at 0, not at {grid[0]}")
    lived = np.minimum(time, grid[-1])
    known = event | (time >= grid[-1])
    weights = known * _weight(censoring.before(lived))
    return ratio(weights @ np.abs(np.trapezoid(survival, grid) - lived), weights.sum())


def time_dependent_auc(time: ArrayLike, event: ArrayLike, risk: ArrayLike, at: float, censoring: StepCurve) -> float:
    """The chance that a patient who died by `at` has a higher risk than one alive after it (cumulative/dynamic)."""
    time, event = outcomes(time, event)
    risk = finite("risk", risk, len(time))
    cases, controls = event & (time <= at), np.sort(risk[time > at])
    outranked = (np.searchsorted(controls, risk[cases], "left") + np.searchsorted(controls, risk[cases], "right")) / 2
    weights = _weight(censoring.before(time[cases]))  # controls share one weight, which cancels
    return ratio(weights @ outranked, weights.sum() * len(controls))


def _comparable(time: Floats, event: Flags) -> Flags:
    """(deaths, N): who is known to have outlived each death. One censored on the day of the death has."""
    return np.where(event, time[event, None] < time, time[event, None] <= time)


def _weight(uncensored: Floats) -> Floats:
    return 1 / np.maximum(uncensored, CENSORING_FLOOR)


def _predicted(survival: ArrayLike, grid: ArrayLike, patients: int) -> tuple[Floats, Floats]:
    grid = finite("grid", grid, None)
    if len(grid) < 2 or (np.diff(grid) < 0).any():
        raise ValueError("grid must hold at least two times, in rising order")
    return finite("survival", survival, patients, len(grid)), grid
