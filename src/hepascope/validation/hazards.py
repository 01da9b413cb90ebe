"""Hazard ratios of a held-out risk: alone, and beside the sites or the covariates."""

import numpy as np
import pandas as pd

from hepascope.stats.cox import cox_table
from hepascope.stats.proportional import proportional_hazards_p

EVENTS_PER_COVARIATE = 10
PER_SD, BY_GROUP = "Risk, per SD", "High against low risk"
_SKEWED = 2


def hazard_ratios(patients: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    """`patients` has `risk` and the outcomes. A row for each form of the risk and each adjustment."""
    adjustments = {"": patients[[]], "sites": _site_terms(patients), "covariates": covariate_terms(covariates)}
    tables = [
        _with_terms(patients, form, terms)[:1].assign(adjusted_for=name, terms=", ".join(terms))
        for form in (PER_SD, BY_GROUP)
        for name, terms in adjustments.items()
        if terms.shape[1] or not name
    ]
    return pd.concat(tables, ignore_index=True).drop(columns="kind")


def covariate_table(patients: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    """The risk and every covariate, each alone and all together."""
    terms = pd.concat([_risk(patients, PER_SD), covariate_terms(covariates)], axis=1)
    return cox_table(patients["time_months"], patients["event"], terms)


def covariate_terms(covariates: pd.DataFrame) -> pd.DataFrame:
    """Numbers per unit or SD, and each level against the commonest. NaN where the value is not known.

    A covariate that is known for nobody gets no term, which would leave no patient to adjust for the others.
    """
    terms: dict[str, pd.Series] = {}
    for name, values in covariates.dropna(axis="columns", how="all").items():
        if not pd.api.types.is_numeric_dtype(values):
            reference, *others = values.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
            terms |= {
                f"{name}: {level} against {reference}": (values == level).where(values.notna()) for level in others
            }
        elif values.nunique() <= 5:
            terms[f"{name}, per step"] = values
        elif values.min() >= 0 and values.skew() > _SKEWED:
            terms[f"{name}, per doubling"] = np.log2(values.clip(lower=values[values > 0].min()))
        else:
            terms[f"{name}, per SD"] = values / values.std()
    return pd.DataFrame(terms, index=covariates.index).astype(float)


def constant_hazard_p(patients: pd.DataFrame) -> float:
    ratio = _with_terms(patients, PER_SD, patients[[]])["hazard_ratio"].iloc[0]
    return proportional_hazards_p(patients["time_months"], patients["event"], _risk(patients, PER_SD), np.log(ratio))


def _risk(patients: pd.DataFrame, form: str) -> pd.Series:
    risk = patients["risk"]
    spread = risk.std() if risk.nunique() > 1 else 1
    return (risk / spread if form == PER_SD else risk > 0).astype(float).rename(form)


def _with_terms(patients: pd.DataFrame, form: str, terms: pd.DataFrame) -> pd.DataFrame:
    table = cox_table(patients["time_months"], patients["event"], pd.concat([_risk(patients, form), terms], axis=1))
    return table[table["kind"] == "multivariable"]


def _site_terms(patients: pd.DataFrame) -> pd.DataFrame:
    """The largest sites, as many as leave enough events for each term."""
    sizes = patients["site"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    room = max(0, int(patients["event"].sum()) // EVENTS_PER_COVARIATE - 1)
    largest = sizes[sizes >= EVENTS_PER_COVARIATE].index[: min(room, len(sizes) - 1)]
    return pd.DataFrame({f"site {site}": patients["site"] == site for site in largest}, patients.index, dtype=float)
