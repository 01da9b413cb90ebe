"""Slides and covariates together: the sum of their two models' scores, each with a learnt weight."""

import numpy as np
import torch

from hepascope.models.linear import observation_count
from hepascope.models.tasks import minimum
from hepascope.models.weighted_sum import WeightedSum

# Worth about this many events or patients: enough to settle the weights where two scores say the same.
PULL_TO_SUM = 4.0
EXPECTED_WEIGHT = 0.8  # two sources overlap, and so add up to a little less than their sum


class WithClinical(WeightedSum):
    def weigh(self, scores: np.ndarray, targets: torch.Tensor) -> np.ndarray:
        def loss(weights: torch.Tensor) -> torch.Tensor:
            pull = PULL_TO_SUM / observation_count(targets) * ((weights - EXPECTED_WEIGHT) ** 2).sum()
            return self.task.loss(torch.from_numpy(scores) @ weights, targets) + pull

        return minimum(loss, [(0.01, 5.0)] * len(self.parts))
