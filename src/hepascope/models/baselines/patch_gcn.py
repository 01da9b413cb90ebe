"""Patch-GCN: graph convolutions among neighbouring tiles, and then gated attention (Chen et al., 2021)."""

import torch
from torch import nn

from hepascope.models.bag_model import BagNetwork, published
from hepascope.models.baselines.tile_graphs import TileGraphModel, by_channels, tile_edges
from hepascope.models.batches import Batch
from hepascope.models.layers import GatedAttention, by_chunks, dense

WIDTH = {"compact": 32, "paper": 128}
CONVOLUTIONS = 3
DROPOUT, RESIDUAL_DROPOUT = 0.25, 0.1
LEAST_MESSAGE = 1e-7


class GraphConvolution(nn.Module):
    """GENConv (Li et al., 2020): in each channel, a tile adds its incoming messages, weighted by their own softmax."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(()))
        self.update = nn.Sequential(
            nn.Linear(width, 2 * width), nn.LayerNorm(2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tiles: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        return by_chunks(self.update, tiles + by_channels(self.aggregate, tiles, edges))

    def aggregate(self, tiles: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        (sources, targets), nothing = edges, torch.zeros_like(tiles)
        messages = (tiles.relu() + LEAST_MESSAGE).index_select(0, sources)
        logits = self.sharpness * messages
        index = targets[:, None].expand_as(logits)
        highest = nothing.scatter_reduce(0, index, logits.detach(), "amax", include_self=False)
        weights = (logits - highest.index_select(0, targets)).exp()
        # The highest weight is 1, so the floor acts only on tiles without messages.
        return nothing.index_add(0, targets, weights * messages) / nothing.index_add(0, targets, weights).clamp(min=0.5)


class PatchGcnNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, hidden: int) -> None:
        super().__init__()
        joined = (1 + CONVOLUTIONS) * hidden
        self.embed = dense(width, hidden, DROPOUT)
        self.first = GraphConvolution(hidden)
        self.later = nn.ModuleList(GraphConvolution(hidden) for _ in range(CONVOLUTIONS - 1))
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in self.later)
        self.drop = nn.Dropout(RESIDUAL_DROPOUT)
        self.join = dense(joined, joined, DROPOUT)
        self.attend = GatedAttention(joined, joined, dropout=DROPOUT)
        self.head = nn.Sequential(dense(joined, joined), nn.Linear(joined, outputs))

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        edges = tile_edges(batch, touching=False)
        layers = [embedded, self.first(embedded, edges)]
        for convolution, norm in zip(self.later, self.norms, strict=True):
            layers.append(self.drop(layers[-1] + norm(convolution(layers[-1], edges)).relu()))
        tiles = self.join(torch.cat(layers, dim=1))
        return self.head(batch.pool(tiles, batch.by_bag(self.attend(tiles)))[:, 0])


class PatchGcn(TileGraphModel):
    schedules = published(learning_rate=2e-4, weight_decay=1e-5, patients_per_batch=32, max_epochs=20, patience=20)

    def build(self, width: int) -> BagNetwork:
        return PatchGcnNetwork(width, self.task.outputs, WIDTH[self.settings.preset])
