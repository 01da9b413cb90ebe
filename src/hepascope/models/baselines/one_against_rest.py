"""For the networks that give each class a sigmoid of its own. Under survival their one output is the log-hazard."""

import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import balanced_mean
from hepascope.models.tasks import Task
from hepascope.settings import Preset

USUAL_WIDTH = 256


class FeatureHead(nn.Linear):
    """A linear head on the features themselves, for the few steps that a small cohort gives.

    It starts near zero, since it could not outgrow a random start. Adam moves every weight alike, so the fewer features
    there are, the more each weight must count.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        for weights in self.parameters():
            weights.data.mul_(0.01)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward(features) * max(1, USUAL_WIDTH / self.in_features) ** 0.5


HEADS: dict[Preset, type[nn.Linear]] = {"compact": FeatureHead, "paper": nn.Linear}


def sigmoid_loss(logits: torch.Tensor, task: Task, targets: torch.Tensor) -> torch.Tensor:
    if task.name == "survival":
        return task.loss(logits, targets)
    truth = functional.one_hot(targets[:, 0].long(), task.outputs).to(logits.dtype)
    losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    return balanced_mean(losses.mean(1), task, targets)


def sigmoid_scores(logits: torch.Tensor) -> torch.Tensor:
    """Scores whose softmax is the sigmoids, scaled to sum to 1. That of the logits would double the log-odds."""
    return logits if logits.shape[1] == 1 else functional.logsigmoid(logits)
