import numpy as np
import pandas as pd

from hepascope.explain.morphometrics import extremes, select_features
from hepascope.nuclei.panel import STATISTICS, panel_names
from hepascope.report.duxplore_figures import feature_title


def selection(seed, planted):
    random = np.random.default_rng(seed)
    risk = pd.Series(random.normal(size=172))
    is_high = extremes(risk)
    values = pd.DataFrame(random.normal(size=(172, 732))).add_prefix("f")
    values["f7"] -= planted * risk
    values["f8"], values.loc[is_high.index[0], "f9"] = 1.0, np.nan
    return select_features(values.loc[is_high.index], risk[is_high.index], is_high)


def test_one_planted_feature_among_732_is_selected_with_its_direction():
    features = selection(0, planted=1)
    assert features.index[features["selected"]].tolist() == ["f7"]
    assert features.loc["f7", "effect"] < -0.9
    assert len(features) == 730
    assert features.notna().all(axis=None)


def test_of_near_copies_the_plainest_is_selected():
    random = np.random.default_rng(0)
    risk = pd.Series(np.r_[random.normal(-2, 0.3, 17), random.normal(2, 0.3, 17)])
    columns = {"Mean_AreaShape_Zernike_3_1": -risk, "Mean_AreaShape_Area": risk + random.normal(0, 0.5, 34)}
    features = select_features(pd.DataFrame(columns | {"noise": random.normal(size=34)}), risk, risk > 0)
    assert features.index[features["selected"]].tolist() == ["Mean_AreaShape_Area"]
    assert features.loc["Mean_AreaShape_Zernike_3_1", "stand_in"] == "Mean_AreaShape_Area"


def test_noise_passes_uncorrected_tests_but_is_seldom_selected():
    """The correction lets something through in one study of twenty."""
    studies = [selection(seed, planted=0) for seed in range(10)]
    assert min((features["p"] < 0.05).sum() for features in studies) > 15
    assert sum(features["selected"].sum() for features in studies) <= 1


def test_the_groups_are_the_outer_tenths_unless_they_tie():
    assert extremes(pd.Series(-np.arange(29.0))).to_dict() == {28: False, 27: False, 1: True, 0: True}
    assert extremes(pd.Series(np.zeros(100))).empty


def test_every_feature_has_its_own_title():
    titles = {feature_title(f"{statistic}_{name}") for statistic in STATISTICS for name in panel_names()}
    assert len(titles) == 732
    assert "Chromatin angular second moment at 2 px, direction 1 (median)" in titles
