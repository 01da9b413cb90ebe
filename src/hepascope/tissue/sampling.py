"""Drawing tiles from pools: the FST that Micro-Net takes, and examples of one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from hepascope.errors import InputError, UnsuitableSlideError
from hepascope.tissue.classes import TUMOUR
from hepascope.tissue.pool import TilePool

Sampler = Literal["category", "random", "tumour"]
_EXAMPLE_TILES = 32


@dataclass(frozen=True, eq=False)
class TileStack:
    tiles: np.ndarray
    """(N, size, size, 3) uint8, sorted by class and in random order within a class."""
    labels: np.ndarray
    """(N,) positions in the pools' classes."""
    repeats: int
    """How many tiles repeat an earlier one, because there were too few to draw from."""

    @property
    def fst(self) -> np.ndarray:
        """(3N, size, size) uint8: red, green and blue of the first tile, then of the second, and so on."""
        return self.tiles.transpose(0, 3, 1, 2).reshape(-1, *self.tiles.shape[1:3])


def sample_stack(
    pools: Sequence[TilePool], rng: np.random.Generator, count: int = 27, sampler: Sampler = "category"
) -> TileStack:
    """`count` tiles from one patient's pools, drawn as if from all the tissue of those slides."""
    return read_stack(pools, draw_stacks(pools, rng, count, sampler)[0])


def draw_stacks(
    pools: Sequence[TilePool], rng: np.random.Generator, count: int, sampler: Sampler, stacks: int = 1
) -> np.ndarray:
    """(stacks, count) rows of the pools laid end to end, without reading a pixel."""
    if count < 1 or sampler not in get_args(Sampler):
        raise InputError(f"Cannot draw {count} tiles by {sampler!r}. Give 1 or more, by category, random or tumour.")
    counts = np.sum([pool.counts for pool in pools], axis=0)
    if sampler == "tumour":
        counts = counts * _tumour_only(pools, counts)
    counts = counts * -(-count // counts.sum())  # with too few tiles, each may be drawn several times
    if sampler == "category":
        slots = np.tile(category_slots(counts, count), (stacks, 1))
    else:
        slots = rng.multivariate_hypergeometric(counts, count, size=stacks)
    most = slots.max(axis=0)
    labels = np.flatnonzero(most).tolist()
    drawn = np.hstack([_draw(pools, label, most[label], rng, stacks) for label in labels])
    kept = np.hstack([np.arange(most[label]) < slots[:, [label]] for label in labels])
    return drawn[kept].reshape(stacks, count)


def read_stack(pools: Sequence[TilePool], rows: np.ndarray) -> TileStack:
    """The tiles of one of `draw_stacks`' stacks."""
    labels = np.concatenate([pool.labels for pool in pools])[rows]
    return TileStack(_read(pools, rows), labels, repeats=len(rows) - len(np.unique(rows)))


def category_slots(counts: np.ndarray, total: int) -> np.ndarray:
    """Each class's share of `total`, rounded down, then one more for the largest classes until none is left.

    `total` must not exceed the sum of `counts`.
    """
    slots = total * counts // counts.sum()
    largest_first = np.argsort(-counts, kind="stable")
    with_spare_tiles = largest_first[(slots < counts)[largest_first]]
    slots[with_spare_tiles[: total - slots.sum()]] += 1
    return slots


def example_tiles(pools: Sequence[TilePool], name: str) -> np.ndarray:
    """Up to 32 tiles (n, size, size, 3) of one class, from slides in proportion to how much of them it makes up.

    They are drawn at random: the most typical tiles would make a mixed pattern look pure.
    """
    label = pools[0].classes.index(name)
    count = min(_EXAMPLE_TILES, sum(int(np.count_nonzero(pool.labels == label)) for pool in pools))
    if not count:
        return pools[0].read([0])[:0]
    slide_weights = [1 / pool.counts.sum() for pool in pools]
    return _read(pools, _draw(pools, label, count, np.random.default_rng(0), 1, slide_weights)[0])


def _tumour_only(pools: Sequence[TilePool], counts: np.ndarray) -> np.ndarray:
    is_tumour = np.array(pools[0].classes) == TUMOUR
    if not is_tumour.any():
        raise InputError("Tumour-only sampling needs a class named tumour. Name the tissue with `hepascope teach`.")
    if not counts[is_tumour].any():
        slides = ", ".join(pool.path.stem for pool in pools)
        raise UnsuitableSlideError(
            f"No tile of {slides} is classed as tumour, so tumour-only sampling has none to draw."
        )
    return is_tumour


def _draw(
    pools: Sequence[TilePool],
    label: int,
    count: int,
    rng: np.random.Generator,
    stacks: int,
    slide_weights: Sequence[float] = (),
) -> np.ndarray:
    """(stacks, count) rows. Within a stack, no tile comes twice before all have come once."""
    candidates = np.flatnonzero(np.concatenate([pool.labels for pool in pools]) == label)
    owner = _owners(pools)[candidates]
    on_slide = np.array([pool.counts[label] for pool in pools]) * (slide_weights or 1)
    stands_for = on_slide[owner] / np.bincount(owner)[owner]
    # The order in which exponential clocks of these rates ring is a weighted draw without replacement.
    order = np.argsort(rng.standard_exponential((stacks, len(candidates))) / stands_for, axis=1)
    return candidates[order[:, np.arange(count) % len(candidates)]]


def _owners(pools: Sequence[TilePool]) -> np.ndarray:
    return np.repeat(np.arange(len(pools)), [len(pool.labels) for pool in pools])


def _read(pools: Sequence[TilePool], rows: np.ndarray) -> np.ndarray:
    owners = _owners(pools)
    owner = owners[rows]
    parts = [pools[i].read(rows[owner == i] - np.searchsorted(owners, i)) for i in np.unique(owner)]
    return np.concatenate(parts)[np.argsort(np.argsort(owner, kind="stable"))]
