"""Several patients' bags in one step. Their tiles lie end to end, and are padded only to be compared within a bag."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from hepascope.models.cases import Case


@dataclass(frozen=True, eq=False)
class Batch:
    cases: Sequence[Case]
    rows: Sequence[np.ndarray]  # ascending rows of each case's tiles
    device: torch.device

    @classmethod
    def whole(cls, cases: Sequence[Case], device: torch.device) -> Batch:
        return cls(cases, [np.arange(case.tile_count) for case in cases], device)

    def __len__(self) -> int:
        return len(self.cases)

    def features(self) -> torch.Tensor:
        """(tiles, width), a copy on the CPU."""
        bags = [case.read(rows) for case, rows in zip(self.cases, self.rows, strict=True)]
        return torch.from_numpy(np.concatenate(bags))

    def where(self, kept: torch.Tensor) -> Batch:
        """The batch with only the tiles that a (tiles,) mask keeps."""
        masks = np.split(kept.cpu().numpy(), np.cumsum(self.sizes[:-1]))
        return Batch(self.cases, [rows[mask] for rows, mask in zip(self.rows, masks, strict=True)], self.device)

    @cached_property
    def sizes(self) -> list[int]:
        return [len(rows) for rows in self.rows]

    @cached_property
    def counts(self) -> torch.Tensor:
        """(bags, 1): the sizes, to compare with padded values."""
        return torch.tensor(self.sizes, device=self.device)[:, None]

    @cached_property
    def starts(self) -> torch.Tensor:
        """(bags, 1): where each bag's first tile lies."""
        return self.counts.cumsum(0) - self.counts

    @cached_property
    def is_tile(self) -> torch.Tensor:
        """(bags, longest): False at padding."""
        return torch.arange(max(self.sizes), device=self.device) < self.counts

    def padded(self, values: torch.Tensor, fill: float = 0) -> torch.Tensor:
        """(tiles, width) in, (bags, longest, width) out."""
        if self._is_ragged:
            shape = len(self) * max(self.sizes), values.shape[1]
            values = values.new_full(shape, fill).index_copy_(0, self._slots, values)
        return values.unflatten(0, (len(self), -1))

    def by_bag(self, scores: torch.Tensor) -> torch.Tensor:
        """(tiles, heads) in, (bags, heads, longest) out, padded so that no softmax or maximum sees the padding."""
        return self.padded(scores, -torch.inf).mT

    def pool(self, tiles: torch.Tensor, attention: torch.Tensor) -> torch.Tensor:
        """(bags, heads, width): each bag's tiles, weighted by the softmax of its (bags, heads, longest) attention."""
        if not self._is_ragged:
            return attention.softmax(-1) @ self.padded(tiles)
        heads = attention.softmax(-1).transpose(0, 1).flatten(1).index_select(1, self._slots)
        every, starts = torch.arange(len(tiles), device=self.device), self.starts[:, 0]
        sums = [functional.embedding_bag(every, tiles, starts, mode="sum", per_sample_weights=own) for own in heads]
        return torch.stack(sums, dim=1)

    @property
    def _is_ragged(self) -> bool:
        return min(self.sizes) < max(self.sizes)

    @cached_property
    def _slots(self) -> torch.Tensor:
        slots = np.flatnonzero(np.arange(max(self.sizes)) < np.array(self.sizes)[:, None])
        return torch.from_numpy(slots).to(self.device)
