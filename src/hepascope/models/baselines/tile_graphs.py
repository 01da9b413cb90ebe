"""Graphs over the tiles of a batch. Every edge is an edge of one whole slide, however few of its tiles are sampled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.spatial import KDTree

from hepascope.features.bags import Bag
from hepascope.models.bag_model import BagModel
from hepascope.models.batches import Batch
from hepascope.models.cases import Case

NEIGHBOURS = 8
TOUCHING_STEPS = 1.5  # past a diagonal neighbour, and short of the next tile but one
REGION_TILES = 128
EDGE_VALUES = 2**23  # the most held for all edges at once: 32 MB


@dataclass(frozen=True)
class _Positions:
    tree: KDTree

    @cached_property
    def grid_step(self) -> float:
        """Feature files seldom state it, but most tiles have a neighbour one step away."""
        return float(np.median(self.tree.query(self.tree.data, [2])[0]))

    def nearest(self, rows: np.ndarray, count: int, reach: float = np.inf) -> np.ndarray:
        """(rows, count) rows of the nearest tiles, the tile's own included. One past the last row stands for none."""
        return self.tree.query(self.tree.data[rows], count, distance_upper_bound=reach)[1].reshape(len(rows), count)


_POSITIONS: WeakKeyDictionary[Bag, _Positions] = WeakKeyDictionary()


def _positions(bag: Bag) -> _Positions:
    if bag not in _POSITIONS:
        _POSITIONS[bag] = _Positions(KDTree(bag.coordinates()))
    return _POSITIONS[bag]


def tile_edges(batch: Batch, *, touching: bool) -> torch.Tensor:
    """(2, edges) positions among the batch's tiles: from each tile to its eight nearest, or to those that touch it."""
    edges, start = [], 0
    for case, sampled in zip(batch.cases, batch.rows, strict=True):
        for bag, rows in zip(case.bags, case.by_slide(sampled), strict=True):
            positions = _positions(bag)
            reach = TOUCHING_STEPS * positions.grid_step if touching else np.inf
            nearest = positions.nearest(rows, NEIGHBOURS + 1, reach)
            sources, columns = np.nonzero(np.isin(nearest, rows) & (nearest != rows[:, None]))
            edges.append(start + np.stack([sources, np.searchsorted(rows, nearest[sources, columns])]))
            start += len(rows)
    return torch.from_numpy(np.concatenate(edges, axis=1)).to(batch.device)


def by_channels(
    gather: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], values: torch.Tensor, edges: torch.Tensor
) -> torch.Tensor:
    """`gather(values, edges)`, which treats each channel alone, on as many channels at a time as memory allows."""
    parts = values.split(max(1, EDGE_VALUES // max(1, edges.shape[1])), dim=1)
    return torch.cat([gather(part, edges) for part in parts], dim=1)


def incoming_sum(values: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
    """For each tile, the sum of the (tiles, channels) values of the tiles that have an edge to it."""
    return torch.zeros_like(values).index_add_(0, edges[1], values.index_select(0, edges[0]))


class TileGraphModel(BagModel):
    def sample_rows(self, case: Case, most: int, random: np.random.Generator) -> np.ndarray:
        """A few round regions, since tiles drawn one by one would have lost their neighbours."""
        if case.tile_count <= most:
            return np.arange(case.tile_count)
        regions = max(1, most // REGION_TILES)
        rows, start = [], 0
        for bag, centres in zip(case.bags, case.by_slide(case.sample_rows(regions, random)), strict=True):
            rows.append(start + np.unique(_positions(bag).nearest(centres, min(most // regions, bag.tiles))))
            start += bag.tiles
        return np.concatenate(rows)
