"""The one training loop, stopped and rewound on validation loss."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from hepascope.errors import InputError

PLATEAU_EPOCHS, STEP_EPOCHS, DECAY_FACTOR = 10, (20, 100), 0.1
LOOKAHEAD_STEPS, LOOKAHEAD_SHARE = 6, 0.5


@dataclass(frozen=True)
class Schedule:
    """How a network is trained. Each model has its own, and the user's `training` keys overrule it."""

    max_epochs: int = 60
    patience: int = 8
    patients_per_batch: int = 32
    tiles_per_bag: int = 512
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    optimiser: Literal["AdamW", "Adam", "RAdam"] = "AdamW"
    betas: tuple[float, float] = (0.9, 0.999)
    decay: Literal["none", "cosine", "plateau", "steps"] = "none"
    least_learning_rate: float = 0  # where the cosine ends
    least_epochs: int = 0
    lookahead: bool = False  # Zhang et al., 2019


def train_network(
    network: nn.Module,
    epoch_losses: Callable[[], Iterable[torch.Tensor]],
    validation_loss: Callable[[], torch.Tensor],
    schedule: Schedule,
) -> None:
    """Leave `network` at its best epoch.

    `epoch_losses` yields the loss of each batch of one epoch, and is resumed after that batch's step.
    """
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = getattr(torch.optim, schedule.optimiser)(
        parameters,
        lr=schedule.learning_rate,
        betas=schedule.betas,
        weight_decay=schedule.weight_decay,
        **{"foreach" if schedule.optimiser == "RAdam" else "fused": True},
    )
    decay = _decay(optimiser, schedule)
    if schedule.lookahead:
        optimiser.register_step_post_hook(_lookahead(parameters))
    best_loss, best_epoch, best_state = math.inf, 0, None
    for epoch in range(schedule.max_epochs):
        network.train()
        for loss in epoch_losses():
            for parameter in parameters:  # the optimiser's own method costs a small network 2% of its step
                parameter.grad = None
            loss.backward()
            optimiser.step()
        network.eval()
        with torch.no_grad():
            epoch_loss = float(validation_loss())
        decay(epoch_loss)
        if epoch_loss < best_loss:
            best_loss, best_epoch, best_state = epoch_loss, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= schedule.patience and epoch + 1 >= schedule.least_epochs:
            break
    if best_state is None:
        raise InputError("Training diverged from its first epoch. Lower training.learning_rate in a --config file.")
    network.load_state_dict(best_state)


def _decay(optimiser: torch.optim.Optimizer, schedule: Schedule) -> Callable[[float], None]:
    """What to call with each epoch's validation loss."""
    schedulers = torch.optim.lr_scheduler
    if schedule.decay == "plateau":
        return schedulers.ReduceLROnPlateau(optimiser, factor=DECAY_FACTOR, patience=PLATEAU_EPOCHS).step
    if schedule.decay == "cosine":
        cosine = schedulers.CosineAnnealingLR(optimiser, schedule.max_epochs, schedule.least_learning_rate)
        return lambda _: cosine.step()
    if schedule.decay == "steps":
        steps = schedulers.MultiStepLR(optimiser, STEP_EPOCHS, DECAY_FACTOR)
        return lambda _: steps.step()
    return lambda _: None


def _lookahead(parameters: Sequence[torch.Tensor]) -> Callable[..., None]:
    """What to call after each step. Slow weights follow the parameters, which now and then start again from them."""
    slow_weights, steps = [parameter.detach().clone() for parameter in parameters], itertools.count(1)

    @torch.no_grad()
    def after_step(*_: object) -> None:
        if next(steps) % LOOKAHEAD_STEPS == 0:
            for slow, parameter in zip(slow_weights, parameters, strict=True):
                parameter.copy_(slow.lerp_(parameter, LOOKAHEAD_SHARE))

    return after_step
