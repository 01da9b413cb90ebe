"""The one model interface. Cross-validation knows nothing else about a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import torch

from hepascope.models.cases import Case, Labelled
from hepascope.models.tasks import Task
from hepascope.runtime.training import Schedule
from hepascope.settings import ModelSettings, Preset

Tensors = Mapping[str, torch.Tensor]


@dataclass
class Model(ABC):
    task: Task
    settings: ModelSettings
    device: torch.device
    parts: Mapping[str, Model] = field(default_factory=dict)
    """Models that this one is built on, by name. They come trained on the same split, and must be left unchanged."""

    schedules: ClassVar[Mapping[Preset, Schedule]] = {"compact": Schedule(), "paper": Schedule()}
    has_batch_norm: ClassVar[bool] = False  # and so cannot learn from one patient

    @property
    def schedule(self) -> Schedule:
        given = self.settings.training.model_dump(exclude={"inner_folds"}, exclude_none=True)
        return replace(self.schedules[self.settings.preset], **given)

    @abstractmethod
    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        """Learn from `train`, and make every choice (penalty, epoch) on `validation`."""

    @abstractmethod
    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        """(cases, task.outputs) log-hazards or logits. A case's row never depends on the other cases."""

    def validation_scores(self, validation: Labelled) -> np.ndarray:
        """What `predict` gives for the patients that `fit` validated on, for a model that has a shorter way to it."""
        return self.predict(validation.cases)

    @abstractmethod
    def save(self) -> Tensors:
        """All that `load` needs to predict the same, apart from the parts, which are stored beside it."""

    @abstractmethod
    def load(self, tensors: Tensors) -> None: ...
