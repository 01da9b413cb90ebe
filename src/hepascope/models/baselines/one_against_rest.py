"""For the networks that give each class a sigmoid of its own. Under survival their one output is the log-hazard."""

import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import balanced_mean
from hepascope.models.tasks import Task


@torch.no_grad()
def start_near_zero(head: nn.Module) -> None:
    """For a linear head on the features themselves: a small cohort has too few steps to outgrow a random start."""
    for weights in head.parameters():
        weights.mul_(0.01)


def sigmoid_loss(logits: torch.Tensor, task: Task, targets: torch.Tensor) -> torch.Tensor:
    if task.name == "survival":
        return task.loss(logits, targets)
    truth = functional.one_hot(targets[:, 0].long(), task.outputs).to(logits.dtype)
    losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    return balanced_mean(losses.mean(1), task, targets)


def sigmoid_scores(logits: torch.Tensor) -> torch.Tensor:
    """Scores whose softmax is the sigmoids, scaled to sum to 1. That of the logits would double the log-odds."""
    return logits if logits.shape[1] == 1 else functional.logsigmoid(logits)
