"""Measures of each patient's tissue maps, and how they go with survival and with the model's risk."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from hepascope.models.cases import Case
from hepascope.stats.comparisons import adjusted
from hepascope.stats.cox import cox_table
from hepascope.tissue.classes import EMPTY, FIBROSIS, NECROSIS, TUMOUR
from hepascope.tissue.maps import load_map
from hepascope.tissue.structure import measure_structure

PAPERS_MEASURES = ("n_ratio", "fib_center", "fib_edge")
LEAST_PATIENTS, LEAST_EVENTS = 10, 5


def measure_patients(cases: Mapping[str, Case], margin_um: float) -> pd.DataFrame:
    """By patient: the measures of structure if the classes allow any, or else each class's share of the tissue."""
    rows = {}
    for patient, case in cases.items():
        maps = [load_map(tissue.map_path) for tissue in case.tissue]
        classes, findable = maps[0].classes, maps[0].findable
        if TUMOUR in findable and {NECROSIS, FIBROSIS} & set(findable):
            rows[patient] = asdict(measure_structure(maps, margin_um))
        else:
            areas = np.sum([each.counts * each.cell_um**2 for each in maps], axis=0)
            rows[patient] = {name: areas[classes.index(name)] / areas.sum() for name in findable if name != EMPTY}
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float)


def hazard_ratios(values: pd.DataFrame, outcomes: pd.DataFrame) -> pd.DataFrame | None:
    """As `cox_table`, per SD and with Benjamini and Hochberg's `q`; None with too few patients or events.

    Only the paper's three measures are also fitted together. The fourth all but repeats N-ratio, and shares sum to one.
    """
    if "event" not in outcomes:
        return None
    outcomes = outcomes[["time_months", "event"]].dropna()
    values = values.loc[outcomes.index].dropna(axis="columns", how="all")
    if len(values) < LEAST_PATIENTS or outcomes["event"].sum() < LEAST_EVENTS or values.empty:
        return None
    standard = (values - values.mean()) / values.std().where(lambda spread: spread > 0, 1)

    def fitted(columns: Sequence[str], kind: str) -> pd.DataFrame:
        table = cox_table(outcomes["time_months"], outcomes["event"], standard[list(columns)])
        table = table[table["kind"] == kind]
        too_few = (table["patients"] < LEAST_PATIENTS) | (table["events"] < LEAST_EVENTS)
        table.loc[too_few, ["hazard_ratio", "low", "high", "p"]] = np.nan
        table.loc[too_few, "note"] = "too few patients or events with a value"
        return table.assign(q=adjusted(table["p"], "fdr_bh"))

    together = [name for name in PAPERS_MEASURES if name in values]
    joint = [fitted(together, "multivariable")] if len(together) > 1 else []
    return pd.concat([fitted(list(values), "univariable"), *joint], ignore_index=True)


def risk_correlations(values: pd.DataFrame, risk: pd.Series) -> pd.DataFrame:
    """By measure, for those that vary among enough patients: Spearman's `rho` with the risk, `p` and `q`."""
    rows = {}
    for name, column in values.items():
        pairs = np.column_stack([column, risk[column.index]])[column.notna()]
        if len(pairs) >= LEAST_PATIENTS and np.ptp(pairs, axis=0).all():
            rows[name] = tuple(spearmanr(pairs))
    table = pd.DataFrame(list(rows.values()), list(rows), ["rho", "p"], dtype=float)
    return table.assign(q=adjusted(table["p"], "fdr_bh"))
