"""Training and scoring that Macro-Net and Micro-Net share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch.optim.swa_utils import update_bn

from hepascope.cohort.splits import strata
from hepascope.models.bag_model import stratified_batches
from hepascope.models.cases import Case, Labelled
from hepascope.models.duxplore.networks import BranchNetwork, Encoder
from hepascope.models.interface import Model, Tensors
from hepascope.runtime.training import Schedule, train_network
from hepascope.settings import Preset

PAPER_SCHEDULE = Schedule(
    max_epochs=100, patience=100, learning_rate=1e-4, weight_decay=1e-5, optimiser="Adam", decay="plateau"
)

_STATISTICS_PATIENTS = 128
_CHANNELS = "channels"


class Branch(Model):
    network: BranchNetwork
    channels: int

    schedules: ClassVar[Mapping[Preset, Schedule]] = {
        "compact": Schedule(max_epochs=40, patience=6, learning_rate=5e-3, weight_decay=0.1),
        "paper": PAPER_SCHEDULE,
    }
    has_batch_norm = True

    @abstractmethod
    def start(self, cases: Sequence[Case]) -> None:
        """Call `build`, and set whatever the encoder takes from its training cases."""

    @abstractmethod
    def encoder(self, channels: int) -> Encoder: ...

    @abstractmethod
    def random_inputs(self, case: Case, random: np.random.Generator) -> Iterator[np.ndarray]:
        """An input for each epoch, without end."""

    @abstractmethod
    def fixed_inputs(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that a case is scored on, and the weight of each."""

    @property
    def is_paper_size(self) -> bool:
        return self.settings.preset == "paper"

    def build(self, channels: int) -> Encoder:
        encoder = self.encoder(channels)
        self.channels, self.network = channels, BranchNetwork(encoder, self.task.outputs).to(self.device).eval()
        return encoder

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        random, groups, size = np.random.default_rng(seed), strata(train.outcomes), self.schedule.patients_per_batch
        targets, validation_targets = (self.task.targets(each.outcomes).to(self.device) for each in (train, validation))
        streams = [self.random_inputs(case, random) for case in train.cases]

        def batch(rows: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(np.stack([next(streams[row]) for row in rows]))

        typical = [batch(rows) for rows in stratified_batches(groups, size, random)[: -(-_STATISTICS_PATIENTS // size)]]
        held_out = np.stack([next(self.random_inputs(case, random)) for case in validation.cases])

        def epoch_losses() -> Iterator[torch.Tensor]:
            for rows in stratified_batches(groups, size, random):
                yield self.task.loss(self.network(batch(rows).to(self.device)), targets[rows])
            # With a few steps to an epoch, running means would describe the weights of many epochs ago.
            update_bn(typical, self.network, self.device)

        def validation_loss() -> torch.Tensor:
            return self.task.loss(self.network.head(self._embeddings(held_out)), validation_targets)

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.start(train.cases)
            train_network(self.network, epoch_losses, validation_loss, self.schedule)
        # The Cox loss leaves the level of the scores free; fixing it makes members comparable with each other.
        with torch.no_grad():
            self.network.head.bias.sub_(torch.cat([self.network(each.to(self.device)) for each in typical]).mean())

    @torch.no_grad()
    def embed(self, cases: Sequence[Case]) -> torch.Tensor:
        """(cases, 32): the weighted mean over each case's inputs. The head is linear, so scores average likewise."""
        rows = []
        for case in cases:
            inputs, weights = self.fixed_inputs(case)
            rows.append(torch.from_numpy(weights / weights.sum()).float().to(self.device) @ self._embeddings(inputs))
        return torch.stack(rows)

    @torch.no_grad()
    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return torch.cat([self.network.head(self.embed([case])) for case in cases]).cpu().double().numpy()

    @torch.no_grad()
    def score_inputs(self, inputs: np.ndarray) -> np.ndarray:
        return self.network.head(self._embeddings(inputs)).cpu().double().numpy()

    def save(self) -> Tensors:
        return {**self.network.state_dict(), _CHANNELS: torch.tensor(self.channels)}

    def load(self, tensors: Tensors) -> None:
        self.build(int(tensors[_CHANNELS]))
        self.network.load_state_dict({key: value for key, value in tensors.items() if key != _CHANNELS})

    def _embeddings(self, inputs: np.ndarray) -> torch.Tensor:
        batches = torch.from_numpy(inputs).split(16 if self.is_paper_size else 128)
        return torch.cat([self.network.embed(batch.to(self.device)) for batch in batches])


def turned(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(channels, side, side), flipped or not and turned by right angles, at random."""
    return np.rot90(image[..., :: random.choice([1, -1])], int(random.integers(4)), axes=(1, 2))
