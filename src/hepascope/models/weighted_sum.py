"""A model whose score is a weighted sum of its parts' scores."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors


class WeightedSum(Model):
    weights: np.ndarray  # (parts,)

    @abstractmethod
    def weigh(self, scores: np.ndarray, targets: torch.Tensor) -> np.ndarray:
        """The weights, from (patients, outputs, parts) scores on patients that the parts were not trained on."""

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        self.weights = self.weigh(self._part_scores(train), self.task.targets(train.outcomes))

    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return np.stack([part.predict(cases) for part in self.parts.values()], axis=-1) @ self.weights

    def validation_scores(self, validation: Labelled) -> np.ndarray:
        return self._part_scores(validation) @ self.weights

    def save(self) -> Tensors:
        return {"weights": torch.from_numpy(self.weights)}

    def load(self, tensors: Tensors) -> None:
        self.weights = tensors["weights"].numpy()

    def _part_scores(self, patients: Labelled) -> np.ndarray:
        return np.stack([patients.part_scores[name] for name in self.parts], axis=-1)
