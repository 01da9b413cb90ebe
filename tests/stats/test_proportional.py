import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from lifelines.statistics import proportional_hazard_test

from hepascope.stats.classification import auc
from hepascope.stats.proportional import proportional_hazards_p
from hepascope.stats.survival import c_index


@pytest.mark.parametrize("crossing", [False, True])
def test_the_proportional_hazards_test_agrees_with_lifelines(crossing):
    random = np.random.default_rng(0)
    score = random.normal(size=300)
    time = random.weibull(np.exp(0.6 * score)) if crossing else random.exponential(np.exp(-score))
    table = pd.DataFrame({"time": time, "event": random.random(300) < 0.7, "score": score})
    fitted = CoxPHFitter().fit(table, "time", "event")
    found = proportional_hazards_p(time, table["event"], score, fitted.params_["score"])
    expected = proportional_hazard_test(fitted, table, time_transform="rank").p_value[0]
    assert np.log(found) == pytest.approx(np.log(expected), rel=0.1, abs=0.05)
    assert (found < 0.01) == crossing


def test_a_score_that_only_tells_sites_apart_is_at_chance_within_them():
    site = np.repeat([0, 1], 4)
    assert c_index([5, 6, 7, 8, 1, 2, 3, 4], [1] * 8, site) == pytest.approx(22 / 28)
    assert c_index([5, 6, 7, 8, 1, 2, 3, 4], [1] * 8, site, within=site) == 0.5
    label, probability = [0, 0, 0, 1, 0, 1, 1, 1], np.eye(2)[site]
    assert (auc(label, probability), auc(label, probability, within=site)) == (0.75, 0.5)
