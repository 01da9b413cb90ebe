"""A stored model, loaded to score new patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from hepascope.models.card import ModelCard
from hepascope.models.cases import Case
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.tasks import ClassScale, RiskScale, Task, make_task


@dataclass(frozen=True)
class Scored:
    """Some cases' scores from each fold model. They are averaged, each on its own training fold's scale."""

    scales: Sequence[RiskScale | ClassScale]
    scores: np.ndarray  # (folds, cases, outputs)

    def rows(self, chosen: np.ndarray) -> Scored:
        return Scored(self.scales, self.scores[:, chosen])

    def table(self) -> pd.DataFrame:
        """`spread` is the SD over fold models of the risk, or of the called class's probability."""
        tables = [scale.table(own) for scale, own in zip(self.scales, self.scores, strict=True)]
        mean, spread = pd.DataFrame(np.mean(tables, axis=0), columns=tables[0].columns), np.std(tables, axis=0)
        if isinstance(first := self.scales[0], ClassScale):
            shares = np.mean([scale.shares for scale in self.scales if isinstance(scale, ClassScale)], axis=0)
            called = first.model_copy(update={"shares": shares}).explained(mean)
            columns = pd.Index(first.classes).get_indexer(pd.Index(called["predicted"]))
            return called.assign(spread=spread[np.arange(len(mean)), columns])
        by_year = pd.concat(scale.explained(table) for scale, table in zip(self.scales, tables, strict=True))
        mean["risk_group"] = np.where(mean["risk"] > 0, "high", "low")
        return mean.join(by_year.drop(columns="risk").groupby(level=0).mean()).assign(spread=spread[:, 0])

    def survival(self, months: np.ndarray) -> np.ndarray:
        pairs = (
            (scale, own) for scale, own in zip(self.scales, self.scores, strict=True) if isinstance(scale, RiskScale)
        )
        return np.mean([scale.survival(scale.table(own)["risk"].to_numpy(), months) for scale, own in pairs], axis=0)


@dataclass(frozen=True)
class SavedModel:
    card: ModelCard
    task: Task
    folds: Sequence[FoldModel]

    @classmethod
    def load(cls, card: ModelCard, folder: Path, device: torch.device) -> SavedModel:
        builder = Builder(card.recipe, make_task(card.task, card.classes), card.settings, device)
        return cls(card, builder.task, [FoldModel.load(builder, folder / stem) for stem in card.folds])

    def best_fold(self) -> SavedModel:
        """Chosen on its validation patients, never on a test score."""
        return SavedModel(self.card, self.task, [max(self.folds, key=lambda fold: fold.scale.validation_score)])

    def score(self, cases: Sequence[Case]) -> Scored:
        with threadpool_limits(1, "blas"):  # NumPy's idle threads would spin against PyTorch's, case after case
            return Scored([fold.scale for fold in self.folds], np.array([fold.scores(cases) for fold in self.folds]))
