"""CLAM: gated attention whose most and least attended tiles must also be told apart (Lu et al., 2021)."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import BagModel, BagNetwork, published
from hepascope.models.batches import Batch
from hepascope.models.layers import BranchHeads, GatedAttention, dense, ranks
from hepascope.models.tasks import Task

SIZES = {"compact": (128, 32), "paper": (512, 256)}
DROPOUT = 0.25
SELECTED_TILES = 8
BAG_WEIGHT = 0.7


@dataclass(frozen=True)
class Instances:
    """Tiles with pseudo-labels, a row for each tile and class whose head judges it."""

    tiles: torch.Tensor  # positions among the batch's tiles
    heads: torch.Tensor
    labels: torch.Tensor
    weights: torch.Tensor

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        """The smooth SVM loss of (instances, 2 × classes) logits: cross-entropy with a margin of 1."""
        own = logits.unflatten(1, (-1, 2)).take_along_dim(self.heads[:, None, None], dim=1)[:, 0]
        margins = 1 - functional.one_hot(self.labels, 2)
        return (functional.cross_entropy(own + margins, self.labels, reduction="none") * self.weights).sum()


def select_instances(attention: torch.Tensor, batch: Batch, targets: torch.Tensor, classes: int) -> Instances:
    """CLAM's subtyping rule, from (bags, 1 or classes, longest) attention. A bag of one tile gives no instance.

    For the true class's head, the most attended tiles are positive and the least attended negative. For every other
    head, the most attended are negative.
    """
    place, counts = ranks(attention).expand(-1, classes, -1), batch.counts[:, None]
    selected = (counts // 2).clamp(max=SELECTED_TILES)
    is_true = functional.one_hot(targets[:, 0].long(), classes).bool()[:, :, None]
    most, least = place < selected, (place >= counts - selected) & (place < counts)
    chosen = most | (least & is_true)
    bags, heads, tiles = chosen.nonzero().unbind(1)
    weights = targets[bags, 1] / (chosen.sum(-1)[bags, heads] * classes * len(batch))
    return Instances(batch.starts[bags, 0] + tiles, heads, (most & is_true)[chosen].long(), weights)


class ClamNetwork(BagNetwork):
    """One branch, or one for each output. With one output there are no classes, and so no clustering."""

    def __init__(
        self, width: int, outputs: int, hidden: int, attention: int, *, branches: int = 1, clusters: bool = True
    ) -> None:
        super().__init__()
        self.embed = dense(width, hidden, DROPOUT)
        self.attend = GatedAttention(hidden, attention, branches, DROPOUT)
        self.head = BranchHeads(branches, hidden, outputs // branches)
        self.instance_heads = nn.Linear(hidden, 2 * outputs) if clusters and outputs > 1 else None

    def attended(self, embedded: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The scores, and the (bags, branches, longest) attention behind them."""
        attention = batch.by_bag(self.attend(embedded))
        return self.head(batch.pool(embedded, attention)).flatten(1), attention

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.attended(embedded, batch)[0]

    def loss(self, tiles: torch.Tensor, batch: Batch, task: Task, targets: torch.Tensor) -> torch.Tensor:
        embedded = self.embed(tiles)
        scores, attention = self.attended(embedded, batch)
        if self.instance_heads is None:
            return task.loss(scores, targets)
        instances = select_instances(attention, batch, targets, task.outputs)
        selected = embedded.index_select(0, instances.tiles)
        return BAG_WEIGHT * task.loss(scores, targets) + self.instance_loss(selected, instances, batch)

    def instance_loss(self, selected: torch.Tensor, instances: Instances, batch: Batch) -> torch.Tensor:
        """The rest of the loss, already weighted, from the (instances, hidden) embeddings of the selected tiles."""
        assert self.instance_heads
        return (1 - BAG_WEIGHT) * instances.loss(self.instance_heads(selected))


class ClamSb(BagModel):
    schedules = published(learning_rate=2e-4, weight_decay=1e-5, max_epochs=200, patience=20, least_epochs=50)

    def build(self, width: int) -> BagNetwork:
        return ClamNetwork(width, self.task.outputs, *SIZES[self.settings.preset])


class ClamMb(ClamSb):
    def build(self, width: int) -> BagNetwork:
        return ClamNetwork(width, self.task.outputs, *SIZES[self.settings.preset], branches=self.task.outputs)


class Clam(ClamSb):
    def build(self, width: int) -> BagNetwork:
        return ClamNetwork(width, self.task.outputs, *SIZES[self.settings.preset], clusters=False)
