"""A stored model, loaded to score new patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from hepascope.models.card import ModelCard
from hepascope.models.cases import Case
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.tasks import RiskScale, make_task

SURVIVAL_YEARS = (1, 3, 5)


@dataclass(frozen=True)
class SavedModel:
    """New patients get the mean over all fold models, each on its own training fold's scale."""

    card: ModelCard
    folds: Sequence[FoldModel]

    @classmethod
    def load(cls, card: ModelCard, folder: Path, device: torch.device) -> "SavedModel":
        builder = Builder(card.recipe, make_task(card.task, card.classes), card.settings, device)
        return cls(card, [FoldModel.load(builder, folder / stem) for stem in card.folds])

    def predict(self, cases: Sequence[Case]) -> pd.DataFrame:
        tables = [fold.predict(cases) for fold in self.folds]
        mean = pd.DataFrame(np.mean(tables, axis=0), columns=tables[0].columns)
        if self.card.task == "subtype":
            return mean.assign(predicted=np.array(self.card.classes)[mean.to_numpy().argmax(1)])
        months = 12.0 * np.array(SURVIVAL_YEARS)
        scales = [fold.scale for fold in self.folds if isinstance(fold.scale, RiskScale)]
        curves = [scale.survival(table["risk"].to_numpy(), months) for scale, table in zip(scales, tables, strict=True)]
        # Nothing is known of survival beyond the longest follow-up in training.
        survival = np.where(months <= max(scale.follow_up_months for scale in scales), np.mean(curves, axis=0), np.nan)
        by_year = {f"survival_{years}y": survival[:, column] for column, years in enumerate(SURVIVAL_YEARS)}
        return mean.assign(risk_group=np.where(mean["risk"] > 0, "high", "low"), **by_year)
