"""The baseline that knows how much there is of each tissue, but not where it lies."""

import numpy as np

from hepascope.models.cases import Case
from hepascope.models.linear import Ridge


class Fractions(Ridge):
    def describe(self, case: Case) -> np.ndarray:
        counts = np.sum([tissue.pool.counts for tissue in case.tissue], axis=0)
        return counts / counts.sum()
