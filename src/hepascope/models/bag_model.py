"""Training and scoring for every network that reads bags of tile features."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

from hepascope.cohort.splits import strata
from hepascope.features.bags import CHUNK_TILES
from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors
from hepascope.runtime.training import train_network


class BagNetwork(nn.Module):
    """`embed` maps tiles one by one. `forward` maps the embeddings of bags, end to end, and their sizes to scores."""

    embed: nn.Module


class Standardised(nn.Module):
    """A bag network behind the scaling of its training tiles, with its scores centred on its training patients."""

    centre: torch.Tensor
    scale: torch.Tensor
    offset: torch.Tensor

    def __init__(self, network: BagNetwork, width: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("offset", torch.zeros(()))

    def forward(self, bags: Sequence[np.ndarray]) -> torch.Tensor:
        chunks = torch.from_numpy(bags[0] if len(bags) == 1 else np.concatenate(bags)).split(CHUNK_TILES)
        # Only the narrow embeddings of a huge bag are on the device all at once.
        embedded = [
            self.network.embed((chunk.to(self.centre.device) - self.centre).mul_(self.scale)) for chunk in chunks
        ]
        return self.network(torch.cat(embedded), [len(bag) for bag in bags]) - self.offset


class BagModel(Model):
    network: Standardised

    @abstractmethod
    def build(self, width: int) -> BagNetwork: ...

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        random = np.random.default_rng(seed)
        targets = self.task.targets(train.outcomes).to(self.device)
        validation_targets = self.task.targets(validation.outcomes).to(self.device)
        groups = strata(train.outcomes)

        def epoch_losses() -> Iterator[torch.Tensor]:
            for rows in stratified_batches(groups, self.schedule.patients_per_batch, random):
                bags = [train.cases[row].sample_tiles(self.schedule.tiles_per_bag, random) for row in rows]
                yield self.task.loss(self.network(bags), targets[rows])

        def validation_loss() -> torch.Tensor:
            return self.task.loss(self._sampled_scores(validation.cases, seed), validation_targets)

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._start(train.cases)
            train_network(self.network, epoch_losses, validation_loss, self.schedule)
        # The Cox loss leaves the level of the scores free; fixing it makes networks comparable with each other.
        with torch.no_grad():
            self.network.offset += self._sampled_scores(train.cases, seed).mean()

    @torch.inference_mode()
    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return torch.cat([self.network([case.tiles()]) for case in cases]).cpu().double().numpy()

    def save(self) -> Tensors:
        return self.network.state_dict()

    def load(self, tensors: Tensors) -> None:
        width = len(tensors["centre"])
        self.network = Standardised(self.build(width), width).to(self.device).eval()
        self.network.load_state_dict(tensors)

    def _start(self, cases: Sequence[Case]) -> None:
        means = np.array([case.mean for case in cases])
        spread = np.sqrt(means.var(0) + np.mean([case.variance for case in cases], axis=0))
        spread[spread <= 1e-6 * np.abs(means.mean(0))] = np.inf  # a constant feature is switched off
        self.network = Standardised(self.build(len(spread)), len(spread)).to(self.device)
        self.network.centre.copy_(torch.from_numpy(means.mean(0)))
        self.network.scale.copy_(torch.from_numpy(1 / spread))

    def _sampled_scores(self, cases: Sequence[Case], seed: int) -> torch.Tensor:
        """Scores from the same sample of tiles at every call, so that epochs can be compared."""
        random, most, size = np.random.default_rng(seed), self.schedule.tiles_per_bag, self.schedule.patients_per_batch
        batches = (cases[start : start + size] for start in range(0, len(cases), size))
        return torch.cat([self.network([case.sample_tiles(most, random) for case in batch]) for batch in batches])


def stratified_batches(groups: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Row numbers in batches of at least `size` where there are that many, with deaths or classes dealt evenly."""
    shuffled = random.permutation(len(groups))
    dealt = shuffled[np.argsort(groups[shuffled], kind="stable")]
    count = max(1, len(groups) // size)
    return [dealt[first::count] for first in random.permutation(count)]
