"""Which tissue raises or lowers Macro-Net's risk: each window of the map is hidden, and the map scored again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import pandas as pd
from scipy import ndimage

from hepascope.explain.heat import Heat, is_current, load_heat
from hepascope.explain.subjects import Subjects
from hepascope.models.duxplore.macro import MacroNet, scored_map
from hepascope.models.fold import FoldModel
from hepascope.models.tasks import RiskScale
from hepascope.runtime.progress import progress
from hepascope.store.fingerprint import fingerprint
from hepascope.tissue.classes import EMPTY, FIBROSIS, TUMOUR
from hepascope.tissue.maps import TissueMap, mtop_square_um
from hepascope.tissue.stored import SlideTissue
from hepascope.tissue.structure import tumour_zones

MODEL = "macro-net"
VERSION = 2
WINDOWS_PER_SIDE = 16
_SHIFTS = ((0, 0), (1, 1), (0, 1), (1, 0))  # in half windows: four grids, which together have a stride of half a window
_CHUNK_VALUES = 2**22

Voters = Sequence[tuple[MacroNet, float]]  # each network, and the risk that a unit of its score adds


def store_occlusion(subjects: Subjects) -> None:
    """Leave a heat map of every slide in `subjects.folder`. Models are loaded only if one is missing or outdated."""
    wanted = fingerprint(VERSION, subjects.fingerprints[MODEL])
    slides = (slide for case in subjects.cases.values() for slide in case.slides)
    missing = {slide for slide in slides if not is_current(subjects.folder, "occlusion", slide, wanted)}
    if not missing:
        return
    with progress("Occlusion maps", len(missing)) as advance:
        for folds, patients in subjects.panels(MODEL):
            for case in map(subjects.cases.__getitem__, patients):
                for slide, tissue in zip(case.slides, case.tissue, strict=True):
                    if slide in missing:
                        occlusion_heat(folds, tissue, wanted).save(subjects.folder, slide)
                        advance(1)


def occlusion_heat(folds: Sequence[FoldModel], tissue: SlideTissue, made_from: str) -> Heat:
    """Of the slide scored alone, on the cells of its tissue map, and relative to the slide's average cell."""
    voters = [
        (cast(MacroNet, member), 1 / (len(folds) * len(fold.members) * cast(RiskScale, fold.scale).deviation))
        for fold in folds
        for member in fold.members
    ]
    network = voters[0][0]
    tissue_map = scored_map(tissue, network.settings.duxplore.fine_map)
    drops = risk_drops(voters, network.map_input(tissue), tissue_map.classes.index(EMPTY))
    *corner_um, side_um = mtop_square_um(tissue_map)
    offset_um = np.subtract(tissue_map.origin_um, corner_um)[::-1, None, None]
    centres_um = offset_um + (np.indices(tissue_map.labels.shape) + 0.5) * tissue_map.cell_um
    values = ndimage.map_coordinates(drops, centres_um * len(drops) / side_um - 0.5, order=1, mode="nearest")
    values[~tissue_map.tissue] = np.nan
    # Hiding any window draws new borders, which move the score by themselves. For a linear model this mean is zero.
    values -= np.nanmean(values)
    return Heat("occlusion", values, tissue_map.cell_um, tissue_map.origin_um, made_from)


def risk_drops(voters: Voters, image: np.ndarray, empty: int) -> np.ndarray:
    """(side, side): the risk of the map (classes, side, side) minus its risk with a window there hidden.

    A window's tissue is replaced by the slide's average mix. Glass would punch a hole in the tumour, which a network
    that has learnt to fear necrosis reads as more of it.
    The networks share out the four grids instead of each scoring all, which costs a quarter.
    """
    side = image.shape[1]
    window = side // WINDOWS_PER_SIDE
    tissue = np.delete(image, empty, axis=0).sum(axis=0)
    average = image.sum(axis=(1, 2), keepdims=True) / tissue.sum() * tissue
    average[empty] = image[empty]
    drops = np.zeros((side, side))
    for index, (network, weight) in enumerate(voters):
        whole = network.score_maps(image[None])[0, 0]
        shifts = _SHIFTS[index % len(_SHIFTS) :: len(voters)]
        for shift in shifts:
            rows, columns = (np.arange(side) + np.array(shift)[:, None] * (window // 2)) // window
            window_at = rows[:, None] * side + columns
            windows, drop = np.unique(window_at[tissue > 0]), np.zeros(window_at.max() + 1)
            for chunk in np.array_split(windows, -(-len(windows) * image.size // _CHUNK_VALUES)):
                occluded = np.where(window_at == chunk[:, None, None, None], average, image)
                drop[chunk] = whole - network.score_maps(occluded)[:, 0]
            drops += weight / len(shifts) * drop[window_at]
    return drops


def heat_by_region(subjects: Subjects) -> pd.DataFrame:
    """By patient, the mean occlusion value in each kind of tissue; NaN where they have none of it."""
    settings, rows = subjects.settings.duxplore, {}
    for patient, case in subjects.cases.items():
        found = defaultdict(list)
        for slide, tissue in zip(case.slides, case.tissue, strict=True):
            heat = stored_heat(subjects, slide)
            for name, region in _regions(scored_map(tissue, settings.fine_map), settings.margin_um):
                found[name].append(heat.values[region])
        joined = {name: np.concatenate(parts) for name, parts in found.items()}
        rows[patient] = {name: float(cells.mean()) if len(cells) else np.nan for name, cells in joined.items()}
    return pd.DataFrame.from_dict(rows, orient="index").dropna(axis="columns", how="all")


def stored_heat(subjects: Subjects, slide: str) -> Heat:
    heat = load_heat(subjects.folder, "occlusion", slide)
    assert heat, "store_occlusion comes first"
    return heat


def _regions(tissue_map: TissueMap, margin_um: float) -> Iterator[tuple[str, np.ndarray]]:
    for name in tissue_map.findable:
        mask = tissue_map.mask(name)
        if name == FIBROSIS and TUMOUR in tissue_map.findable:
            interior, margin = tumour_zones(tissue_map, margin_um)
            yield "fibrosis in the tumour's centre", mask & interior
            yield "fibrosis at the tumour's edge", mask & margin
            yield "other fibrosis", mask & ~interior & ~margin
        elif name != EMPTY:
            yield name, mask
