"""How far a slide lies from a model's training slides, as another stain, scanner or organ would."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from hepascope.models.card import FAMILIARITY
from hepascope.models.cases import Case
from hepascope.runtime.weights import load_tensors
from hepascope.store.atomic import replacing

FAMILIAR_SHARE = 0.95
FOLDS = 10
MOST_AXES, SLIDES_PER_AXIS = 128, 3


@dataclass(frozen=True)
class Familiarity:
    """Mahalanobis distance of a slide's mean features: along the main axes of the training slides, and beside them."""

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (axes, width)
    variances: np.ndarray  # along each axis, and last of each remaining direction
    limit: np.ndarray  # () the distance that FAMILIAR_SHARE of held-out patients' slides stay within

    @classmethod
    def fit(cls, patients: Sequence[Case]) -> "Familiarity":
        means = np.array([bag.mean for case in patients for bag in case.bags])
        folds = np.array([number % FOLDS for number, case in enumerate(patients) for _ in case.bags])
        held_out = [cls._of(means[folds != fold])._distances(means[folds == fold]) for fold in np.unique(folds)]
        return replace(cls._of(means), limit=np.array(np.quantile(np.concatenate(held_out), FAMILIAR_SHARE)))

    @classmethod
    def _of(cls, means: np.ndarray) -> "Familiarity":
        centre, spread = means.mean(axis=0), means.std(axis=0)
        scale = 1 / np.maximum(spread, 1e-3 * spread.mean() + 1e-12)
        _, singular, axes = np.linalg.svd((means - centre) * scale, full_matrices=False)
        count, variances = min(MOST_AXES, len(means) // SLIDES_PER_AXIS, len(centre) - 1), singular**2 / len(means)
        rest = variances[count:].sum() / (len(centre) - count)
        return cls(centre, scale, axes[:count], np.maximum(np.r_[variances[:count], rest], 1e-9), np.array(1.0))

    def distances(self, slides: Sequence[Case]) -> np.ndarray:
        """Above 1 is far."""
        return self._distances(np.array([case.mean for case in slides])) / max(self.limit, 1e-9)

    def _distances(self, means: np.ndarray) -> np.ndarray:
        standard = (means - self.centre) * self.scale
        along = standard @ self.axes.T
        beside = ((standard - along @ self.axes) ** 2).sum(axis=1)
        return np.sqrt(np.column_stack([along**2, beside]) @ (1 / self.variances))

    def save(self, folder: Path) -> None:
        with replacing(folder / FAMILIARITY) as scratch:
            scratch.write_bytes(
                safetensors.numpy.save({key: np.array(value, order="C") for key, value in asdict(self).items()})
            )

    @classmethod
    def load(cls, folder: Path) -> "Familiarity":
        return cls(**{key: tensor.numpy() for key, tensor in load_tensors(folder / FAMILIARITY).items()})
