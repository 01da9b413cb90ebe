import numpy as np
import pytest
from scipy import stats

from hepascope.stats.intervals import bootstrap_interval, fold_interval, paired_difference, resamples

SCORES = np.random.default_rng(0).normal(0.7, 0.05, 15)


def limits(estimate):
    return estimate.low, estimate.high


@pytest.mark.parametrize("repeats", [1, 3])
def test_fold_interval_is_the_corrected_t_interval(repeats):
    values = SCORES[: 5 * repeats]
    found = fold_interval(values, 5, repeats)
    error = stats.tstd(values) * np.sqrt(1 / (5 * repeats) + 1 / 4)
    assert limits(found) == pytest.approx(stats.t.interval(0.95, 4, values.mean(), error))
    assert (found.mean, found.folds) == (values.mean(), tuple(values))


def test_an_undefined_fold_lowers_the_counts_and_keeps_its_place():
    found = fold_interval([0.6, np.nan, 0.7, 0.8, np.nan], 5, 1)
    assert limits(found) == pytest.approx(stats.t.interval(0.95, 2, 0.7, 0.1 * np.sqrt(1 / 3 + 1 / 4)))
    assert np.isnan(found.folds).tolist() == [False, True, False, False, True]


def test_fewer_than_two_folds_give_no_limits():
    single = fold_interval([0.6, np.nan, np.nan], 3, 1, bounds=(0, 1))
    assert single.mean == 0.6
    assert np.isnan(limits(single)).all()
    assert np.isnan(limits(fold_interval([0.6, 0.7, 0.8], 1, 3))).all()
    assert np.isnan(fold_interval([np.nan, np.nan], 2, 1).mean)


def test_limits_are_clipped_to_what_the_score_can_be():
    assert limits(fold_interval([0.2, 1.0], 2, 1, bounds=(0, 1))) == (0, 1)


def test_pairing_cancels_what_the_folds_share():
    found = paired_difference(SCORES, SCORES + 0.01, 5, 3)
    assert (found.mean, *limits(found)) == pytest.approx((-0.01,) * 3)


def test_values_that_do_not_fit_the_folds_are_refused():
    with pytest.raises(ValueError, match="one per fold and repeat"):
        fold_interval(SCORES, 5, 1)
    with pytest.raises(ValueError, match="the same folds"):
        paired_difference(SCORES, SCORES[:, None], 5, 3)


def test_equal_weights_change_nothing_and_a_fold_without_weight_does_not_count():
    plain = limits(fold_interval(SCORES[:5], 5, 1))
    assert limits(fold_interval(SCORES[:5], 5, 1, weights=[7] * 5)) == pytest.approx(plain)
    weighted = fold_interval([0.6, 0.8, 0.1], 3, 1, weights=[3, 1, 0])
    assert weighted.mean == pytest.approx(0.65)
    assert limits(weighted) == pytest.approx(stats.t.interval(0.95, 1, 0.65, np.sqrt(0.015 * (10 / 16 + 1 / 2))))


def test_bootstrap_agrees_with_scipy_and_repeats():
    sample = np.random.default_rng(1).exponential(size=100)
    found = bootstrap_interval(sample.mean(), sample[resamples(100, seed=0, draws=5000)].mean(axis=1))
    expected = stats.bootstrap([sample], np.mean, method="percentile", rng=2).confidence_interval
    assert found.mean == sample.mean()
    assert limits(found) == pytest.approx(tuple(expected), abs=0.015)
    np.testing.assert_array_equal(resamples(100, seed=0), resamples(100, seed=0))


def test_bootstrap_leaves_out_undefined_draws_unless_most_are():
    assert limits(bootstrap_interval(1, [1, 1, np.nan])) == (1, 1)
    mostly_undefined = bootstrap_interval(1, [1, np.nan, np.nan])
    assert mostly_undefined.mean == 1
    assert np.isnan(limits(mostly_undefined)).all()
