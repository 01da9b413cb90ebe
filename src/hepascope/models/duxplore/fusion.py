"""DuXplore's head on the frozen embeddings of its two branches."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from hepascope.cohort.splits import strata
from hepascope.models.bag_model import stratified_batches
from hepascope.models.cases import Case, Labelled
from hepascope.models.duxplore.branch import PAPER_SCHEDULE, Branch
from hepascope.models.duxplore.networks import EMBEDDING, silent
from hepascope.models.interface import Model, Tensors
from hepascope.runtime.training import Schedule, train_network
from hepascope.settings import Preset

BRANCHES = ("macro-net", "micro-net")

# A weight of 1 each is right for calibrated branches that see different things, and a half for those that agree.
_WEIGHTS = np.linspace(0, 1.5, 7)
# In log-likelihood. Choosing its best epoch earns even a useless branch about this much.
_COST_OF_A_BRANCH = 3.0


class FusionHead(nn.Module):
    """A weighted sum of the branches' own scores, which is linear in the embeddings, plus a perceptron on them.

    A branch flatters the patients it was trained on, so a perceptron alone would trust whichever overfits more.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Linear(len(BRANCHES) * EMBEDDING, outputs).requires_grad_(False)
        self.perceptron = nn.Sequential(
            nn.Linear(len(BRANCHES) * EMBEDDING, EMBEDDING),
            nn.BatchNorm1d(EMBEDDING),
            nn.ReLU(),
            nn.Dropout(0.25),
            silent(nn.Linear(EMBEDDING, outputs)),
        )

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.shortcut(embeddings) + self.perceptron(embeddings)


class Duxplore(Model):
    head: FusionHead

    schedules: ClassVar[Mapping[Preset, Schedule]] = {
        "compact": Schedule(max_epochs=20, patience=3, learning_rate=1e-3, weight_decay=0.1),
        "paper": PAPER_SCHEDULE,
    }

    @property
    def branches(self) -> list[Branch]:
        return [part for name in BRANCHES if isinstance(part := self.parts[name], Branch)]

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> None:
        random, groups = np.random.default_rng(seed), strata(train.outcomes)
        targets, validation_targets = (self.task.targets(each.outcomes).to(self.device) for each in (train, validation))
        embeddings, held_out = self._embed(train.cases), self._embed(validation.cases)

        def epoch_losses() -> Iterator[torch.Tensor]:
            for rows in stratified_batches(groups, self.schedule.patients_per_batch, random):
                yield self.task.loss(self.head(embeddings[rows]), targets[rows])

        def validation_loss() -> torch.Tensor:
            return self.task.loss(self.head(held_out), validation_targets)

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.head = FusionHead(self.task.outputs).to(self.device)
            self._set_shortcut(train)
            train_network(self.head, epoch_losses, validation_loss, self.schedule)

    @torch.no_grad()
    def predict(self, cases: Sequence[Case]) -> np.ndarray:
        return torch.cat([self.head(self._embed([case])) for case in cases]).cpu().double().numpy()

    def save(self) -> Tensors:
        return self.head.state_dict()

    def load(self, tensors: Tensors) -> None:
        self.head = FusionHead(self.task.outputs).to(self.device).eval()
        self.head.load_state_dict(tensors)

    def _embed(self, cases: Sequence[Case]) -> torch.Tensor:
        return torch.cat([branch.embed(cases) for branch in self.branches], dim=1)

    @torch.no_grad()
    def _set_shortcut(self, train: Labelled) -> None:
        """Weigh the branches by their scores for patients whom they were not trained on.

        Every pair of weights counts by its likelihood: with so few patients, the best pair alone is a matter of luck.
        """
        scores = torch.from_numpy(np.stack([train.part_scores[name] for name in BRANCHES], axis=-1))
        targets = self.task.targets(train.outcomes)
        candidates = torch.tensor(list(product(_WEIGHTS, repeat=len(BRANCHES))))
        losses = torch.stack([self.task.loss(scores @ weights, targets) for weights in candidates])
        terms = train.outcomes["event"].sum() if self.task.name == "survival" else len(train)
        weights = (-losses * int(terms) - _COST_OF_A_BRANCH * (candidates > 0).sum(1)).softmax(0) @ candidates
        heads = list(zip(weights.tolist(), (branch.network.head for branch in self.branches), strict=True))
        self.head.shortcut.weight.copy_(torch.cat([weight * head.weight for weight, head in heads], dim=1))
        self.head.shortcut.bias.copy_(torch.stack([weight * head.bias for weight, head in heads]).sum(0))
