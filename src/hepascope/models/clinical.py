"""Models of what the clinic knows without slides: covariates, or just the hospital."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import rankdata

from hepascope.cohort.values import value_key
from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Tensors
from hepascope.models.linear import Ridge

FEWEST_OF_A_LEVEL = 5
KNOTS = 21

Value = float | str | None


class Clinical(Ridge):
    """A number counts by its rank among the training patients', so that a skewed one such as AFP needs no transform.

    A missing value counts as the average. That it is missing is not used, since that mostly tells hospitals apart.
    """

    codings: list[np.ndarray]  # one for each covariate

    def values(self, case: Case) -> list[Value]:
        return [case.covariates[name] for name in sorted(case.covariates)]

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        self.codings = [_coding(column) for column in zip(*map(self.values, train.cases), strict=True)]
        super().fit(train, validation, seed)

    def describe(self, case: Case) -> np.ndarray:
        return np.hstack([_encoded(*pair) for pair in zip(self.values(case), self.codings, strict=True)])

    def save(self) -> Tensors:
        return {**super().save(), **{f"coding {i}": torch.from_numpy(each) for i, each in enumerate(self.codings)}}

    def load(self, tensors: Tensors) -> None:
        super().load(tensors)
        count = sum(key.startswith("coding ") for key in tensors)
        self.codings = [tensors[f"coding {index}"].numpy() for index in range(count)]


class SiteOnly(Clinical):
    def values(self, case: Case) -> list[Value]:
        return [case.site]


def _coding(column: Sequence[Value]) -> np.ndarray:
    """For numbers two rows, knots and their ranks. For categories three: codes, shares, and zeros to mark the kind."""
    known = [value for value in column if value is not None]
    if known and isinstance(known[0], str):
        counts = Counter(_code(str(value)) for value in known)
        if common := sorted(code for code, count in counts.items() if count >= FEWEST_OF_A_LEVEL):
            return np.array([common, [counts[code] / len(known) for code in common], np.zeros(len(common))])
    elif known:
        numbers = np.sort(np.array(known, dtype=float))
        chosen = np.linspace(0, len(numbers) - 1, KNOTS).round().astype(int)
        return np.unique([numbers[chosen], (rankdata(numbers)[chosen] - 0.5) / len(numbers) - 0.5], axis=1)
    return np.zeros((3, 1))


def _encoded(value: Value, coding: np.ndarray) -> np.ndarray:
    if len(coding) == 2:
        return np.atleast_1d(0.0 if value is None else np.interp(float(value), coding[0], coding[1]))
    return coding[1] if value is None else (coding[0] == _code(str(value))).astype(float)


def _code(level: str) -> float:
    """A level as a number that a tensor holds exactly."""
    return float(int(hashlib.sha256(value_key(level).encode()).hexdigest()[:12], 16))
