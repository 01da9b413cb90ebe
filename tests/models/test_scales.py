import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from hepascope.features.bags import Bag
from hepascope.models.cases import Case, Labelled
from hepascope.models.clinical import Clinical
from hepascope.models.familiarity import Familiarity
from hepascope.models.tasks import Subtype, Survival
from hepascope.settings import ModelSettings
from hepascope.validation.calibration import calibration_table


def survival_outcomes(log_hazard, random):
    death, last_seen = 40 * random.exponential(np.exp(-log_hazard)), random.uniform(10, 120, len(log_hazard))
    return pd.DataFrame({"time_months": np.minimum(death, last_seen), "event": death < last_seen})


def test_overconfident_risks_give_calibrated_survival():
    random = np.random.default_rng(0)
    truth = random.normal(size=6000)
    outcomes, scores = survival_outcomes(truth, random), 4 * truth[:, None] + 7
    scale = Survival().fit_scale(scores[:3000], outcomes[:3000])
    new = scale.explained(scale.table(scores[3000:])).join(outcomes[3000:].reset_index(drop=True))
    table = calibration_table(new, ())
    assert scale.log_hazard_per_risk == pytest.approx(1, abs=0.07)
    assert table["target"].unique().tolist() == ["1 year", "3 years", "5 years"]
    np.testing.assert_allclose(table["predicted"], table["observed"], atol=0.06)


def test_at_eleven_to_one_probabilities_are_true_and_the_rare_class_is_still_called():
    random = np.random.default_rng(0)
    is_rare = random.random(6000) < 1 / 12
    feature = random.normal(size=6000) + np.where(is_rare, 0.75, -0.75)
    scores = np.column_stack([-5 * feature, 5 * feature])
    scale = Subtype(("HCC", "ICC")).fit_scale(scores, pd.DataFrame({"label": np.where(is_rare, "ICC", "HCC")}))
    table = scale.explained(scale.table(scores))
    np.testing.assert_allclose(table["p_ICC"], expit(1.5 * feature - np.log(11)), atol=0.05)
    called = table["predicted"] == "ICC"
    assert (called[is_rare].mean(), called[~is_rare].mean()) == pytest.approx((0.77, 0.23), abs=0.04)


def test_scores_without_signal_are_flattened_but_keep_their_order():
    random = np.random.default_rng(0)
    truth = random.normal(size=200)
    scale = Survival().fit_scale(-truth[:, None], survival_outcomes(truth, random))
    low, high = scale.survival(np.array([-2, 2]), np.array([24]))[:, 0]
    assert 0 < low - high < 0.03


def test_the_clinical_model_takes_skewed_numbers_categories_and_gaps():
    random = np.random.default_rng(0)
    log_afp, invaded = random.normal(size=400), random.random(400) < 0.4
    cases = [
        Case(
            covariates={"afp": None if row % 9 == 0 else 10 ** (2 * afp), "invasion": "yes" if yes else "no", "x": None}
        )
        for row, (afp, yes) in enumerate(zip(log_afp, invaded, strict=True))
    ]
    patients, first = Labelled(cases, survival_outcomes(log_afp + invaded, random)), np.arange(400) < 300
    model, loaded = (Clinical(Survival(), ModelSettings(), torch.device("cpu")) for _ in range(2))
    model.fit(patients.where(first), patients.where(~first), seed=0)
    loaded.load(model.save())
    values = [(0.01, "no"), (None, "no"), (100, "no"), (100, None), (100, "YES"), (1e30, "yes")]
    risks = loaded.predict([Case(covariates={"invasion": i, "x": 3.0, "afp": afp}) for afp, i in values])[:, 0]
    assert (np.diff(risks) > 0).all()
    assert risks[-1] - risks[-2] < 1


@pytest.mark.parametrize("width", [8, 300])
def test_one_in_twenty_familiar_slides_is_far_and_so_is_a_shifted_cohort(width, tmp_path):
    random = np.random.default_rng(0)
    mixing = random.normal(size=(4, width))

    def slides(count, shift=0):
        means = random.normal(size=(count, 4)) @ mixing + random.normal(0, 0.3, (count, width)) + shift
        return [Case((Bag(None, None, 1, mean, mean, None, slice(None)),)) for mean in means]

    Familiarity.fit(slides(200)).save(tmp_path)
    familiarity = Familiarity.load(tmp_path)
    assert 0.01 < np.mean(familiarity.distances(slides(2000)) > 1) < 0.09
    assert np.mean(familiarity.distances(slides(200, shift=random.choice([-1, 1], width))) > 1) > 0.9


def test_a_group_in_which_all_have_died_stays_in_the_calibration():
    months, survival = np.repeat([5, 100], 30), np.repeat([0.5, 0.9], 30)
    patients = pd.DataFrame(
        {"time_months": months, "event": months < 12} | {f"survival_{y}y": survival for y in (1, 3, 5)}
    )
    assert calibration_table(patients, ())["observed"].tolist() == [0, 1] * 3


def test_two_deaths_in_the_right_order_promise_nobody_survival():
    outcomes = pd.DataFrame({"time_months": np.r_[5, 9, np.full(10, 70)], "event": np.arange(12) < 2})
    scale = Survival().fit_scale(-np.arange(12.0)[:, None], outcomes)
    assert scale.survival(np.array([0.0]), np.array([60]))[0, 0] < 0.95
