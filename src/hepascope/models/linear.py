"""Ridge Cox or logistic regression on one vector for each patient, such as their mean tile features.

The penalty is read as a Gaussian prior on the weights, and named by the spread of scores that it expects. A validation
set with a handful of events cannot choose it, so fits are averaged by how well each spread explains the training set.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors
from hepascope.models.tasks import Task

# Standard deviations of the log-hazard or logit; smallest first, each fit starting from the last.
SPREADS = np.geomspace(0.125, 16, 11)
NEGLIGIBLE_LOG_ODDS = 3


class Ridge(Model):
    weights: np.ndarray  # (features + 1, outputs), on raw features, with the intercept last
    standardises: ClassVar[bool] = True  # if not, the features have one unit and keep their relative sizes

    @abstractmethod
    def describe(self, case: Case) -> np.ndarray:
        """The case's features, on any scale."""

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        features, targets = np.array([self.describe(case) for case in train.cases]), self.task.targets(train.outcomes)
        self.weights = _averaged(ridge_path(features, targets, self.task, SPREADS, self.standardises))

    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return np.array([self.describe(case) @ self.weights[:-1] + self.weights[-1] for case in cases])

    def save(self) -> Tensors:
        return {"weights": torch.from_numpy(self.weights)}

    def load(self, tensors: Tensors) -> None:
        self.weights = tensors["weights"].numpy()


class Linear(Ridge):
    def describe(self, case: Case) -> np.ndarray:
        return case.mean


@dataclass(frozen=True)
class RidgeFit:
    spread: float
    weights: np.ndarray
    log_evidence: float  # the marginal likelihood of the outcomes, by Laplace's approximation


def ridge_path(
    features: np.ndarray, targets: torch.Tensor, task: Task, spreads: Iterable[float], standardise: bool = True
) -> Iterator[RidgeFit]:
    """For each spread s, the minimum of -log likelihood + ‖w‖² / 2s², on features scaled to a total variance of 1."""
    centre, unit = features.mean(0, dtype=float), features.std(0, dtype=float)
    varies = unit > 1e-9 * np.abs(centre)  # a constant feature gets no weight
    unit = np.where(varies, unit * np.sqrt(varies.sum()) if standardise else np.linalg.norm(unit), np.inf)
    scaled = (features - centre) / unit
    components, variances = _principal_components(scaled)
    design = np.column_stack([components, np.ones(len(features))])
    observations, solution = observation_count(targets), np.zeros((design.shape[1], task.outputs))
    for spread in spreads:
        penalty = np.r_[np.full(len(variances), 1 / (spread**2 * observations)), 0]
        solution, minimum = _minimise(design, penalty, solution, targets, task)
        information = _information(design @ solution, targets, task) * variances
        complexity = max(task.outputs - 1, 1) * np.log1p(spread**2 * information).sum() / 2
        slopes = scaled.T @ (components @ (solution[:-1] / variances[:, None])) / (len(features) * unit[:, None])
        yield RidgeFit(
            spread, np.vstack([slopes, solution[-1] - centre @ slopes]), -minimum * observations - complexity
        )


def observation_count(targets: torch.Tensor) -> float:
    """What a task's loss is a mean over: events, or patients."""
    return max(float(targets[:, 1].sum()), 1)


@threadpool_limits.wrap(limits=1)  # on such small matrices, NumPy's and PyTorch's threads only wait for each other
def _averaged(path: Iterator[RidgeFit]) -> np.ndarray:
    weights, log_odds = [], []
    for fit in path:
        weights.append(fit.weights)
        log_odds.append(fit.log_evidence - np.log(fit.spread) ** 2 / 2)  # before any data, a spread near 1 is likeliest
        if log_odds[-1] < max(log_odds) - NEGLIGIBLE_LOG_ODDS:
            break
    return np.average(weights, axis=0, weights=softmax(log_odds))


def _principal_components(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's coordinates on the principal axes, and their variances, from the smaller of two Gram matrices."""
    is_wide = centred.shape[1] > len(centred)
    squares, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    kept = squares > 1e-9 * squares.max(initial=0)
    squares, vectors = squares[kept], vectors[:, kept]
    return vectors * np.sqrt(squares) if is_wide else centred @ vectors, squares / len(centred)


def _information(scores: np.ndarray, targets: torch.Tensor, task: Task) -> float:
    """The curvature of the log likelihood along a score of unit variance."""
    if task.name == "survival":
        return observation_count(targets)
    return targets[:, 1].numpy() @ (1 - (softmax(scores, axis=1) ** 2).sum(1)) / (task.outputs - 1)


def _minimise(
    design: np.ndarray, penalty: np.ndarray, start: np.ndarray, targets: torch.Tensor, task: Task
) -> tuple[np.ndarray, float]:
    # On principal axes the curvature is nearly diagonal; dividing it out lets L-BFGS finish in a few steps.
    step = (0.5 * np.mean(design**2, axis=0) + penalty)[:, None] ** -0.5

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * step
        scores = torch.from_numpy(design @ weights).requires_grad_()
        loss = task.loss(scores, targets)
        (slope,) = torch.autograd.grad(loss, scores)
        shrinkage = penalty[:, None] * weights
        return loss.item() + (shrinkage * weights).sum() / 2, ((design.T @ slope.numpy() + shrinkage) * step).ravel()

    found = minimize(objective, (start / step).ravel(), jac=True, method="L-BFGS-B", options={"gtol": 1e-4})
    return found.x.reshape(start.shape) * step, found.fun
