"""Training and scoring for every network that reads bags of tile features."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import nn

from hepascope.cohort.splits import strata
from hepascope.models.batches import Batch
from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors
from hepascope.models.layers import by_chunks, pooled_scaling
from hepascope.models.precision import rounded_products
from hepascope.models.tasks import Task
from hepascope.runtime.training import Schedule, train_network
from hepascope.settings import Preset

STEP_TILES = 32_768  # a batch's bags share this many, which bounds the memory of training
COX_PATIENTS = 32  # the Cox loss compares patients, and is zero for one alone

Loss = Callable[[torch.Tensor, Batch, Task, torch.Tensor], torch.Tensor]


class BagNetwork(nn.Module):
    """`embed` maps tiles one by one. `forward` maps a batch's embeddings, and the batch, to (bags, outputs) scores."""

    embed: nn.Module

    def scores(self, tiles: torch.Tensor, batch: Batch) -> torch.Tensor:
        """From the standardised tiles of a batch that is small enough to train on."""
        return self(self.embed(tiles), batch)

    def loss(self, tiles: torch.Tensor, batch: Batch, task: Task, targets: torch.Tensor) -> torch.Tensor:
        """What training minimises. Validation judges the scores alone."""
        return task.loss(self.scores(tiles, batch), targets)


Stage = tuple[BagNetwork, Loss]


class Standardised(nn.Module):
    """A bag network behind the scaling of its training tiles, with its scores centred on its training patients."""

    centre: torch.Tensor
    scale: torch.Tensor
    offset: torch.Tensor

    def __init__(self, network: BagNetwork, centre: torch.Tensor, scale: torch.Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("centre", centre.to(torch.float32, copy=True))
        self.register_buffer("scale", scale.to(torch.float32, copy=True))
        self.register_buffer("offset", torch.zeros(()))

    def scaled(self, features: torch.Tensor) -> torch.Tensor:
        """In place, unless the features are on another device."""
        return features.to(self.centre.device).sub_(self.centre).mul_(self.scale)

    def embedded(self, batch: Batch) -> torch.Tensor:
        """Only the embeddings of a huge bag are on the device all at once."""
        return by_chunks(lambda features: self.network.embed(self.scaled(features)), batch.features())

    def forward(self, batch: Batch) -> torch.Tensor:
        return self.network(self.embedded(batch), batch) - self.offset


class BagModel(Model):
    """A subclass builds its network. It may also change what is `seen`, the `sample_rows` and the `stages`."""

    network: Standardised

    @abstractmethod
    def build(self, width: int) -> BagNetwork: ...

    def seen(self, case: Case) -> Case:
        """The case with the bags that the network reads."""
        return case

    def sample_rows(self, case: Case, most: int, random: np.random.Generator) -> np.ndarray:
        return case.sample_rows(most, random)

    def stages(self, width: int, train: Sequence[Batch]) -> Iterator[Stage]:
        """What to train, in turn. Resumed with the last one trained as `self.network`; the final one is the model."""
        network = self.build(width)
        yield network, network.loss

    @property
    def schedule(self) -> Schedule:
        own, given = super().schedule, self.settings.training
        patients = given.patients_per_batch or max(
            own.patients_per_batch, COX_PATIENTS * (self.task.name == "survival")
        )
        tiles = given.tiles_per_bag or min(own.tiles_per_bag, max(1, STEP_TILES // patients))
        return replace(own, patients_per_batch=patients, tiles_per_bag=tiles)

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        train, validation = (replace(part, cases=list(map(self.seen, part.cases))) for part in (train, validation))
        centre, scale = pooled_scaling(*np.stack([(case.mean, case.variance) for case in train.cases], axis=1))
        batches = self._fixed_batches(train.cases, seed)
        with torch.random.fork_rng(devices=[]), ExitStack() as training:
            torch.manual_seed(seed)
            for network, loss in self.stages(len(centre), batches):
                self.network = Standardised(network, centre, scale).to(self.device)
                training.enter_context(rounded_products(network, self.device))
                self._train(loss, train, validation, seed)
            # The Cox loss leaves the level of the scores free; fixing it makes networks comparable with each other.
            with torch.no_grad():
                self.network.offset += self._scores(batches).mean()

    @torch.inference_mode()
    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        # Small tensors kept from each case would lie between the freed bags, and the heap would grow with the cohort.
        scores = np.empty((len(cases), self.task.outputs))
        for row, case in enumerate(cases):
            scores[row] = self.network(Batch.whole([self.seen(case)], self.device))[0].tolist()
        return scores

    def save(self) -> Tensors:
        return self.network.state_dict()

    def load(self, tensors: Tensors) -> None:
        centre, scale = tensors["centre"], tensors["scale"]
        self.network = Standardised(self.build(len(centre)), centre, scale).to(self.device).eval()
        self.network.load_state_dict(tensors)

    def _train(self, loss: Loss, train: Labelled, validation: Labelled, seed: int) -> None:
        schedule, random, groups = self.schedule, np.random.default_rng(seed), strata(train.outcomes)
        targets = self.task.targets(train.outcomes).to(self.device)
        validation_targets = self.task.targets(validation.outcomes).to(self.device)
        validation_batches = self._fixed_batches(validation.cases, seed)

        def epoch_losses() -> Iterator[torch.Tensor]:
            for rows in stratified_batches(groups, schedule.patients_per_batch, random):
                batch = self._sampled([train.cases[row] for row in rows], schedule.tiles_per_bag, random)
                yield loss(self.network.scaled(batch.features()), batch, self.task, targets[rows])

        def validation_loss() -> torch.Tensor:
            return self.task.loss(self._scores(validation_batches), validation_targets)

        train_network(self.network, epoch_losses, validation_loss, schedule)

    def _sampled(self, cases: Sequence[Case], most: int, random: np.random.Generator) -> Batch:
        return Batch(cases, [self.sample_rows(case, most, random) for case in cases], self.device)

    def _fixed_batches(self, cases: Sequence[Case], seed: int) -> list[Batch]:
        """One sample of tiles, so that epochs can be compared."""
        random, most = np.random.default_rng(seed), self.schedule.tiles_per_bag
        return [self._sampled(some, most, random) for some in batched(cases, max(1, STEP_TILES // most), strict=False)]

    def _scores(self, batches: Sequence[Batch]) -> torch.Tensor:
        network, scaled = self.network.network, self.network.scaled
        return torch.cat([network.scores(scaled(batch.features()), batch) for batch in batches])


def published(**settings: Any) -> dict[Preset, Schedule]:
    """The shared compact schedule, and a paper's own: unless it says otherwise, Adam on one whole bag a step."""
    usual = Schedule(optimiser="Adam", patients_per_batch=1, tiles_per_bag=STEP_TILES)
    return {"compact": Schedule(), "paper": replace(usual, **settings)}


def balanced_mean(losses: torch.Tensor, task: Task, targets: torch.Tensor) -> torch.Tensor:
    """The mean of (bags,) losses, with classes weighted as in the task's own loss."""
    return (losses * targets[:, 1] if task.name == "subtype" else losses).mean()


def stratified_batches(groups: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Row numbers in batches of at least `size` where there are that many, with deaths or classes dealt evenly."""
    shuffled = random.permutation(len(groups))
    dealt = shuffled[np.argsort(groups[shuffled], kind="stable")]
    count = max(1, len(groups) // size)
    return [dealt[first::count] for first in random.permutation(count)]
