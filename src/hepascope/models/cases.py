"""Patients as models see them. One rule pools a patient's slides: their tissue is taken together, as if it were one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hepascope.features.bags import Bag

if TYPE_CHECKING:
    from hepascope.nuclei.stored import SlideWindows
    from hepascope.tissue.stored import SlideTissue


@dataclass(frozen=True, eq=False)
class Case:
    """The inputs of one patient, or of one slide scored alone. It never holds an outcome.

    Each tuple has an item for each slide, or is empty because no model needs it.
    """

    bags: tuple[Bag, ...] = ()
    tissue: tuple[SlideTissue, ...] = ()
    windows: tuple[SlideWindows, ...] = ()
    slides: tuple[str, ...] = ()
    covariates: Mapping[str, float | str | None] = field(default_factory=dict)
    site: str | None = None

    @cached_property
    def mean(self) -> np.ndarray:
        return np.average([bag.mean for bag in self.bags], axis=0, weights=[bag.tiles for bag in self.bags])

    @cached_property
    def variance(self) -> np.ndarray:
        mean = self.mean
        spread = [bag.variance + (bag.mean - mean) ** 2 for bag in self.bags]
        return np.average(spread, axis=0, weights=[bag.tiles for bag in self.bags])

    @cached_property
    def tile_count(self) -> int:
        return sum(bag.tiles for bag in self.bags)

    def tiles(self) -> np.ndarray:
        """(tiles, width), slide after slide. It may be the bag's own array, and so must be left unchanged."""
        return _all_tiles(self)

    def sample_rows(self, most: int, random: np.random.Generator) -> np.ndarray:
        """Ascending rows of `tiles()`."""
        count = self.tile_count
        return np.arange(count) if count <= most else np.sort(random.choice(count, most, replace=False))

    def read(self, rows: np.ndarray) -> np.ndarray:
        """`tiles()[rows]`, without reading the other tiles. Rows must ascend."""
        if len(rows) == self.tile_count:
            return self.tiles()
        return np.concatenate(
            [bag.read(own) for bag, own in zip(self.bags, self.by_slide(rows), strict=True) if len(own)]
        )

    def by_slide(self, rows: np.ndarray) -> list[np.ndarray]:
        """Ascending rows of `tiles()`, as rows of each slide's own bag."""
        starts = np.cumsum([0, *(bag.tiles for bag in self.bags[:-1])])
        return [
            own - start for own, start in zip(np.split(rows, np.searchsorted(rows, starts[1:])), starts, strict=True)
        ]


@lru_cache(maxsize=1)  # a fold's models score one case in turn, and so share one read of it
def _all_tiles(case: Case) -> np.ndarray:
    return case.bags[0].read() if len(case.bags) == 1 else np.concatenate([bag.read() for bag in case.bags])


@dataclass(frozen=True, eq=False)
class Labelled:
    """Cases with their outcomes, row for row."""

    cases: Sequence[Case]
    outcomes: pd.DataFrame
    part_scores: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each of a model's parts, every case's score from the inner split in which it was not trained on."""

    def __len__(self) -> int:
        return len(self.cases)

    def where(self, chosen: np.ndarray) -> Labelled:
        part_scores = {name: scores[chosen] for name, scores in self.part_scores.items()}
        return Labelled(list(compress(self.cases, chosen)), self.outcomes[chosen], part_scores)


def patient_cases(patient_of_slide: pd.Series, slides: Mapping[str, Case]) -> dict[str, Case]:
    """A case for each patient, from a series of patients indexed by slide, and each slide's own case."""
    groups = patient_of_slide.sort_index().groupby(patient_of_slide)
    return {str(patient): _pooled([slides[slide] for slide in own.index]) for patient, own in groups}


def _pooled(slides: Sequence[Case]) -> Case:
    keys = ("bags", "tissue", "windows", "slides")
    joined: dict = {key: tuple(item for slide in slides for item in getattr(slide, key)) for key in keys}
    return Case(**joined, covariates=slides[0].covariates, site=slides[0].site)
