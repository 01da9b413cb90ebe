"""What every source of nuclei gives: a label image and a type for each label."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

# The first five are ARGUS's, in PanNuke's order. HoVer-Net and imported files can leave a nucleus untyped.
TYPES = ("tumour", "inflammatory", "stromal", "dead", "epithelial", "untyped")
# From PanNuke's codes, where 0 is the background, to positions in TYPES.
FROM_PANNUKE = np.array([5, 0, 1, 2, 3, 4])


@dataclass(frozen=True)
class Instances:
    """`labels` is 0 outside nuclei and 1 to N inside, without gaps. `types[i]` is label i + 1's position in TYPES."""

    labels: np.ndarray
    types: np.ndarray

    @classmethod
    def present(cls, labels: np.ndarray, types: np.ndarray) -> Instances:
        """From a label image that may lack some of the N labels."""
        return cls(labels, types).select(np.bincount(labels[labels > 0], minlength=len(types) + 1)[1:] > 0)

    def select(self, keep: np.ndarray) -> Instances:
        renumbered = np.concatenate([[0], np.cumsum(keep) * keep]).astype(np.int32)
        return Instances(renumbered[self.labels], self.types[keep])

    def centres_px(self) -> np.ndarray:
        """(N, 2): x and y from the image's top-left corner, so that the first pixel's centre is at 0.5."""
        rows, columns = np.nonzero(self.labels)
        nucleus = self.labels[rows, columns] - 1
        return means(nucleus, np.stack([columns, rows], axis=1) + 0.5, len(self.types))


class Segmenter(Protocol):
    """A network with its weights, and the way from its maps to nuclei. Several threads may call one at a time."""

    mpp: float
    digest: str
    tells_tumour: bool  # Whether it tells tumour nuclei from other epithelial ones.

    def __call__(self, rgb: np.ndarray, shape: tuple[int, int]) -> Instances:
        """The nuclei of an image at `mpp`, drawn on a grid of `shape` that covers the same field."""


def means(group: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """(count, C): the mean of the rows of `values` in each group."""
    sums = np.stack([np.bincount(group, column, count) for column in values.T], axis=1)
    return sums / np.bincount(group, minlength=count).clip(min=1)[:, None]
