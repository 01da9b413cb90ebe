"""Gated attention multiple-instance learning (Ilse, Tomczak and Welling, 2018)."""

import torch
from torch import nn

from hepascope.models.bag_model import BagModel, BagNetwork, published
from hepascope.models.baselines.abmil_step import PooledTiles
from hepascope.models.batches import Batch
from hepascope.models.layers import GatedAttention, dense

SIZES = {"compact": (128, 32, 0.25), "paper": (512, 128, 0)}


class AbmilNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, hidden: int, attention: int, dropout: float) -> None:
        super().__init__()
        self.embed = dense(width, hidden)
        self.attend = GatedAttention(hidden, attention)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden, outputs))

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.head(batch.pool(embedded, batch.by_bag(self.attend(embedded)))[:, 0])

    def scores(self, tiles: torch.Tensor, batch: Batch) -> torch.Tensor:
        precision = torch.bfloat16 if self.attend.value_and_gate.is_rounded else tiles.dtype
        pooled = PooledTiles.apply(tiles, batch.sizes, precision, *self.embed.parameters(), *self.attend.parameters())
        return self.head(pooled)


class Abmil(BagModel):
    schedules = published(learning_rate=5e-4, weight_decay=1e-4)

    def build(self, width: int) -> BagNetwork:
        return AbmilNetwork(width, self.task.outputs, *SIZES[self.settings.preset])
