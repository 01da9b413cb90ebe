"""Slides and covariates together: the sum of their two models' scores, each with a learnt weight."""

from collections.abc import Sequence

import numpy as np
import torch

from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors
from hepascope.models.tasks import minimum

# Worth about this many events or patients: enough to settle the weights where two scores say the same.
PULL_TO_SUM = 4.0
EXPECTED_WEIGHT = 0.8  # two sources overlap, and so add up to a little less than their sum


class WithClinical(Model):
    """The weights are learnt from scores on patients that the parts were not trained on."""

    weights: np.ndarray  # (parts,)

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        scores = torch.from_numpy(np.stack([train.part_scores[name] for name in self.parts], axis=-1))
        targets = self.task.targets(train.outcomes)
        evidence = int(train.outcomes["event"].sum()) if self.task.name == "survival" else len(train)

        def loss(weights: torch.Tensor) -> torch.Tensor:
            pull = PULL_TO_SUM / max(evidence, 1) * ((weights - EXPECTED_WEIGHT) ** 2).sum()
            return self.task.loss(scores @ weights, targets) + pull

        self.weights = minimum(loss, [(0.01, 5.0)] * len(self.parts))

    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return np.stack([part.predict(cases) for part in self.parts.values()], axis=-1) @ self.weights

    def save(self) -> Tensors:
        return {"weights": torch.from_numpy(self.weights)}

    def load(self, tensors: Tensors) -> None:
        self.weights = tensors["weights"].numpy()
