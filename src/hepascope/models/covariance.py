"""Ridge models on how a patient's tiles are distributed.

A stain or a scanner moves all of a slide's tiles alike, which changes their mean but hardly their covariance. Its
matrix logarithm keeps the largest difference, often tumour against the rest, from drowning the smaller ones.
"""

from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch

from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Tensors
from hepascope.models.linear import Ridge

AXES = 64  # kept of each case, and then of the training set
MOST_TILES = 4096
MOST_CASES = 256  # enough to find the training set's axes
SHARE_FLOOR = 0.002  # of a case's variance; an axis with less fades out


class Covariance(Ridge):
    standardises = False
    centres: ClassVar[bool] = True
    # A case's factor depends on that case alone, so every member and fold shares it.
    factors: ClassVar[WeakKeyDictionary[Case, np.ndarray]] = WeakKeyDictionary()
    axes: np.ndarray  # (width, AXES at most), along which the training patients' tiles vary most

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        chosen = np.random.default_rng(seed).permutation(len(train))[:MOST_CASES]
        self.axes = _main_axes(np.concatenate([self._factor(train.cases[row]) for row in chosen]))[0]
        super().fit(train, validation, seed)

    def describe(self, case: Case) -> np.ndarray:
        projected = self._factor(case) @ self.axes
        matrix = projected.T @ projected
        np.fill_diagonal(matrix, matrix.diagonal() / 2**0.5)  # so that one triangle has the whole's geometry
        return matrix[np.tri(len(matrix), dtype=bool)]

    def save(self) -> Tensors:
        return {**super().save(), "axes": torch.from_numpy(self.axes)}

    def load(self, tensors: Tensors) -> None:
        super().load(tensors)
        self.axes = tensors["axes"].numpy()

    def _factor(self, case: Case) -> np.ndarray:
        if case not in self.factors:
            tiles = case.read(case.sample_rows(MOST_TILES, np.random.default_rng(0)))
            centred = tiles - tiles.mean(0, dtype=float).astype(np.float32) if self.centres else tiles
            self.factors[case] = logarithm_factor(centred)
        return self.factors[case]


class Moments(Covariance):
    """About zero, so that it holds the mean as well, and the products of the mean's features."""

    centres = False
    factors: ClassVar[WeakKeyDictionary[Case, np.ndarray]] = WeakKeyDictionary()


def logarithm_factor(rows: np.ndarray) -> np.ndarray:
    """(axes, width) F, where FᵀF is log(I + rowsᵀ rows / floor) at unit norm. Rows of zeros give no axes."""
    axes, squares = _main_axes(rows)
    kept = squares > 1e-6 * squares.sum()
    logarithms = np.log1p(squares[kept] / (SHARE_FLOOR * squares.sum()))
    return (axes[:, kept] * np.sqrt(logarithms / np.linalg.norm(logarithms))).T


def _main_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(width, axes) and the sum of squares along each, by subspace iteration: its cost grows only as the width."""
    span = np.random.default_rng(0).standard_normal((rows.shape[1], AXES), dtype=np.float32)
    for _ in range(3):
        span = np.linalg.qr(rows.T @ (rows @ span)).Q
    projected = rows @ span
    squares, rotation = np.linalg.eigh(projected.T @ projected)
    return span @ rotation, squares
