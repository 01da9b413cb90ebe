"""Training and scoring ARGUS. A patient is one sample, and each of their windows gives a token to each stream."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch

from hepascope.cohort.splits import strata
from hepascope.errors import InputError
from hepascope.models.argus.inputs import VIEWS, Reader, Windows, window_count
from hepascope.models.argus.network import ArgusNetwork
from hepascope.models.argus.streams import Sizes
from hepascope.models.bag_model import stratified_batches
from hepascope.models.cases import Case, Labelled
from hepascope.models.interface import Model, Tensors
from hepascope.runtime.training import Schedule, train_network
from hepascope.settings import Preset

SIZES: Mapping[Preset, Sizes] = {
    "compact": Sizes(
        width=32,
        heads=2,
        feed_forward=64,
        view_width=32,
        token_mixing=4,
        channel_mixing=64,
        node_width=32,
        node_attention=8,
        readout_attention=16,
        dropout=0,
        training_nodes=32,
        jitter=1,
        least_batches=8,
    ),
    "paper": Sizes(
        width=768,
        heads=4,
        feed_forward=3072,
        view_width=None,
        token_mixing=256,
        channel_mixing=768,
        node_width=128,
        node_attention=16,
        readout_attention=128,
        dropout=0.25,
        training_nodes=128,
        jitter=0,
        least_batches=1,
    ),
}


@dataclass
class Argus(Model):
    schedules = {
        "compact": Schedule(
            max_epochs=30, patience=15, patients_per_batch=16, tiles_per_bag=64, learning_rate=6e-3, decay="cosine"
        ),
        "paper": Schedule(
            max_epochs=100,
            patience=10,
            patients_per_batch=10,
            tiles_per_bag=128,
            learning_rate=2e-5,
            weight_decay=1e-3,
            decay="cosine",
        ),
    }

    def __post_init__(self) -> None:
        own = self.settings.argus
        if not own.views and not own.geometry:
            raise InputError(
                "ARGUS has nothing to look at: argus.views is empty, and this model has no cell graphs (argus.geometry "
                'is false, as it is in argus-a and argus-b). Name a view, as in views = ["meso"], or use the graphs.'
            )
        self.sizes = SIZES[self.settings.preset]
        self.reader = Reader(np.flatnonzero([view in own.views for view in VIEWS]), own.geometry)

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        random, schedule = np.random.default_rng(seed), self.schedule
        targets = self.task.targets(train.outcomes).to(self.device)
        validation_targets = self.task.targets(validation.outcomes).to(self.device)
        groups = strata(train.outcomes)

        def epoch_losses() -> Iterator[torch.Tensor]:
            batches: list[np.ndarray] = []
            while len(batches) < self.sizes.least_batches:
                batches += stratified_batches(groups, schedule.patients_per_batch, random)
            for rows in batches:
                batch = [self._training_sample(train.cases[row], random) for row in rows]
                yield self.task.loss(self.network(batch)[0], targets[rows])

        def validation_loss() -> torch.Tensor:
            return self.task.loss(self._sampled_scores(validation.cases, seed), validation_targets)

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._start(train.cases, random)
            train_network(self.network, epoch_losses, validation_loss, schedule)
        self.network.zero_grad()
        with torch.no_grad():
            self.network.offset += self._sampled_scores(train.cases, seed).mean()

    @torch.inference_mode()
    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return torch.cat([self.network([self.reader.whole(case)])[0] for case in cases]).cpu().double().numpy()

    @torch.inference_mode()
    def attention(self, case: Case) -> np.ndarray:
        """(windows,) shares of the read-out's attention, slide by slide. A window's share is that of its tokens."""
        shares = self.network([self.reader.whole(case)])[1][0].cpu().double().numpy()
        return shares / shares.sum()

    def save(self) -> Tensors:
        return self.network.state_dict()

    def load(self, tensors: Tensors) -> None:
        self._build(tensors["views.scaling.centre"].shape[1] if self.settings.argus.views else 1)
        self.network.eval().load_state_dict(tensors)

    def _build(self, encoder_width: int) -> None:
        self.network = ArgusNetwork(encoder_width, self.task.outputs, self.sizes, self.settings.argus).to(self.device)

    def _start(self, cases: Sequence[Case], random: np.random.Generator) -> None:
        self._build(next(self._samples(cases, random)).views.shape[2])
        if self.network.views:
            self.network.views.scaling.fit(sample.views for sample in self._samples(cases, random))
        if self.network.graphs:
            # By the spread between windows. That between nuclei is far wider for arrangement, and would bury it.
            nodes = (sample.nodes[sample.nodes[:, 0, -1] > 0] for sample in self._samples(cases, random))
            self.network.graphs.scaling.fit(each[..., :-1].mean(axis=1, dtype=float) for each in nodes)

    def _training_sample(self, case: Case, random: np.random.Generator) -> Windows:
        """Of a random size, so that even a small slide is seldom seen the same way twice."""
        windows = min(self.schedule.tiles_per_bag, int(random.integers(window_count(case))) + 1)
        return self.reader.sample(case, windows, self.sizes.training_nodes, random)

    def _samples(self, cases: Sequence[Case], random: np.random.Generator) -> Iterator[Windows]:
        windows, nodes = self.schedule.tiles_per_bag, self.sizes.training_nodes
        return (self.reader.sample(case, windows, nodes, random) for case in cases)

    def _sampled_scores(self, cases: Sequence[Case], seed: int) -> torch.Tensor:
        """Scores from the same sample of windows at every call, so that epochs can be compared."""
        random, batches = np.random.default_rng(seed), batched(cases, self.schedule.patients_per_batch, strict=False)
        return torch.cat([self.network(list(self._samples(batch, random)))[0] for batch in batches])
