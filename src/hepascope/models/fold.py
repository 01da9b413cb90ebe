"""What one training fold yields: a model for each inner split, and the scale that gives their mean score a meaning."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from hepascope.cohort.splits import inner_folds
from hepascope.errors import InputError
from hepascope.models.cases import Case, Labelled
from hepascope.models.catalogue import MODELS
from hepascope.models.interface import Model, Tensors
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import ClassScale, RiskScale, Task
from hepascope.runtime.progress import say
from hepascope.runtime.weights import load_tensors
from hepascope.settings import SMALLEST_BATCH, ModelSettings, Strict
from hepascope.store.atomic import replacing, write_text

_VALIDATION_SCORES = "validation scores"


@dataclass(frozen=True)
class Builder:
    """Makes the untrained members of one model."""

    recipe: Recipe
    task: Task
    settings: ModelSettings
    device: torch.device

    def __call__(self, parts: Mapping[str, Model] | None = None) -> Model:
        row = MODELS[self.recipe.name]
        parts = parts or {part.name: replace(self, recipe=part)() for part in self.recipe.parts}
        return row.model_class()(self.task, row.own_settings(self.settings), self.device, parts)

    def fitted(self, parts: Mapping[str, Model], train: Labelled, validation: Labelled, seed: int) -> Model:
        """If the device runs out of memory, training starts again with batches of half the size."""
        member = self(parts)
        if member.has_batch_norm and len(train) < 2:
            raise InputError(f"{self.recipe.name} cannot be trained on one patient. Add patients.")
        with suppress(torch.OutOfMemoryError):
            member.fit(train, validation, seed)
            return member
        schedule = member.schedule
        if (half := schedule.patients_per_batch // 2) < SMALLEST_BATCH:
            raise InputError(
                f"{self.recipe.name} does not fit in the memory of {self.device}. Use --preset compact or --device "
                "cpu, or lower training.tiles_per_bag in a --config file."
            )
        del member  # and with it what it holds on the device
        say(f"{self.recipe.name} ran out of memory, and trains again with {half} patients in a batch.")
        # Unless their size is pinned, half as many bags would each take twice the tiles.
        halved = {"patients_per_batch": half, "tiles_per_bag": schedule.tiles_per_bag}
        training = self.settings.training.model_copy(update=halved)
        smaller = replace(self, settings=self.settings.model_copy(update={"training": training}))
        return smaller.fitted(parts, train, validation, seed)


class FoldRecord(Strict):
    fingerprint: str
    members: int
    scale: RiskScale | ClassScale


@dataclass(frozen=True)
class FoldModel:
    members: Sequence[Model]
    scale: RiskScale | ClassScale
    validation_scores: np.ndarray  # (training patients, outputs), each from the member that did not train on them

    @classmethod
    def fit(
        cls, builder: Builder, train: Labelled, seed: int, parts: Mapping[str, FoldModel] | None = None
    ) -> FoldModel:
        """Each training patient validates one member, and the scale is fitted on those unflattered scores.

        `parts` were fitted on the same patients with the same seed, and so on the same inner splits.
        """
        parts = parts or {}
        train = replace(train, part_scores={name: part.validation_scores for name, part in parts.items()})
        inner = inner_folds(train.outcomes, builder.settings.training.inner_folds, seed)
        members, scores = [], np.empty((len(train), builder.task.outputs))
        for index in range(inner.max() + 1):
            own_parts = {name: part.members[index] for name, part in parts.items()}
            validation = train.where(inner == index)
            member = builder.fitted(own_parts, train.where(inner != index), validation, seed + index)
            scores[inner == index] = member.validation_scores(validation)
            members.append(member)
        return cls(members, builder.task.fit_scale(scores, train.outcomes), scores)

    def scores(self, cases: Sequence[Case]) -> np.ndarray:
        return np.array([np.mean([member.predict([case])[0] for member in self.members], axis=0) for case in cases])

    def predict(self, cases: Sequence[Case]) -> pd.DataFrame:
        """A row for each case: `risk`, or `p_CLASS` for each class."""
        return self.scale.table(self.scores(cases))

    def save(self, stem: Path, fingerprint: str) -> None:
        tensors = {_VALIDATION_SCORES: torch.from_numpy(self.validation_scores)}
        for index, member in enumerate(self.members):
            tensors |= _tensors(member, str(index))
        # The record vouches for the weights, so it goes first and comes back last.
        stem.with_suffix(".json").unlink(missing_ok=True)
        with replacing(stem.with_suffix(".safetensors")) as scratch:
            scratch.write_bytes(safetensors.torch.save(tensors))
        record = FoldRecord(fingerprint=fingerprint, members=len(self.members), scale=self.scale)
        write_text(stem.with_suffix(".json"), record.model_dump_json())

    @classmethod
    def load(cls, builder: Builder, stem: Path) -> FoldModel:
        record = read_record(stem)
        if record is None:
            raise InputError(f"{stem}.json or its weights are missing or damaged. Copy the model's whole folder again.")
        tensors = load_tensors(stem.with_suffix(".safetensors"))
        members = [builder() for _ in range(record.members)]
        try:
            for index, member in enumerate(members):
                _load(member, str(index), tensors)
            return cls(members, record.scale, tensors[_VALIDATION_SCORES].numpy())
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"{stem}.safetensors does not load as {builder.recipe.name} ({' '.join(str(error).split())[:200]}). "
                "Copy the model's whole folder again."
            ) from None


def read_record(stem: Path) -> FoldRecord | None:
    """None unless the fold is stored whole."""
    try:
        record = FoldRecord.model_validate_json(stem.with_suffix(".json").read_bytes())
    except OSError, ValueError:
        return None
    return record if stem.with_suffix(".safetensors").is_file() else None


def _tensors(model: Model, path: str) -> dict[str, torch.Tensor]:
    """A model's tensors as `PATH.KEY`, and its parts' as `PATH/PART.KEY`."""
    tensors = {
        f"{path}.{key}": tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).contiguous()
        for key, tensor in model.save().items()
    }
    for name, part in model.parts.items():
        tensors |= _tensors(part, f"{path}/{name}")
    return tensors


def _load(model: Model, path: str, tensors: Tensors) -> None:
    for name, part in model.parts.items():
        _load(part, f"{path}/{name}", tensors)
    model.load({key.partition(".")[2]: value for key, value in tensors.items() if key.startswith(f"{path}.")})
