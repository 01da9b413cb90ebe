import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hepascope.stats.comparisons import adjusted, paired_tests, plain_interval, repeated_anova
from hepascope.stats.intervals import paired_difference

SCORES = np.random.default_rng(0).normal(0.7, 0.03, (10, 6)) + np.linspace(0.06, 0, 6)


def models(values):
    return pd.DataFrame(values).rename_axis(columns="model")


def test_the_plain_interval_is_scipys():
    found = plain_interval([*SCORES[:5, 0], np.nan])
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(SCORES[:5, 0], 0).confidence_interval())
    assert np.isnan(plain_interval([0.7]).low)


@pytest.mark.parametrize("repeats", [1, 2])
def test_paired_tests_match_scipy_and_nadeau_and_bengios_formula(repeats):
    first, *others = SCORES[: 5 * repeats].T
    table = paired_tests({str(n): paired_difference(first, each, 5, repeats) for n, each in enumerate(others)}, repeats)
    assert table["p_plain"].tolist() == pytest.approx([stats.ttest_rel(first, other).pvalue for other in others])
    gaps = first - np.array(others)
    t = gaps.mean(axis=1) / np.sqrt(gaps.var(axis=1, ddof=1) * (1 / len(first) + 20 / 80))
    assert table["p_corrected"].tolist() == pytest.approx(2 * stats.t.sf(abs(t), 4))
    assert table["p_holm"].min() == pytest.approx(min(1, 5 * table["p_corrected"].min()))


def test_ties_steady_gaps_and_a_single_fold_claim_nothing():
    pairs = {"tied": ([1, 1], [1, 1]), "steady": ([0.7, 0.8], [0.6, 0.7]), "single": ([0.9, np.nan], [0.5, 0.5])}
    table = paired_tests({name: paired_difference(*pair, 2, 1) for name, pair in pairs.items()}, 1)
    np.testing.assert_equal(table[["p_plain", "p_corrected", "p_holm"]].to_numpy().T, 3 * [[1, np.nan, np.nan]])


def test_adjustments_skip_the_tests_that_were_not_made():
    p = [0.01, 0.04, 0.03, 0.005]
    np.testing.assert_allclose(adjusted([*p, np.nan], "holm"), [0.03, 0.06, 0.06, 0.02, np.nan])
    np.testing.assert_allclose(adjusted([np.nan, *p], "fdr_bh")[1:], stats.false_discovery_control(p))


def test_anova_matches_the_sums_of_squares_and_drops_incomplete_folds():
    (row,) = repeated_anova(models([*SCORES, [np.nan, *SCORES[0, 1:]]])).itertuples()
    between = 10 * SCORES.mean(axis=0).var(ddof=1)
    residual = SCORES - SCORES.mean(axis=0) - SCORES.mean(axis=1, keepdims=True) + SCORES.mean()
    f = between / ((residual**2).sum() / 45)
    assert (row.f, row.freedom, row.error_freedom, row.p) == pytest.approx((f, 5, 45, stats.f.sf(f, 5, 45)))


def test_a_factor_of_two_levels_is_scipys_paired_test():
    columns = pd.MultiIndex.from_product([["a", "b"], [8, 16, 27]], names=["sampler", "tiles"])
    table = repeated_anova(pd.DataFrame(SCORES, columns=columns)).set_index("effect")
    assert table.index.tolist() == ["sampler", "tiles", "sampler:tiles"]
    expected = stats.ttest_rel(SCORES[:, :3].mean(axis=1), SCORES[:, 3:].mean(axis=1))
    assert table.loc["sampler", "p"] == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("values", [np.ones((5, 3)), SCORES[:1], SCORES[:, :1]])
def test_anova_without_an_error_term_has_no_rows(values):
    assert repeated_anova(models(values)).empty
