"""A Gaussian-kernel model on mean tile features.

Random Fourier features (Rahimi and Recht, 2007) stand in for the kernel, so the saved model holds no patient's features.
"""

from functools import lru_cache

import numpy as np
import torch

from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Tensors
from hepascope.models.linear import Ridge

WAVES = 1024


class Kernel(Ridge):
    standardises = False
    centre: np.ndarray
    scale: np.ndarray
    seed: int

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        means = np.array([case.mean for case in train.cases])
        self.centre, spread, self.seed = means.mean(0), means.std(0), seed
        varies = spread > 1e-9 * np.abs(self.centre)
        # Two typical patients then have a likeness of 1/e.
        self.scale = 1 / np.where(varies, spread * np.sqrt(varies.sum()), np.inf)
        super().fit(train, validation, seed)

    def describe(self, case: Case) -> np.ndarray:
        phases = ((case.mean - self.centre) * self.scale).astype(np.float32) @ _frequencies(len(self.scale), self.seed)
        return np.concatenate([np.cos(phases), np.sin(phases)])

    def save(self) -> Tensors:
        own = {"centre": self.centre, "scale": self.scale, "seed": self.seed}
        return {**super().save(), **{key: torch.tensor(value) for key, value in own.items()}}

    def load(self, tensors: Tensors) -> None:
        super().load(tensors)
        self.centre, self.scale, self.seed = tensors["centre"].numpy(), tensors["scale"].numpy(), int(tensors["seed"])


@lru_cache(maxsize=32)
def _frequencies(width: int, seed: int) -> np.ndarray:
    """Drawn anew rather than stored, by the generator whose stream NumPy promises never to change."""
    return np.random.RandomState(seed).standard_normal((width, WAVES)).astype(np.float32)
