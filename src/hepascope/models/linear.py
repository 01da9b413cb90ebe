"""Ridge Cox or logistic regression on one vector for each patient, such as their mean tile features."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors
from hepascope.models.tasks import Task

# Per feature, so that one grid suits narrow and wide encoders; strongest first, each fit starting from the last.
PENALTIES = np.logspace(-0.5, -6, 12)
WORSE_STEPS_TO_STOP = 2


class Ridge(Model):
    weights: np.ndarray  # (features + 1, outputs), on raw features, with the intercept last

    @abstractmethod
    def describe(self, case: Case) -> np.ndarray:
        """The case's features, on any scale."""

    def features(self, patients: Labelled) -> np.ndarray:
        """(patients, features) to learn from."""
        return np.array([self.describe(case) for case in patients.cases])

    @threadpool_limits.wrap(limits=1)  # on such small matrices, NumPy's and PyTorch's threads only wait for each other
    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        targets, held_out = self.task.targets(validation.outcomes), self.features(validation)
        best_loss, best_step = np.inf, 0
        for step, weights in enumerate(ridge_path(self.features(train), self.task.targets(train.outcomes), self.task)):
            loss = float(self.task.loss(torch.from_numpy(held_out @ weights[:-1] + weights[-1]), targets))
            if loss < best_loss:
                best_loss, best_step, self.weights = loss, step, weights
            elif step - best_step >= WORSE_STEPS_TO_STOP:
                break

    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return np.array([self.describe(case) @ self.weights[:-1] + self.weights[-1] for case in cases])

    def save(self) -> Tensors:
        return {"weights": torch.from_numpy(self.weights)}

    def load(self, tensors: Tensors) -> None:
        self.weights = tensors["weights"].numpy()


class Linear(Ridge):
    def describe(self, case: Case) -> np.ndarray:
        return case.mean


def ridge_path(
    features: np.ndarray, targets: torch.Tensor, task: Task, penalties: np.ndarray = PENALTIES
) -> Iterator[np.ndarray]:
    """For each penalty p, the minimum of the task's loss + p · width · ‖w‖² / 2 over standardised features."""
    patients, width = features.shape
    centre, spread = features.mean(0), features.std(0)
    spread[spread <= 1e-9 * np.abs(centre)] = np.inf  # a constant feature gets no weight
    left, singular, axes = np.linalg.svd((features - centre) / spread, full_matrices=False)
    design = np.column_stack([left * singular, np.ones(patients)])
    solution = np.zeros((design.shape[1], task.outputs))
    for penalty in penalties:
        solution = _minimise(design, np.r_[np.full(len(singular), penalty * width), 0], solution, targets, task)
        slopes = axes.T @ solution[:-1] / spread[:, None]
        yield np.vstack([slopes, solution[-1] - centre @ slopes])


def _minimise(
    design: np.ndarray, penalty: np.ndarray, start: np.ndarray, targets: torch.Tensor, task: Task
) -> np.ndarray:
    # On principal axes the curvature is nearly diagonal; dividing it out lets L-BFGS finish in a few steps.
    step = (0.5 * np.mean(design**2, axis=0) + penalty)[:, None] ** -0.5

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * step
        scores = torch.from_numpy(design @ weights).requires_grad_()
        loss = task.loss(scores, targets)
        (slope,) = torch.autograd.grad(loss, scores)
        shrinkage = penalty[:, None] * weights
        return loss.item() + (shrinkage * weights).sum() / 2, ((design.T @ slope.numpy() + shrinkage) * step).ravel()

    found = minimize(objective, (start / step).ravel(), jac=True, method="L-BFGS-B")
    return found.x.reshape(start.shape) * step
