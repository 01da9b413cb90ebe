"""A weighted sum of other models' scores, with weights learnt from scores on patients they were not trained on."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize

from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors

PULL_TO_EQUAL = 0.05


class Ensemble(Model):
    weights: np.ndarray  # (parts,)
    offset: np.ndarray  # (outputs,)

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        scores = torch.from_numpy(np.stack([train.part_scores[name] for name in self.parts], axis=-1))
        centre, targets, equal = scores.mean(0), self.task.targets(train.outcomes), 1 / len(self.parts)

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            weights = torch.tensor(values, requires_grad=True)
            loss = self.task.loss((scores - centre) @ weights, targets) + PULL_TO_EQUAL * ((weights - equal) ** 2).sum()
            return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

        start = np.full(len(self.parts), equal)
        self.weights = minimize(objective, start, jac=True, bounds=[(1e-3, None)] * len(start)).x
        self.offset = -centre.numpy() @ self.weights

    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return np.stack([part.predict(cases) for part in self.parts.values()], axis=-1) @ self.weights + self.offset

    def save(self) -> Tensors:
        return {"weights": torch.from_numpy(self.weights), "offset": torch.from_numpy(self.offset)}

    def load(self, tensors: Tensors) -> None:
        self.weights, self.offset = tensors["weights"].numpy(), tensors["offset"].numpy()
