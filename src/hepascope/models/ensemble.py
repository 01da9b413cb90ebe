"""A weighted sum of other models' scores, with weights learnt from scores on patients they were not trained on.

A hundred events cannot tell which of two similar models is better, and the best-fitting weights are then mostly luck.
So every way to share the weight counts by its likelihood, and by how near it lies to the parts' usual shares.
"""

from itertools import combinations_with_replacement

import numpy as np
import torch
from scipy.special import softmax

from hepascope.models.catalogue import ENSEMBLE_PARTS
from hepascope.models.linear import observation_count
from hepascope.models.tasks import Task
from hepascope.models.weighted_sum import WeightedSum

SHARE_STEPS = 6
# In log-likelihood. Survival's signal is so weak that choosing a network's best epoch passes for much of it.
COST_OF_MOVING_ALL_WEIGHT = {"survival": 10.0, "subtype": 4.0}
SPREADS = np.geomspace(0.1, 8, 14)  # standard deviations of the ensemble's log-hazard or logits
CONSTANT_BELOW = 1e-4


class Ensemble(WeightedSum):
    def weigh(self, scores: np.ndarray, targets: torch.Tensor) -> np.ndarray:
        usual = np.array([ENSEMBLE_PARTS[self.task.name][name] for name in self.parts])
        return learn_weights(scores, usual / usual.sum(), targets, self.task)


def learn_weights(scores: np.ndarray, usual_shares: np.ndarray, targets: torch.Tensor, task: Task) -> np.ndarray:
    """The posterior mean weight of each part, from (patients, outputs, parts) scores."""
    if task.name == "subtype":  # what is added to every class's logit says nothing
        scores = scores - scores.mean(axis=1, keepdims=True)
    shares = _all_shares(len(usual_shares))
    weights = shares * _inverse_spread(scores)
    weights *= _inverse_spread(scores @ weights.T)[:, None]
    sums, losses = torch.from_numpy(scores @ weights.T), torch.vmap(task.loss, in_dims=(2, None))
    log_likelihood = -observation_count(targets) * torch.stack([losses(sums * spread, targets) for spread in SPREADS])
    log_prior = -COST_OF_MOVING_ALL_WEIGHT[task.name] * np.abs(shares - usual_shares).sum(axis=1) / 2
    return SPREADS @ softmax(log_likelihood.numpy() + log_prior) @ weights


def _all_shares(parts: int) -> np.ndarray:
    """(ways, parts): each way to deal out SHARE_STEPS equal shares."""
    deals = combinations_with_replacement(range(parts), SHARE_STEPS)
    return np.array([np.bincount(deal, minlength=parts) for deal in deals]) / SHARE_STEPS


def _inverse_spread(scores: np.ndarray) -> np.ndarray:
    """Over patients, for each of the last axis. Zero for a constant, such as the covariance of one-tile bags gives."""
    spread = np.sqrt(scores.var(axis=0).mean(axis=0))
    return 1 / np.where(spread > CONSTANT_BELOW, spread, np.inf)
