"""DeepSurv: a perceptron on one vector per patient (Katzman et al., 2018), here the mean of their tiles."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from hepascope.models.bag_model import COX_PATIENTS, BagModel, BagNetwork, published
from hepascope.models.batches import Batch
from hepascope.models.cases import Case

SIZES = {"compact": (64, 32), "paper": (256, 32)}
DROPOUT = 0.25


class DeepsurvNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, first: int, second: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(_layer(width, first), _layer(first, second))
        self.head = nn.Linear(second, outputs)

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.head(embedded)


def _layer(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Dropout(DROPOUT))


class Deepsurv(BagModel):
    schedules = published(patients_per_batch=COX_PATIENTS, weight_decay=1e-4)
    has_batch_norm = True

    def build(self, width: int) -> BagNetwork:
        return DeepsurvNetwork(width, self.task.outputs, *SIZES[self.settings.preset])

    def seen(self, case: Case) -> Case:
        """A bag of one tile, which is the mean."""
        mean = case.mean
        kept = mean[None].astype(np.float32)
        return Case((replace(case.bags[0], tiles=1, mean=mean, variance=np.zeros_like(mean), kept=kept),))
