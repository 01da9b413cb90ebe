"""A tissue classifier, whatever its source: it never changes, and its id follows from its content."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Literal

import numpy as np
import safetensors.numpy
from scipy.special import softmax

from hepascope.errors import InputError
from hepascope.features.space import FeatureSpace
from hepascope.settings import Strict
from hepascope.store.atomic import replacing, write_text
from hepascope.store.fingerprint import fingerprint
from hepascope.tissue.classes import CLASSES, EMPTY

CARD, WEIGHTS = "classifier.json", "classifier.safetensors"


class ClassifierCard(Strict):
    source: Literal["patterns", "named patterns", "annotations", "PaSegNet", "PathFinder maps"]
    outputs: tuple[str, ...]
    """The class of each output. Several outputs may share a class, and a class may have none."""
    space: FeatureSpace | None = None
    """The tile features that it takes, or None if it does not work on features."""


class _Record(Strict):
    id: str
    card: ClassifierCard


@dataclass(frozen=True, eq=False)
class TissueClassifier:
    """One that works on features is linear, with the tensors `weight` (width, outputs) and `bias` (outputs,)."""

    card: ClassifierCard
    tensors: Mapping[str, np.ndarray]

    def __post_init__(self) -> None:
        copies = {key: np.array(tensor, order="C") for key, tensor in self.tensors.items()}
        for tensor in copies.values():
            tensor.flags.writeable = False
        object.__setattr__(self, "tensors", MappingProxyType(copies))

    def __reduce__(self) -> tuple[type, tuple[ClassifierCard, dict[str, np.ndarray]]]:
        """For workers: a read-only mapping cannot be pickled."""
        return TissueClassifier, (self.card, dict(self.tensors))

    @cached_property
    def id(self) -> str:
        digests = {key: (t.dtype.str, t.shape, hashlib.sha256(t.data).hexdigest()) for key, t in self.tensors.items()}
        # Without defaults, so that a field added later leaves the ids of saved classifiers as they are.
        return fingerprint(self.card.model_dump(exclude_defaults=True), digests)[:12]

    @property
    def classes(self) -> tuple[str, ...]:
        """The channels of its maps: the eight classes, or "empty" and then the patterns."""
        return (EMPTY, *self.card.outputs) if self.card.source == "patterns" else CLASSES

    def finds(self, name: str) -> bool:
        return name in self.card.outputs

    def classify(self, features: np.ndarray) -> np.ndarray:
        """Probabilities (tiles, classes) float32. A class scores as its best output, so naming never moves a tile."""
        scores = np.asarray(features, np.float32) @ self.tensors["weight"] + self.tensors["bias"]
        outputs = np.array(self.card.outputs)
        best = [scores[:, outputs == name].max(axis=1, initial=-np.inf) for name in self.classes]
        return softmax(np.column_stack(best), axis=1)

    def save(self, folder: Path) -> None:
        with replacing(folder / WEIGHTS) as scratch:
            scratch.write_bytes(safetensors.numpy.save(dict(self.tensors)))
        write_text(folder / CARD, _Record(id=self.id, card=self.card).model_dump_json(indent=1))


def linear_classifier(card: ClassifierCard, weight: np.ndarray, bias: np.ndarray) -> TissueClassifier:
    return TissueClassifier(card, {"weight": weight.astype(np.float32), "bias": bias.astype(np.float32)})


def load_classifier(folder: Path) -> TissueClassifier:
    damaged = InputError(f"The tissue classifier in {folder} is missing or damaged. Copy its whole folder again.")
    try:
        record = _Record.model_validate_json((folder / CARD).read_bytes())
        classifier = TissueClassifier(record.card, safetensors.numpy.load((folder / WEIGHTS).read_bytes()))
    except OSError, ValueError, safetensors.SafetensorError:
        raise damaged from None
    if classifier.id != record.id:
        raise damaged
    return classifier
