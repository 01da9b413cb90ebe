"""Micro-Net, which scores a stack of tiles drawn from all of a patient's tissue, as if it were one slide."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from hepascope.models.cases import Case
from hepascope.models.duxplore.branch import Branch, turned
from hepascope.models.duxplore.networks import Encoder, StackBackbone, StackEncoder
from hepascope.settings import DuxploreSettings
from hepascope.tissue.classes import TUMOUR
from hepascope.tissue.pool import TilePool
from hepascope.tissue.sampling import Sampler, draw_stacks, read_stack

SCORED_DRAWS = 8

_DRAWS_AT_ONCE = 32


class MicroNet(Branch):
    def draw_scores(self, case: Case) -> np.ndarray:
        """(draws, outputs), whose mean is the case's score. Their spread is the part that the choice of tiles plays."""
        return self.score_inputs(self.fixed_inputs(case)[0])

    def start(self, cases: Sequence[Case]) -> None:
        if self.is_paper_size:
            self.build(3 * self.settings.duxplore.stack_tiles)
            return
        tiles = np.concatenate([pool.responses for case in cases for pool in _pools(case)])
        encoder = self.build(tiles.shape[1])
        assert isinstance(encoder, StackEncoder)
        encoder.centre.copy_(torch.from_numpy(tiles.mean(0, dtype=float)))
        encoder.scale.copy_(torch.from_numpy(1 / (tiles.std(0) + 1e-3)))

    def encoder(self, channels: int) -> Encoder:
        return StackBackbone(channels) if self.is_paper_size else StackEncoder(channels)

    def random_inputs(self, case: Case, random: np.random.Generator) -> Iterator[np.ndarray]:
        while True:
            for rows in self._draw(case, random, _DRAWS_AT_ONCE):
                yield turned(self._stack(case, rows), random) if self.is_paper_size else self._stack(case, rows)

    def fixed_inputs(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        draws = self._draw(case, np.random.default_rng(0), SCORED_DRAWS)
        return np.stack([self._stack(case, rows) for rows in draws]), np.ones(SCORED_DRAWS)

    def _draw(self, case: Case, random: np.random.Generator, stacks: int) -> np.ndarray:
        wanted = self.settings.duxplore
        return draw_stacks(_pools(case), random, wanted.stack_tiles, _sampler(case, wanted), stacks)

    def _stack(self, case: Case, rows: np.ndarray) -> np.ndarray:
        if self.is_paper_size:
            return read_stack(_pools(case), rows).fst
        return np.concatenate([pool.responses for pool in _pools(case)])[rows]


def stack_notes(cases: Sequence[Case], wanted: DuxploreSettings) -> list[str]:
    """Sentences on the patients whose stacks cannot be drawn as asked."""
    without_tumour = [case for case in cases if _sampler(case, wanted) != wanted.sampler]
    short = [case for case in cases if _tiles_to_draw(case, wanted) < wanted.stack_tiles]
    tiles = f"{wanted.stack_tiles}{' tumour' * (wanted.sampler == 'tumour')} tiles"
    findings = (
        (without_tumour, "no tile classed as tumour, so Micro-Net samples all their tissue by category"),
        (short, f"fewer than {tiles} to draw from, so Micro-Net sees some tiles more than once"),
    )
    return [
        f"{len(found)} of {len(cases)} patients (the first with slide {found[0].slides[0]}) have {words}."
        for found, words in findings
        if found
    ]


def _pools(case: Case) -> list[TilePool]:
    return [tissue.pool for tissue in case.tissue]


def _sampler(case: Case, wanted: DuxploreSettings) -> Sampler:
    """A patient without tumour is sampled by category, so that every sampler is compared on the same patients."""
    lacks_tumour = wanted.sampler == "tumour" and TUMOUR in _pools(case)[0].classes and not _tumour_tiles(case)
    return "category" if lacks_tumour else wanted.sampler


def _tumour_tiles(case: Case) -> int:
    return sum(pool.counts[np.array(pool.classes) == TUMOUR].sum() for pool in _pools(case))


def _tiles_to_draw(case: Case, wanted: DuxploreSettings) -> int:
    if _sampler(case, wanted) == "tumour":
        return _tumour_tiles(case)
    return sum(pool.counts.sum() for pool in _pools(case))
