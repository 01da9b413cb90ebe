import lifelines
import numpy as np
import pytest
from sksurv import metrics
from sksurv.util import Surv

from hepascope.stats.curves import StepCurve, breslow_hazard, censoring_curve, kaplan_meier
from hepascope.stats.survival import (
    c_index,
    comparable_pairs,
    horizon,
    integrated_brier,
    ipcw_mae,
    time_dependent_auc,
    within_follow_up,
)

UNCENSORED = censoring_curve([1], [True])


def records(cohort):
    return Surv.from_arrays(cohort.event, cohort.time)


def test_c_index_matches_both_references(cohort):
    expected, concordant, discordant, tied, _ = metrics.concordance_index_censored(
        cohort.event, cohort.time, cohort.risk
    )
    found = c_index(cohort.time, cohort.event, cohort.risk)
    assert found == pytest.approx(expected)
    assert found == pytest.approx(lifelines.utils.concordance_index(cohort.time, -cohort.risk, cohort.event))
    assert comparable_pairs(cohort.time, cohort.event) == concordant + discordant + tied


def test_integrated_brier_matches_scikit_survival(make_cohort):
    train, test = make_cohort(1, patients=2000), make_cohort(2, patients=60)
    grid = np.linspace(test.time.min(), within_follow_up(horizon(train.time), test.time), 100)
    survival = np.exp(-np.outer(np.exp(test.risk), breslow_hazard(train.time, train.event, train.risk)(grid)))
    found = integrated_brier(test.time, test.event, survival, grid, censoring_curve(train.time, train.event))
    assert found == pytest.approx(metrics.integrated_brier_score(records(train), records(test), survival, grid))


def test_weighted_deaths_add_up_to_the_kaplan_meier_curve_even_with_ties(cohort):
    # Predicting that all survive costs exactly the share who died, but only if deaths are weighted by G(T-).
    grid = np.linspace(0, horizon(cohort.time), 100)
    died = 1 - lifelines.KaplanMeierFitter().fit(cohort.time, cohort.event).predict(grid).to_numpy()
    censoring = censoring_curve(cohort.time, cohort.event)
    found = integrated_brier(cohort.time, cohort.event, np.ones((150, 100)), grid, censoring)
    assert found == pytest.approx(np.trapezoid(died, grid) / grid[-1])


def test_time_dependent_auc_matches_scikit_survival(make_cohort):
    train, test = make_cohort(1, patients=2000), make_cohort(2, patients=60)
    risk, times = test.risk.round(1), [6, 12, 36]
    expected, _ = metrics.cumulative_dynamic_auc(records(train), records(test), risk, times)
    censoring = censoring_curve(train.time, train.event)
    assert [time_dependent_auc(test.time, test.event, risk, at, censoring) for at in times] == pytest.approx(expected)


def test_error_of_predicting_no_time_at_all_is_the_restricted_mean_of_lifelines(cohort):
    tau = horizon(cohort.time)
    curve = lifelines.KaplanMeierFitter().fit(cohort.time, cohort.event).survival_function_.iloc[:, 0]
    restricted_mean = curve.to_numpy() @ np.diff(np.minimum([*curve.index, tau], tau))
    censoring = censoring_curve(cohort.time, cohort.event)
    assert ipcw_mae(cohort.time, cohort.event, np.zeros((150, 2)), [0, tau], censoring) == pytest.approx(
        restricted_mean
    )


def test_ipcw_mae_of_a_worked_example():
    # All are predicted to live 5 of 10 months. The weights are 1, 0 (censored), 2, and 20 (G floored at 0.05).
    censoring = StepCurve(np.array([3.0, 8.0]), np.array([0.5, 0.01]), 1.0)
    found = ipcw_mae([3, 4, 6, 30], [1, 0, 1, 0], [[1, 0]] * 4, [0, 10], censoring)
    assert found == pytest.approx((1 * 2 + 2 * 1 + 20 * 5) / 23)


def test_horizon_leaves_a_test_patient_alive_after_it():
    train = np.arange(101.0)
    assert within_follow_up(horizon(train), [5, 200]) == 80
    tau = within_follow_up(horizon(train), [5, 20])
    assert tau == pytest.approx(20)
    assert time_dependent_auc([5, 20], [1, 1], [1, 0], tau, UNCENSORED) == 1


def test_scores_stay_finite_past_the_end_of_training_follow_up():
    censoring = censoring_curve([1, 2], [1, 0])
    assert censoring(2) == 0
    grid = np.linspace(0, 8, 9)
    survival = np.tile(kaplan_meier([1, 2], [1, 0])(grid), (2, 1))
    assert np.isfinite(integrated_brier([5, 9], [1, 0], survival, grid, censoring))
    assert time_dependent_auc([5, 9], [1, 0], [1, 0], 6, censoring) == 1


def test_undefined_scores_are_nan():
    assert np.isnan(c_index([1, 2, 3], [0, 0, 1], [1, 2, 3]))
    assert np.isnan(c_index([], [], []))
    assert np.isnan(time_dependent_auc([1, 2], [0, 1], [1, 2], 1.5, UNCENSORED))
    assert np.isnan(time_dependent_auc([1, 2], [1, 1], [1, 2], 2, UNCENSORED))
    assert np.isnan(ipcw_mae([1, 2], [0, 0], np.ones((2, 2)), [0, 5], UNCENSORED))


@pytest.mark.parametrize(
    ("time", "event", "risk", "message"),
    [
        ([1, 2], [1, 0], [[1], [2]], r"risk has shape \(2, 1\), expected \(2,\)"),
        ([1, 2], [1], [1, 2], r"event has shape \(1,\)"),
        ([1, 2], [1, 2], [1, 2], "event must hold only true and false"),
        ([1, 2], [1, 0], [1, np.nan], "risk holds NaN"),
        ([-1, 2], [1, 0], [1, 2], "time holds negative"),
    ],
)
def test_malformed_arrays_are_refused(time, event, risk, message):
    with pytest.raises(ValueError, match=message):
        c_index(time, event, risk)


@pytest.mark.parametrize(
    ("grid", "message"), [([1, 5], "start at 0"), ([5, 0], "rising order"), ([0, 1, 2], "survival has shape")]
)
def test_a_wrong_grid_is_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        ipcw_mae([1, 2], [1, 0], np.ones((2, 2)), grid, UNCENSORED)
