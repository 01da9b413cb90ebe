"""MHIM-MIL: a student learns from bags without the tiles that its teacher finds easiest (Tang et al., 2023)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import BagModel, BagNetwork, Stage, balanced_mean, published
from hepascope.models.batches import Batch
from hepascope.models.layers import dense, ranks
from hepascope.models.tasks import Task

SIZES = {"compact": (128, 32), "paper": (512, 128)}
DROPOUT = 0.25
# The authors' recipe for TCGA.
HIDDEN_AT_RANDOM, HIDDEN_LEAST, HIDDEN_MOST = 0.7, 0.2, 0.02
CONSISTENCY_WEIGHT, TEACHER_TEMPERATURE, MOMENTUM = 0.5, 0.1, 0.9999


class MhimNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, hidden: int, attention: int) -> None:
        super().__init__()
        self.embed = dense(width, hidden, DROPOUT)
        self.attend = nn.Sequential(dense(hidden, attention, bias=False), nn.Linear(attention, 1, bias=False))
        self.head = nn.Linear(hidden, outputs)
        for name, weights in self.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_normal_)(weights)

    def attended(self, embedded: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """(bags, hidden) pooled vectors, and the (bags, longest) attention behind them."""
        attention = batch.by_bag(self.attend(embedded))
        return batch.pool(embedded, attention)[:, 0], attention[:, 0]

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.head(self.attended(embedded, batch)[0])


def hard_tiles(attention: torch.Tensor, batch: Batch, most_share: float) -> torch.Tensor:
    """(tiles,) mask of those left when the most attended, the least attended and a random share are hidden."""
    counts, place = batch.counts, ranks(attention)
    lots = ranks(torch.rand_like(attention).where(batch.is_tile, -1))
    middle = (place >= (most_share * counts).ceil()) & (place < counts - (HIDDEN_LEAST * counts).ceil())
    kept = middle & (lots >= (HIDDEN_AT_RANDOM * counts).ceil())
    # A small bag that would be left empty keeps one tile at random.
    return (kept | (lots == 0) & ~kept.any(1, keepdim=True))[batch.is_tile]


@dataclass
class Lesson:
    """The student's loss. Time runs in patients, so that the teacher moves as fast whatever the batch size."""

    student: MhimNetwork
    teacher: MhimNetwork
    planned_patients: int
    seen_patients: int = 0

    def __call__(self, tiles: torch.Tensor, batch: Batch, task: Task, targets: torch.Tensor) -> torch.Tensor:
        remaining = (1 + math.cos(math.pi * self.seen_patients / self.planned_patients)) / 2
        with torch.no_grad():
            if self.seen_patients:
                step = 1 - (1 - (1 - MOMENTUM) * remaining) ** len(batch)
                for taught, learnt in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
                    taught.lerp_(learnt, step)
            wanted, attention = self.teacher.attended(self.teacher.embed(tiles), batch)
        self.seen_patients += len(batch)
        kept = hard_tiles(attention, batch, HIDDEN_MOST * remaining)
        pooled, _ = self.student.attended(self.student.embed(tiles[kept]), batch.where(kept))
        consistency = functional.cross_entropy(pooled, (wanted / TEACHER_TEMPERATURE).softmax(1), reduction="none")
        return task.loss(self.student.head(pooled), targets) + CONSISTENCY_WEIGHT * balanced_mean(
            consistency, task, targets
        )


class Mhim(BagModel):
    schedules = published(learning_rate=2e-4, weight_decay=1e-5, decay="cosine", max_epochs=200, patience=20)

    def build(self, width: int) -> MhimNetwork:
        return MhimNetwork(width, self.task.outputs, *SIZES[self.settings.preset])

    def stages(self, width: int, train: Sequence[Batch]) -> Iterator[Stage]:
        teacher = self.build(width)
        yield teacher, teacher.loss
        student = self.build(width)
        student.embed.load_state_dict(teacher.embed.state_dict())
        yield student, Lesson(student, teacher, self.schedule.max_epochs * sum(map(len, train)))
