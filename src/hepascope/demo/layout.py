"""Where each tissue class lies: a tumour nodule and its surroundings, as a map without a physical size."""

from dataclasses import asdict, dataclass
from enum import IntEnum

import numpy as np

from hepascope.demo.fields import Field, Size, blur, clouds, depth, grid, mean_side, noise, shape_of
from hepascope.errors import InputError


class Tissue(IntEnum):
    TUMOUR = 0
    EMPTY = 1
    FIBROSIS = 2
    INFLAMMATION = 3
    NECROSIS = 4
    NORMAL = 5
    REACTION = 6
    STEATOSIS = 7


@dataclass(frozen=True)
class Traits:
    """What is planted in a slide, each from 0 (none) to 1 (the most that the simulator draws)."""

    necrosis: float = 0.4
    central_fibrosis: float = 0.4
    edge_fibrosis: float = 0.4
    inflammation: float = 0.4
    steatosis: float = 0.4
    atypia: float = 0.4
    mixed: float = 0.0  # the share of the tumour that grows like the other subtype

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value <= 1:
                raise InputError(f"The trait {name} is {value}; give a value from 0 to 1.")


@dataclass(frozen=True, eq=False)
class Layout:
    classes: Field  # uint8 values of Tissue
    nodule_depth: Field  # distance inside the nodule's border, as a share of the mean side; negative outside
    other_subtype: Field  # the tumour that grows like the other subtype


def draw_layout(rng: np.random.Generator, size: Size, traits: Traits) -> Layout:
    """A map of `size` cells. Each trait sets an exact share of its region; chance decides only the shapes."""
    (rows, columns), side = shape_of(size), mean_side(size)
    x, y = (axis / (cells - 1) * 2 - 1 for axis, cells in zip(grid(size), (columns, rows), strict=True))
    rounded_square = (x**4 + y**4) ** 0.25
    frame = 0.5 * np.clip(np.maximum(abs(x), abs(y)) - 0.9, 0, None) / 0.1  # keeps a rim of glass
    tissue = _top(0.07 * clouds(rng, size, side / 3) - rounded_square - frame, np.ones_like(x, dtype=bool), 0.72)

    bearing = rng.uniform(0, 2 * np.pi)
    if rows < columns:  # a needle passes through liver, and ends in the middle of the nodule
        off_centre = np.hypot(x - np.sign(np.cos(bearing)), y * rows / columns)
    else:
        off_centre = np.hypot(x - 0.3 * np.cos(bearing), y - 0.3 * np.sin(bearing))
    growth = 0.08 * clouds(rng, size, side / 4) - off_centre
    grown = growth >= growth[_top(growth, tissue, rng.uniform(0.55, 0.65))].min()  # on into the glass: a cut is no edge
    nodule_depth = (depth(grown) - depth(~grown)) / side
    nodule = grown & tissue

    classes = np.full((rows, columns), Tissue.EMPTY, dtype=np.uint8)
    classes[tissue] = Tissue.NORMAL
    classes[nodule] = Tissue.TUMOUR

    def plant(kind: Tissue, score: Field, region: Field, share: float) -> None:
        """Turn `share` of `region` into `kind`, at the cost of whatever tumour or liver scores highest."""
        free = region & ((classes == Tissue.TUMOUR) | (classes == Tissue.NORMAL))
        classes[_top(score, free, share * region.sum() / max(free.sum(), 1))] = kind

    capsule = 0.012 * clouds(rng, size, side / 3) - abs(nodule_depth + 0.01)
    plant(Tissue.FIBROSIS, capsule, tissue, 0.2 * traits.edge_fibrosis)
    septa = -abs(noise(rng, size, side / 3))
    plant(Tissue.FIBROSIS, nodule_depth + 0.09 * blur(septa, side / 100), nodule, 0.2 * traits.central_fibrosis)
    plant(
        Tissue.NECROSIS, clouds(rng, size, side / 5) + 12 * nodule_depth.clip(max=0.16), nodule, 0.32 * traits.necrosis
    )
    aggregates = clouds(rng, size, side / 7) - 10 * abs(nodule_depth + 0.03)
    plant(Tissue.INFLAMMATION, aggregates, tissue, 0.17 * traits.inflammation)
    liver = classes == Tissue.NORMAL
    plant(Tissue.REACTION, clouds(rng, size, side / 4), liver, 0.14)
    plant(Tissue.STEATOSIS, clouds(rng, size, side / 3), liver, 0.45 * traits.steatosis)
    return Layout(classes, nodule_depth, _top(clouds(rng, size, side / 1.5), classes == Tissue.TUMOUR, traits.mixed))


def _top(score: Field, region: Field, share: float) -> Field:
    """The highest-scoring `share` of `region`."""
    cells = np.flatnonzero(region)
    chosen = np.zeros(region.shape, dtype=bool)
    chosen.flat[cells[np.argsort(-score.flat[cells])[: round(share * len(cells))]]] = True
    return chosen
