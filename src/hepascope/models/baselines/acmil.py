"""ACMIL: several attention branches, made to differ and to do without their top tiles (Zhang et al., 2024)."""

import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import BagModel, BagNetwork, balanced_mean, published
from hepascope.models.batches import Batch
from hepascope.models.layers import BranchHeads, GatedAttention, dense, ranks
from hepascope.models.tasks import Task

SIZES = {"compact": (128, 32), "paper": (512, 128)}
BRANCHES = 5
TOP_TILES, MASKED_OF_TEN = 10, 6


def mask_top(attention: torch.Tensor) -> torch.Tensor:
    """Hide a random six tenths of each branch's top tiles in (bags, branches, longest) attention."""
    top, positions = attention.topk(min(TOP_TILES, attention.shape[-1]))
    is_tile = top > -torch.inf
    lots = ranks(torch.rand_like(top).where(is_tile, -1))
    masked = lots < is_tile.sum(-1, keepdim=True) * MASKED_OF_TEN // 10
    return attention.scatter(-1, positions, top.masked_fill(masked, -torch.inf))


def branch_likeness(attention: torch.Tensor) -> torch.Tensor:
    """(bags,): the mean cosine similarity of the weights of two different branches."""
    unit = functional.normalize(attention.softmax(-1), dim=-1)
    return (unit @ unit.mT).triu(1).sum((1, 2)) / (BRANCHES * (BRANCHES - 1) / 2)


class AcmilNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, hidden: int, attention: int) -> None:
        super().__init__()
        self.embed = dense(width, hidden, bias=False)
        self.attend = GatedAttention(hidden, attention, BRANCHES)
        self.branch_heads = BranchHeads(BRANCHES, hidden, outputs)
        self.head = nn.Linear(hidden, outputs)

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.head(batch.pool(embedded, batch.by_bag(self.attend(embedded))).mean(1))

    def loss(self, tiles: torch.Tensor, batch: Batch, task: Task, targets: torch.Tensor) -> torch.Tensor:
        embedded = self.embed(tiles)
        attention = mask_top(batch.by_bag(self.attend(embedded)))
        pooled = batch.pool(embedded, attention)
        of_branches = torch.stack([task.loss(scores, targets) for scores in self.branch_heads(pooled).unbind(1)])
        likeness = balanced_mean(branch_likeness(attention), task, targets)
        return task.loss(self.head(pooled.mean(1)), targets) + of_branches.mean() + likeness


class Acmil(BagModel):
    schedules = published(
        optimiser="AdamW", learning_rate=1e-4, weight_decay=1e-5, decay="cosine", max_epochs=50, patience=50
    )

    def build(self, width: int) -> BagNetwork:
        return AcmilNetwork(width, self.task.outputs, *SIZES[self.settings.preset])
