import lifelines
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from hepascope.stats import cox
from hepascope.stats.cox import cox_table

NUMBERS = ["hazard_ratio", "low", "high", "p"]


def reference(cohort, covariates):
    table = covariates.assign(time=cohort.time, event=cohort.event).dropna().astype(float)
    summary = lifelines.CoxPHFitter().fit(table, "time", "event", fit_options={"precision": 1e-12}).summary
    return summary[["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]], len(table), table.event.sum()


def test_table_matches_lifelines_and_drops_missing_values_per_fit(cohort):
    rng = np.random.default_rng(5)
    age = pd.array(rng.integers(40, 80, 150), dtype="Int64")
    age[:20] = pd.NA
    covariates = pd.DataFrame({"risk": cohort.risk, "age": age, "male": rng.random(150) < 0.7}, index=range(150, 0, -1))
    table = cox_table(cohort.time, cohort.event, covariates)

    assert table.kind.tolist() == ["univariable"] * 3 + ["multivariable"] * 3
    assert table.patients.tolist() == [150, 130, 150, 130, 130, 130]
    assert (table.note == "").all()
    for rows in (table[0:1], table[1:2], table[2:3], table[3:]):
        expected, patients, events = reference(cohort, covariates[rows.covariate])
        assert_allclose(rows[NUMBERS], expected, rtol=2e-3)
        assert (rows[["patients", "events"]] == [patients, events]).all(axis=None)


def test_a_very_skewed_covariate_is_estimated(make_cohort):
    cohort = make_cohort(3)
    afp = np.exp(3 * cohort.risk)[:, None]
    expected = CoxPHSurvivalAnalysis(ties="efron").fit(afp, Surv.from_arrays(cohort.event, cohort.time)).coef_
    table = cox_table(cohort.time, cohort.event, pd.DataFrame(afp))
    assert_allclose(np.log(table.hazard_ratio), expected[0], rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (lambda cohort: np.full(150, 0.1), cox.CONSTANT),
        (lambda cohort: 3 - 2 * cohort.risk, cox.COLLINEAR),
        (lambda cohort: ~cohort.event, cox.SEPARATING),
        (lambda cohort: -cohort.time, cox.SEPARATING),
    ],
)
def test_a_covariate_without_an_estimate_gets_a_note_and_spares_the_others(cohort, make, note):
    table = cox_table(cohort.time, cohort.event, pd.DataFrame({"risk": cohort.risk, "odd": make(cohort)}))
    assert table.note[3] == note
    assert table.loc[3, NUMBERS].isna().all()
    assert table.hazard_ratio[2] == pytest.approx(table.hazard_ratio[0])


def test_covariates_that_separate_only_together_get_a_note(make_cohort):
    cohort = make_cohort(0)
    covariates = pd.DataFrame({"a": cohort.risk + cohort.event, "b": cohort.risk})
    table = cox_table(cohort.time, cohort.event, covariates)
    assert table.note.tolist() == ["", "", cox.UNSTABLE, cox.UNSTABLE]


def test_a_covariate_that_nobody_has_gets_a_note(cohort):
    table = cox_table(cohort.time, cohort.event, pd.DataFrame({"risk": cohort.risk, "grade": np.nan}))
    assert table.note.tolist() == ["", cox.NO_EVENTS, cox.NO_EVENTS, cox.NO_EVENTS]


def test_tiny_cohorts_give_a_number_or_a_note_and_never_a_warning():
    rng = np.random.default_rng(0)
    for patients in rng.integers(1, 12, 60):
        covariates = pd.DataFrame(rng.normal(size=(patients, 3)).round(rng.integers(3)))
        table = cox_table(rng.integers(1, 9, patients), rng.random(patients) < 0.5, covariates)
        assert (np.isfinite(table[NUMBERS]).all(axis=1) == (table.note == "")).all()


def test_covariates_of_other_patients_are_refused():
    with pytest.raises(ValueError, match="expected 2 rows"):
        cox_table([1, 2], [1, 0], pd.DataFrame({"age": [60, 70, 80]}))
