"""GTMIL: a graph layer, min-cut pooling into a few tokens, and a transformer over those (Zheng et al., 2022)."""

import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import BagNetwork, balanced_mean, published
from hepascope.models.baselines.tile_graphs import TileGraphModel, by_channels, incoming_sum, tile_edges
from hepascope.models.batches import Batch
from hepascope.models.precision import TileLinear
from hepascope.models.tasks import Task

SIZES = {"compact": (32, 4, 16), "paper": (64, 8, 100)}  # width, heads, clusters
BLOCKS = 3


def pooling_losses(shares: torch.Tensor, edges: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """(bags,) each, from each tile's shares in the clusters: for edges that are cut, and for clusters that overlap."""
    degrees = incoming_sum(torch.ones_like(shares[:, :1]), edges)
    of_tiles = torch.stack([(shares * incoming_sum(shares, edges)).sum(1), (degrees * shares**2).sum(1)], dim=1)
    within, volume = batch.padded(of_tiles).sum(1).unbind(1)
    padded, clusters = batch.padded(shares), shares.shape[1]
    overlap = padded.mT @ padded
    overlap = overlap / torch.linalg.matrix_norm(overlap, keepdim=True)
    apart = torch.eye(clusters, device=shares.device) / clusters**0.5
    return -within / volume.clamp(min=1e-8), torch.linalg.matrix_norm(overlap - apart)


def _block(width: int, heads: int) -> nn.Module:
    block = nn.TransformerEncoderLayer(width, heads, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
    block.self_attn.register_parameter("in_proj_bias", None)
    return block


class GtmilNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, hidden: int, heads: int, clusters: int) -> None:
        super().__init__()
        self.embed = TileLinear(width, hidden, bias=False)
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.norm = nn.BatchNorm1d(hidden)
        self.assign = nn.Linear(hidden, clusters)
        self.class_token = nn.Parameter(torch.zeros(hidden))
        self.blocks = nn.Sequential(*(_block(hidden, heads) for _ in range(BLOCKS)))
        self.head = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, outputs))

    def clustered(self, embedded: torch.Tensor, edges: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The scores, and each tile's (tiles, clusters) shares behind them."""
        tiles = self.norm(functional.normalize(embedded + by_channels(incoming_sum, embedded, edges) + self.bias))
        shares = self.assign(tiles).softmax(1)
        clusters = batch.padded(shares).mT @ batch.padded(tiles)
        tokens = torch.cat([self.class_token.expand(len(batch), 1, -1), clusters], dim=1)
        return self.head(self.blocks(tokens)[:, 0]), shares

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.clustered(embedded, tile_edges(batch, touching=True), batch)[0]

    def loss(self, tiles: torch.Tensor, batch: Batch, task: Task, targets: torch.Tensor) -> torch.Tensor:
        edges = tile_edges(batch, touching=True)
        scores, shares = self.clustered(self.embed(tiles), edges, batch)
        cut, overlap = pooling_losses(shares, edges, batch)
        return task.loss(scores, targets) + balanced_mean(cut + overlap, task, targets)


class Gtmil(TileGraphModel):
    schedules = published(
        learning_rate=1e-3, weight_decay=5e-4, decay="steps", patients_per_batch=8, max_epochs=120, patience=120
    )
    has_batch_norm = True

    def build(self, width: int) -> BagNetwork:
        return GtmilNetwork(width, self.task.outputs, *SIZES[self.settings.preset])
