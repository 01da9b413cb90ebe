"""The one training loop, stopped and rewound on validation loss."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from hepascope.errors import InputError

PLATEAU_EPOCHS, PLATEAU_FACTOR = 10, 0.1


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
    decay: Literal["none", "cosine", "plateau"] = "none"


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
        elif epoch - best_epoch >= schedule.patience:
            break
    if best_state is None:
        raise InputError("Training diverged from its first epoch. Lower training.learning_rate in a --config file.")
    network.load_state_dict(best_state)


def _decay(optimiser: torch.optim.Optimizer, schedule: Schedule) -> Callable[[float], None]:
    """What to call with each epoch's validation loss."""
    schedulers = torch.optim.lr_scheduler
    if schedule.decay == "plateau":
        return schedulers.ReduceLROnPlateau(optimiser, factor=PLATEAU_FACTOR, patience=PLATEAU_EPOCHS).step
    if schedule.decay == "cosine":
        cosine = schedulers.CosineAnnealingLR(optimiser, schedule.max_epochs)
        return lambda _: cosine.step()
    return lambda _: None
