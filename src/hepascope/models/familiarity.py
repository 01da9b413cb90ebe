"""How far a slide lies from a model's training slides, as another stain, scanner or organ would."""

from collections.abc import Collection, Iterable, Sequence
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
MOST_AXES = 128
MOST_ADDED_VARIANCE = 0.6  # of a standardised feature


@dataclass(frozen=True)
class Familiarity:
    """Mahalanobis distance of a slide's mean features: along the main axes of the training slides, and beside them."""

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (axes, width)
    variances: np.ndarray  # along each axis, and last of each remaining direction
    limit: np.ndarray  # () the distance that FAMILIAR_SHARE of held-out patients' slides stay within

    @classmethod
    def fit(cls, patients: Sequence[Case]) -> Familiarity:
        slides = np.array([Case((bag,)) for case in patients for bag in case.bags])
        folds = np.array([number % FOLDS for number, case in enumerate(patients) for _ in case.bags])
        # With few slides for each feature the smallest axes are noise, which must not decide the distance.
        added = min((len(slides[0].mean) / len(slides)) ** 2, MOST_ADDED_VARIANCE)
        held_out = [cls._of(slides[folds != fold], added).distances(slides[folds == fold]) for fold in np.unique(folds)]
        return replace(cls._of(slides, added), limit=np.array(np.quantile(np.concatenate(held_out), FAMILIAR_SHARE)))

    @classmethod
    def _of(cls, slides: Iterable[Case], added_variance: float) -> Familiarity:
        means = np.array([case.mean for case in slides])
        centre, spread = means.mean(axis=0), means.std(axis=0)
        scale = 1 / np.maximum(spread, 1e-3 * spread.mean() + 1e-12)
        _, singular, axes = np.linalg.svd((means - centre) * scale, full_matrices=False)
        count, variances = min(MOST_AXES, len(axes) - 1), singular**2 / len(means)
        rest = variances[count:].sum() / (len(centre) - count)
        return cls(centre, scale, axes[:count], np.r_[variances[:count], rest] + added_variance, np.array(1.0))

    def distances(self, slides: Collection[Case]) -> np.ndarray:
        """Above 1 is far. The mean of a few tiles strays further by chance, and is allowed to."""
        standard = (np.array([case.mean for case in slides]) - self.centre) * self.scale
        along = standard @ self.axes.T
        beside = ((standard - along @ self.axes) ** 2).sum(axis=1)
        allowance = 1 + np.array([case.tile_count for case in slides]) ** -0.5
        return np.sqrt(np.column_stack([along**2, beside]) @ (1 / self.variances) / allowance) / max(self.limit, 1e-9)

    def save(self, folder: Path) -> None:
        with replacing(folder / FAMILIARITY) as scratch:
            scratch.write_bytes(
                safetensors.numpy.save({key: np.array(value, order="C") for key, value in asdict(self).items()})
            )

    @classmethod
    def load(cls, folder: Path) -> Familiarity:
        return cls(**{key: tensor.numpy() for key, tensor in load_tensors(folder / FAMILIARITY).items()})
