import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from hepascope.models.linear import ridge_path
from hepascope.models.tasks import Subtype, Survival


@pytest.fixture(scope="module", params=[8, 90], ids=["tall", "wide"])
def cohort(request, make_bags, tmp_path_factory):
    """Mean features, the same scaled to a total variance of 1, and outcomes."""
    bags = make_bags(tmp_path_factory.mktemp("bags"), classes=("a", "b", "c"), width=request.param)
    means = np.array([np.load(bags.folder / f"{name}.npy").mean(0, dtype=float) for name in bags.table["patient"]])
    return means, (means - means.mean(0)) / means.std(0) / request.param**0.5, bags.table.astype({"event": bool})


def test_ridge_cox_equals_the_reference(cohort):
    means, scaled, outcomes = cohort
    (fit,) = ridge_path(means, Survival().targets(outcomes), Survival(), [2])
    reference = CoxPHSurvivalAnalysis(alpha=1 / 2**2)
    reference.fit(scaled, Surv.from_arrays(outcomes["event"], outcomes["time_months"]))
    np.testing.assert_allclose((means @ fit.weights[:-1] + fit.weights[-1])[:, 0], reference.predict(scaled), atol=2e-3)


def test_ridge_logistic_equals_the_reference(cohort):
    (means, scaled, outcomes), task = cohort, Subtype(("a", "b", "c"))
    (fit,) = ridge_path(means, task.targets(outcomes), task, [2])
    reference = LogisticRegression(alpha=1 / 2**2, tol=1e-8).fit(scaled, outcomes["label"])
    ours = softmax(means @ fit.weights[:-1] + fit.weights[-1], axis=1)
    np.testing.assert_allclose(ours, reference.predict_proba(scaled), atol=1e-3)


def test_a_constant_feature_gets_no_weight(cohort):
    means, _, outcomes = cohort
    padded = np.column_stack([np.full(len(means), 0.1), np.zeros(len(means)), means])
    (fit,) = ridge_path(padded, Survival().targets(outcomes), Survival(), [2])
    assert np.isfinite(fit.weights).all()
    assert not fit.weights[:2].any()
