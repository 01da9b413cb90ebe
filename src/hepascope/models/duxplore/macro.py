"""Macro-Net, which scores a slide's tissue map. A patient's score is the mean over slides, weighted by their tissue."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from hepascope.models.cases import Case
from hepascope.models.duxplore.branch import Branch, turned
from hepascope.models.duxplore.networks import Backbone, Encoder, MapEncoder
from hepascope.tissue.classes import EMPTY
from hepascope.tissue.maps import TissueMap, load_map, mtop, mtop_shares
from hepascope.tissue.stored import SlideTissue

PAPER_SIDE, COMPACT_SIDE = 256, 32

# Some 40 kB for each slide, which every member and fold shares.
_compact_maps: WeakKeyDictionary[SlideTissue, dict[tuple[bool, bool], np.ndarray]] = WeakKeyDictionary()


class MacroNet(Branch):
    backbone: ClassVar[str] = "resnet50"
    groups: ClassVar[int] = 1

    @property
    def is_soft(self) -> bool:
        return self.settings.duxplore.soft_map

    def map_input(self, tissue: SlideTissue) -> np.ndarray:
        """(classes, side, side) float32, in the MTOP's frame."""
        is_fine = self.settings.duxplore.fine_map
        if self.is_paper_size:
            return mtop(_recent_map(tissue, is_fine), PAPER_SIDE, self.is_soft)
        known, key = _compact_maps.setdefault(tissue, {}), (is_fine, self.is_soft)
        if key not in known:
            known[key] = mtop_shares(scored_map(tissue, is_fine), COMPACT_SIDE, self.is_soft)
        return known[key].copy()

    def score_maps(self, maps: np.ndarray) -> np.ndarray:
        """(maps, outputs) for (maps, classes, side, side)."""
        return self.score_inputs(np.ascontiguousarray(maps, np.float32))

    def start(self, cases: Sequence[Case]) -> None:
        classes = cases[0].tissue[0].pool.classes
        if isinstance(encoder := self.build(len(classes)), MapEncoder):
            encoder.is_tissue[classes.index(EMPTY)] = 0

    def encoder(self, channels: int) -> Encoder:
        return Backbone(self.backbone, channels) if self.is_paper_size else MapEncoder(channels, self.groups)

    def random_inputs(self, case: Case, random: np.random.Generator) -> Iterator[np.ndarray]:
        ends = np.cumsum(_tissue_cells(case))
        while True:
            tissue = case.tissue[ends.searchsorted(random.random() * ends[-1])]
            yield turned(self.map_input(tissue), random) if self.is_paper_size else self.map_input(tissue)

    def fixed_inputs(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([self.map_input(tissue) for tissue in case.tissue]), _tissue_cells(case)


class Pathfinder(MacroNet):
    """PathFinder's MacroNet: grouped convolutions, on the classifier's probabilities in place of its verdicts."""

    backbone = "resnext50_32x4d"
    groups = 4

    @property
    def is_soft(self) -> bool:
        return True


def _tissue_cells(case: Case) -> np.ndarray:
    return np.array([tissue.pool.counts.sum() for tissue in case.tissue])


def scored_map(tissue: SlideTissue, is_fine: bool) -> TissueMap:
    """Read anew each time, since a slide's map takes a megabyte or two of memory."""
    path = tissue.fine_map_path if is_fine else tissue.map_path
    assert path
    return load_map(path)


_recent_map = lru_cache(maxsize=256)(scored_map)
