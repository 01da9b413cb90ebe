"""Layers that the bag networks share."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from hepascope.features.bags import CHUNK_TILES
from hepascope.models.precision import TileLinear


def by_chunks(layer: Callable[[torch.Tensor], torch.Tensor], tiles: torch.Tensor) -> torch.Tensor:
    """`layer(tiles)` for a layer that maps tiles one by one, with its inner values held for one chunk at a time."""
    return layer(tiles) if len(tiles) <= CHUNK_TILES else torch.cat([layer(part) for part in tiles.split(CHUNK_TILES)])


def ranks(scores: torch.Tensor) -> torch.Tensor:
    """Each score's place along the last axis, from 0 for the highest. No two share a place."""
    return scores.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)


def pooled_scaling(means: np.ndarray, variances: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The centre and the inverse spread of features, from each patient's own moments. Patients count equally."""
    centre, spread = means.mean(0), np.sqrt(means.var(0) + variances.mean(0))
    spread[spread <= 1e-6 * np.abs(centre)] = np.inf  # a constant feature is switched off
    return torch.from_numpy(centre), torch.from_numpy(1 / spread)


class TileDropout(nn.Dropout):
    """On the CPU, uniform numbers are drawn three times as fast as PyTorch's own mask."""

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        return tiles * torch.rand_like(tiles).ge_(self.p).div_(1 - self.p) if self.training and self.p else tiles


class Tanh(nn.Module):
    """By way of the sigmoid, which on the CPU is up to ten times as fast."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return 2 * (2 * values).sigmoid_() - 1


def dense(width: int, hidden: int, dropout: float = 0, *, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(TileLinear(width, hidden, bias), nn.ReLU(inplace=True), TileDropout(dropout))


class GatedAttention(nn.Module):
    """(tiles, width) in, (tiles, heads) unnormalised attention out."""

    def __init__(self, width: int, hidden: int, heads: int = 1, dropout: float = 0) -> None:
        super().__init__()
        self.value_and_gate = TileLinear(width, 2 * hidden)
        self.tanh = Tanh()
        self.drop = TileDropout(dropout)
        self.score = nn.Linear(hidden, heads)

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        return by_chunks(self._scores, tiles)

    def _scores(self, tiles: torch.Tensor) -> torch.Tensor:
        value, gate = self.value_and_gate(tiles).chunk(2, dim=-1)
        return self.score(self.drop(self.tanh(value)) * self.drop(gate.sigmoid()))


class BranchHeads(nn.Module):
    """A linear head of its own for each branch: (bags, branches, width) in, (bags, branches, outputs) out."""

    def __init__(self, branches: int, width: int, outputs: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(width, outputs) for _ in range(branches))

    def forward(self, pooled: torch.Tensor) -> torch.Tensor:
        return torch.stack([head(own) for head, own in zip(self.heads, pooled.unbind(1), strict=True)], dim=1)
