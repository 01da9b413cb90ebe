"""DSMIL: each class attends to the tiles that are like its highest-scoring tile (Li, Li and Eliceiri, 2021)."""

import torch
from torch import nn

from hepascope.models.bag_model import BagModel, BagNetwork, published
from hepascope.models.baselines.one_against_rest import HEADS, FeatureHead, sigmoid_loss, sigmoid_scores
from hepascope.models.batches import Batch
from hepascope.models.layers import Tanh, dense
from hepascope.models.precision import TileLinear
from hepascope.models.tasks import Task

QUERY_WIDTH = {"compact": 64, "paper": 128}


class DsmilNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, query: int, head: type[nn.Linear]) -> None:
        super().__init__()
        self.embed = nn.Identity()
        self.tile_head = head(width, outputs)
        self.query = nn.Sequential(dense(width, query), TileLinear(query, query), Tanh())
        self.head = head(outputs * width, outputs)
        for layer in self.modules():
            if isinstance(layer, nn.Linear) and not isinstance(layer, FeatureHead):
                nn.init.orthogonal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def streams(self, tiles: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """(bags, outputs) logits of the bag stream, and of each output's critical tile."""
        highest, critical = batch.by_bag(self.tile_head(tiles)).max(-1)
        queries = batch.padded(self.query(tiles))
        likeness = queries.take_along_dim(critical[:, :, None], dim=1) @ queries.mT / queries.shape[-1] ** 0.5
        pooled = batch.pool(tiles, likeness.where(batch.is_tile[:, None], -torch.inf))
        return self.head(pooled.flatten(1)), highest

    def forward(self, tiles: torch.Tensor, batch: Batch) -> torch.Tensor:
        return sigmoid_scores(self.streams(tiles, batch)[0])

    def loss(self, tiles: torch.Tensor, batch: Batch, task: Task, targets: torch.Tensor) -> torch.Tensor:
        of_bag, of_critical = self.streams(tiles, batch)
        return (sigmoid_loss(of_bag, task, targets) + sigmoid_loss(of_critical, task, targets)) / 2


class Dsmil(BagModel):
    schedules = published(
        learning_rate=1e-4,
        betas=(0.5, 0.9),
        weight_decay=1e-3,
        decay="cosine",
        least_learning_rate=5e-6,
        max_epochs=50,
        patience=10,
    )

    def build(self, width: int) -> BagNetwork:
        preset = self.settings.preset
        return DsmilNetwork(width, self.task.outputs, QUERY_WIDTH[preset], HEADS[preset])
