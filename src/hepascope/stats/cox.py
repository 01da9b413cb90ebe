"""Hazard ratios of covariates, each alone and all together."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from hepascope.stats.arrays import Flags, Floats, finite, outcomes
from hepascope.stats.curves import at_risk

NO_EVENTS = "no events among the patients with values"
CONSTANT = "has one value only"
COLLINEAR = "follows from the covariates before it"
SEPARATING = "separates the events completely, so its ratio has no finite estimate"
UNSTABLE = "too few events to tell these covariates apart"

_LARGEST_ERROR = 50.0  # of a log hazard ratio per SD: beyond it the likelihood is flat, and the optimum arbitrary
_LARGEST_STEP = 5.0  # likewise per SD: a longer trial step can overflow the likelihood


def cox_table(time: ArrayLike, event: ArrayLike, covariates: pd.DataFrame) -> pd.DataFrame:
    """Cox models (Efron ties) of numeric covariates: a "univariable" row for each, then a "multivariable" row for each.

    Columns: covariate, kind, hazard_ratio (per unit), low, high, p (Wald), patients, events, note. Each fit uses the
    patients who have all its covariates. A covariate that cannot be estimated is left out of the fit; its numbers are
    NaN and `note`, otherwise empty, says why.
    """
    time, event = outcomes(time, event)
    if len(covariates) != len(time) or not covariates.shape[1]:
        raise ValueError(f"covariates has shape {covariates.shape}, expected {len(time)} rows and at least one column")
    fits = [_table(time, event, covariates.iloc[:, [column]], "univariable") for column in range(covariates.shape[1])]
    return pd.concat([*fits, _table(time, event, covariates, "multivariable")], ignore_index=True)


def _table(time: Floats, event: Flags, covariates: pd.DataFrame, kind: str) -> pd.DataFrame:
    complete = covariates.notna().all(axis=1).to_numpy()
    values = finite("covariates", covariates[complete].to_numpy(dtype=np.float64), None, None)
    time, event = time[complete], event[complete]

    notes = _obstacles(time, event, values)
    usable = notes == ""
    log_ratio, error = np.full((2, len(notes)), np.nan)
    if usable.any():
        log_ratio[usable], error[usable] = _fit(time, event, values[:, usable])
        notes[usable & np.isnan(error)] = UNSTABLE

    margin = ndtri(0.975) * error
    with np.errstate(over="ignore"):  # a covariate in tiny units has a huge ratio per unit
        hazard_ratio, low, high = np.exp([log_ratio, log_ratio - margin, log_ratio + margin])
    return pd.DataFrame(
        {
            "covariate": covariates.columns,
            "kind": kind,
            "hazard_ratio": hazard_ratio,
            "low": low,
            "high": high,
            "p": 2 * ndtr(-np.abs(log_ratio / error)),
            "patients": len(time),
            "events": event.sum(),
            "note": notes,
        }
    )


def _obstacles(time: Floats, event: Flags, values: Floats) -> np.ndarray:
    """For each column of `values` (N, K), why it cannot be estimated, or an empty text."""
    notes = np.full(values.shape[1], "" if event.any() else NO_EVENTS, dtype=object)
    if not event.any():
        return notes

    # Latest first, every risk set is a run of rows from the top. Patients in no risk set carry no information.
    last_at_risk = at_risk(time, time[event]) - 1
    ordered = values[np.argsort(-time)[: last_at_risk.max() + 1]]
    always_highest = (values[event] == np.maximum.accumulate(ordered)[last_at_risk]).all(axis=0)
    always_lowest = (values[event] == np.minimum.accumulate(ordered)[last_at_risk]).all(axis=0)
    notes[always_highest | always_lowest] = SEPARATING
    notes[always_highest & always_lowest] = CONSTANT

    kept: list[int] = []
    for column in np.flatnonzero(notes == "").tolist():
        correlation = np.corrcoef(ordered[:, [*kept, column]], rowvar=False)
        if np.linalg.eigvalsh(np.atleast_2d(correlation))[0] < 1e-10:
            notes[column] = COLLINEAR
        else:
            kept.append(column)
    return notes


def _fit(time: Floats, event: Flags, values: Floats) -> tuple[Floats, Floats]:
    """Log hazard ratios and their standard errors, all NaN if the likelihood has no clear maximum."""
    from scipy.optimize import minimize
    from statsmodels.duration.hazard_regression import PHReg

    scale = values.std(axis=0)
    model = PHReg(time, (values - values.mean(axis=0)) / scale, status=event, ties="efron")
    undefined = np.full_like(scale, np.nan)
    try:
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            # PHReg.fit takes whole Newton steps, which diverge on a skewed covariate such as AFP.
            best = minimize(
                lambda beta: -model.loglike(beta),
                np.zeros_like(scale),
                jac=lambda beta: -model.score(beta),
                hess=lambda beta: -model.hessian(beta),
                method="trust-exact",
                options={"gtol": 1e-7, "max_trust_radius": _LARGEST_STEP, "maxiter": 100},
            )
            error = np.sqrt(np.linalg.inv(best.hess).diagonal())
    except FloatingPointError, np.linalg.LinAlgError:
        return undefined, undefined
    if error.max() > _LARGEST_ERROR or np.abs(best.jac).max() > 1e-3:
        return undefined, undefined
    return best.x / scale, error / scale
