"""Predicted against observed, in groups of patients with similar predictions."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from hepascope.models.tasks import SURVIVAL_YEARS
from hepascope.stats.curves import at_risk, kaplan_meier

MOST_GROUPS, PATIENTS_PER_GROUP, FEWEST_AT_RISK = 5, 30, 3
_COLUMNS = ["target", "patients", "predicted", "observed", "low", "high"]


def calibration_table(patients: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """`patients` has predictions and outcomes. `target` is a class, or a time at which patients are event-free."""
    return pd.DataFrame(_by_class(patients, classes) if classes else _by_year(patients), columns=_COLUMNS)


def _by_year(patients: pd.DataFrame) -> Iterator[tuple]:
    for years in SURVIVAL_YEARS:
        column, months = f"survival_{years}y", 12 * years
        for group in _groups(patients.dropna(subset=column), column):
            curve = kaplan_meier(group["time_months"], group["event"])
            # Few may be left because most have died, and the worst group must not vanish for that.
            if at_risk(group["time_months"], [months])[0] >= FEWEST_AT_RISK or _mostly_died(group, months):
                step = np.searchsorted(curve.times, months, side="right")
                observed = (np.r_[1, values][step] for values in (curve.values, curve.low, curve.high))
                yield f"{years} year{'s' * (years > 1)}", len(group), group[column].mean(), *observed


def _mostly_died(group: pd.DataFrame, months: float) -> bool:
    return (group["event"].astype(bool) & (group["time_months"] <= months)).mean() > 0.5


def _by_class(patients: pd.DataFrame, classes: Sequence[str]) -> Iterator[tuple]:
    # With two classes, the second plot would mirror the first.
    for name in classes[len(classes) == 2 :]:
        # Equal widths, since a good classifier leaves few patients between the extremes.
        for _, group in patients.groupby((patients[f"p_{name}"] * MOST_GROUPS).astype(int).clip(upper=MOST_GROUPS - 1)):
            found = binomtest(int((group["label"] == name).sum()), len(group))
            yield name, len(group), group[f"p_{name}"].mean(), found.statistic, *found.proportion_ci(method="wilson")


def _groups(patients: pd.DataFrame, column: str) -> list[pd.DataFrame]:
    ordered, count = patients.sort_values(column), np.clip(len(patients) // PATIENTS_PER_GROUP, 1, MOST_GROUPS)
    return [ordered.iloc[rows] for rows in np.array_split(np.arange(len(ordered)), count) if len(rows)]
