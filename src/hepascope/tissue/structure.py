"""Measures of a tumour's structure on tissue maps: DuXplore's three, and PathFinder's necrosis distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hepascope.settings import DuxploreSettings
from hepascope.tissue.classes import FIBROSIS, NECROSIS, TUMOUR
from hepascope.tissue.maps import TissueMap

MARGIN_UM = DuxploreSettings().margin_um
_MIN_NODULE_CELLS = 3  # a stray misclassified tile would otherwise get a margin of a hundred times its area
_NEIGHBOURS = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Structure:
    """None where the region is empty, or where the classifier cannot find a class that the measure needs."""

    n_ratio: float | None
    fib_center: float | None
    fib_edge: float | None
    necrosis_distribution: float | None


def measure_structure(maps: Sequence[TissueMap], margin_um: float = MARGIN_UM) -> Structure:
    """Of one patient, whose slides' areas are added up before any share is taken."""
    if TUMOUR not in maps[0].findable:
        return Structure(None, None, None, None)

    def share(name: str, regions: Sequence[np.ndarray]) -> float | None:
        areas = np.sum(
            [
                each.cell_um**2 * np.array([np.sum(region & each.mask(name)), region.sum()])
                for each, region in zip(maps, regions, strict=True)
            ],
            axis=0,
        )
        return float(areas[0] / areas[1]) if areas[1] and name in maps[0].findable else None

    interiors, margins = zip(*(tumour_zones(each, margin_um) for each in maps), strict=True)
    return Structure(
        n_ratio=share(NECROSIS, [each.mask(TUMOUR) | each.mask(NECROSIS) for each in maps]),
        fib_center=share(FIBROSIS, interiors),
        fib_edge=share(FIBROSIS, margins),
        necrosis_distribution=_necrosis_distribution(maps, margin_um) if NECROSIS in maps[0].findable else None,
    )


def tumour_zones(tissue_map: TissueMap, margin_um: float = MARGIN_UM) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the tumour's interior, and of its margin: tissue within `margin_um` of the border, on either side."""
    reach = margin_um / tissue_map.cell_um
    inside = _envelope(tissue_map, max(reach / 2, 1.5))
    outside = tissue_map.tissue & ~inside
    margin = np.zeros_like(inside)
    for side, other in ((inside, outside), (outside, inside)):
        across = other & ndimage.binary_dilation(side, _NEIGHBOURS)  # so a border against glass is none
        margin |= side & _within(across, max(reach + 0.5, 1))  # the border lies half a cell before those centres
    return inside & ~margin, margin


def _envelope(tissue_map: TissueMap, radius: float) -> np.ndarray:
    """The tissue within tumour and necrosis, once gaps of up to twice `radius` cells are closed and holes filled."""
    nodules, _ = ndimage.label(tissue_map.mask(TUMOUR) | tissue_map.mask(NECROSIS), _NEIGHBOURS)
    core = (nodules > 0) & (np.bincount(nodules.ravel())[nodules] >= _MIN_NODULE_CELLS)
    if not core.any():
        return core
    # Glass takes after the nearest tissue, so that a septum which runs out at the cut edge is closed to its end.
    nearest = ndimage.distance_transform_edt(~tissue_map.tissue, return_distances=False, return_indices=True)
    pad = int(min(radius, max(core.shape))) + 1
    continued = np.pad(core[tuple(nearest)], pad, mode="edge")
    closed = ~_within(~_within(continued, radius), radius)
    return ndimage.binary_fill_holes(closed)[pad:-pad, pad:-pad] & tissue_map.tissue


def _within(mask: np.ndarray, cells: float) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask) <= cells if mask.any() else mask


def _necrosis_distribution(maps: Sequence[TissueMap], step_um: float) -> float | None:
    """Half the Morisita-Horn overlap of tumour and necrosis across windows, times the ratio of necrosis to tumour."""
    counts = np.hstack([[_window_counts(each, name, step_um) for name in (TUMOUR, NECROSIS)] for each in maps])
    if not counts[0].any():
        return None
    counts = counts[:, counts.any(axis=0)]
    tumour, necrosis = counts / counts.sum(axis=0)
    overlap = 2 * (tumour @ necrosis) / (tumour @ tumour + necrosis @ necrosis)
    return float(overlap / 2 * necrosis.sum() / tumour.sum())


def _window_counts(tissue_map: TissueMap, name: str, step_um: float) -> np.ndarray:
    """Cells of a class in half-overlapping windows of twice `step_um`, which cover every cell four times."""
    step = max(1, round(step_um / tissue_map.cell_um))
    blocks = tissue_map.mask(name).astype(int)
    for axis in (0, 1):
        blocks = np.add.reduceat(blocks, np.arange(0, blocks.shape[axis], step), axis)
    return np.lib.stride_tricks.sliding_window_view(np.pad(blocks, 1), (2, 2)).sum(axis=(2, 3)).ravel()
