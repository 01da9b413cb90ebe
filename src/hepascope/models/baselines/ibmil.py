"""IBMIL: attention pooling, trained afresh beside a dictionary of bag prototypes (Lin et al., 2023)."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import BagModel, BagNetwork, Stage, published
from hepascope.models.baselines.one_against_rest import HEADS, sigmoid_loss, sigmoid_scores
from hepascope.models.batches import Batch
from hepascope.models.layers import Tanh, by_chunks
from hepascope.models.precision import TileLinear
from hepascope.models.tasks import Task

COMPACT_ATTENTION = 32  # the paper's is as wide as the features
JOINT_WIDTH = {"compact": 32, "paper": 128}
PROTOTYPES, KMEANS_ITERATIONS = 8, 20


class Dictionary(nn.Module):
    """Joins each pooled vector with the frozen prototypes, weighted by its attention to them."""

    prototypes: torch.Tensor
    is_filled: torch.Tensor

    def __init__(self, width: int, joint: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, joint), nn.Linear(width, joint)
        self.register_buffer("prototypes", torch.zeros(PROTOTYPES, width))
        self.register_buffer("is_filled", torch.ones(PROTOTYPES, dtype=torch.bool))

    def fill(self, pooled: torch.Tensor) -> None:
        """Cluster (bags, width) vectors by direction. Each prototype is the mean of its members as they came."""
        from sklearn.cluster import KMeans

        directions = functional.normalize(pooled).double().numpy()
        count = min(PROTOTYPES, len(np.unique(directions.round(4), axis=0)))
        means = KMeans(count, n_init=1, max_iter=KMEANS_ITERATIONS, random_state=int(torch.randint(2**31, ())))
        members = functional.one_hot(torch.from_numpy(means.fit_predict(directions)).long(), PROTOTYPES).T
        self.prototypes = members.to(pooled.dtype) @ pooled / members.sum(1, keepdim=True).clamp(min=1)
        self.is_filled = members.sum(1) > 0

    def forward(self, pooled: torch.Tensor) -> torch.Tensor:
        attention = self.query(pooled) @ self.key(self.prototypes).T / self.key.out_features**0.5
        return torch.cat([pooled, attention.where(self.is_filled, -torch.inf).softmax(1) @ self.prototypes], dim=1)


class IbmilNetwork(BagNetwork):
    def __init__(
        self, width: int, outputs: int, attention: int, head: type[nn.Linear], dictionary: Dictionary | None
    ) -> None:
        super().__init__()
        self.embed = nn.Identity()
        self.attend = nn.Sequential(TileLinear(width, attention), Tanh(), nn.Linear(attention, 1))
        self.adjust = dictionary or nn.Identity()
        self.head = head(2 * width if dictionary else width, outputs)

    def pool(self, tiles: torch.Tensor, batch: Batch) -> torch.Tensor:
        return batch.pool(tiles, batch.by_bag(by_chunks(self.attend, tiles)))[:, 0]

    def forward(self, tiles: torch.Tensor, batch: Batch) -> torch.Tensor:
        return sigmoid_scores(self.head(self.adjust(self.pool(tiles, batch))))

    def loss(self, tiles: torch.Tensor, batch: Batch, task: Task, targets: torch.Tensor) -> torch.Tensor:
        return sigmoid_loss(self.head(self.adjust(self.pool(tiles, batch))), task, targets)


class Ibmil(BagModel):
    schedules = published(
        learning_rate=1e-4,
        betas=(0.5, 0.9),
        weight_decay=1e-4,
        decay="cosine",
        least_learning_rate=5e-6,
        max_epochs=50,
        patience=50,
    )

    def build(self, width: int) -> BagNetwork:
        return self._network(width, Dictionary(width, JOINT_WIDTH[self.settings.preset]))

    def stages(self, width: int, train: Sequence[Batch]) -> Iterator[Stage]:
        plain = self._network(width)
        yield plain, plain.loss
        dictionary = Dictionary(width, JOINT_WIDTH[self.settings.preset])
        with torch.no_grad():
            dictionary.fill(torch.cat([plain.pool(self.network.embedded(batch), batch) for batch in train]).cpu())
        adjusted = self._network(width, dictionary)
        yield adjusted, adjusted.loss

    def _network(self, width: int, dictionary: Dictionary | None = None) -> IbmilNetwork:
        preset = self.settings.preset
        attention = width if preset == "paper" else COMPACT_ATTENTION
        return IbmilNetwork(width, self.task.outputs, attention, HEADS[preset], dictionary)
