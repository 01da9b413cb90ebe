import numpy as np
import pandas as pd
import pytest
import torch
from statsmodels.duration.hazard_regression import PHReg

from hepascope.models.tasks import Subtype, Survival, cox_loss

RANDOM = np.random.default_rng(0)
RISK, TIME, EVENT = RANDOM.normal(size=40), RANDOM.integers(1, 9, 40).astype(float), RANDOM.random(40) < 0.6


def test_cox_loss_with_ties_equals_breslows_likelihood():
    reference = PHReg(TIME, RISK[:, None], EVENT, ties="breslow")
    risk = torch.tensor(RISK, requires_grad=True)
    loss = cox_loss(risk, torch.tensor(TIME), torch.tensor(EVENT))
    loss.backward()
    assert loss.item() == pytest.approx(-reference.loglike(np.ones(1)) / EVENT.sum())
    assert risk.grad.numpy() @ RISK == pytest.approx(-reference.score(np.ones(1))[0] / EVENT.sum())


def test_cox_loss_is_stable_for_huge_risks():
    time, event = torch.tensor(TIME), torch.tensor(EVENT)
    assert cox_loss(torch.tensor(RISK + 1e4), time, event) == pytest.approx(cox_loss(torch.tensor(RISK), time, event))


def test_a_batch_without_events_gives_zero_and_keeps_the_graph():
    risk = torch.tensor(RISK, requires_grad=True)
    loss = cox_loss(risk, torch.tensor(TIME), torch.zeros(40))
    loss.backward()
    assert loss == 0
    assert not risk.grad.any()


def test_a_column_of_risks_is_not_broadcast():
    with pytest.raises(ValueError, match="three vectors"):
        cox_loss(torch.tensor(RISK)[:, None], torch.tensor(TIME), torch.tensor(EVENT))


def test_survival_curves_equal_those_of_a_reference_cox_model():
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    scores = RISK[:, None] / RISK.std()
    reference = CoxPHSurvivalAnalysis(alpha=1).fit(scores, Surv.from_arrays(EVENT, TIME))
    scores = scores * np.sign(reference.coef_)
    scale = Survival().fit_scale(scores, pd.DataFrame({"time_months": TIME, "event": EVENT}))
    risk, months = scale.table(scores)["risk"].to_numpy(), np.array([1, 2.5, 7])
    expected = [curve(months) for curve in reference.predict_survival_function(RISK[:, None] / RISK.std())]
    np.testing.assert_allclose(scale.survival(risk, months), expected, atol=1e-5)
    assert (np.median(risk), risk.std()) == pytest.approx((0, 1))


def test_a_rare_class_weighs_as_much_as_a_common_one():
    task = Subtype(("HCC", "ICC"))
    scores = torch.zeros(2, requires_grad=True)
    task.loss(scores.expand(12, 2), task.targets(pd.DataFrame({"label": ["HCC"] * 11 + ["ICC"]}))).backward()
    assert scores.grad.abs().max() < 1e-6
