"""Frozen models on a second cohort. It is scored whole, and its intervals come from resampling its patients."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from hepascope.models.saved import Scored
from hepascope.models.tasks import ClassScale, RiskScale, Task
from hepascope.stats.intervals import Estimate, bootstrap_interval, resamples
from hepascope.stats.survival import within_follow_up
from hepascope.validation import scores
from hepascope.validation.confounding import INSEPARABLE, are_inseparable
from hepascope.validation.cross_validation import HeldOut
from hepascope.validation.findings import Findings

EXTERNAL = "external"


@dataclass(frozen=True)
class ExternalFindings(Findings):
    resampled: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # by model: a row per draw, a column per metric

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        return {name: scores.unsure_of_perfection(self._bootstrapped(name), self.outcomes) for name in self.models}

    def _bootstrapped(self, name: str) -> dict[str, Estimate]:
        whole = self.models[name].fold_scores.drop(columns=scores.FOLD_KEYS).iloc[0].dropna()
        return {str(key): bootstrap_interval(value, self.resampled[name][key]) for key, value in whole.items()}

    def difference(self, first: str, second: str) -> Estimate:
        whole = [self.models[name].fold_scores[self.headline].iloc[0] for name in (first, second)]
        return bootstrap_interval(whole[0] - whole[1], (self.resampled[first] - self.resampled[second])[self.headline])

    @property
    def site_check(self) -> None:
        """Nothing was learnt from these sites."""

    def warnings(self) -> list[str]:
        return [INSEPARABLE] * are_inseparable(self.outcomes) + super().warnings()

    def _precision_warnings(self) -> list[str]:
        return []


def validate_externally(
    task: Task,
    scored: Mapping[str, Scored],
    outcomes: pd.DataFrame,
    covariates: pd.DataFrame,
) -> ExternalFindings:
    """`scored` holds each model's scores of the patients in `outcomes`, row for row."""
    held_out, resampled, draws = {}, {}, resamples(len(outcomes), seed=0)
    for name, own in scored.items():
        keys = {"model": name, "protocol": EXTERNAL, "repeat": 0, "fold": 0}
        table = own.table().drop(columns="risk_group", errors="ignore")
        scorer = _scorer(own, table, outcomes)
        predictions = pd.DataFrame({"patient": outcomes.index, **keys}).join(table)
        held_out[name] = HeldOut(predictions, pd.DataFrame(), pd.DataFrame([keys | scorer(np.arange(len(outcomes)))]))
        resampled[name] = pd.DataFrame(map(scorer, draws))
    return ExternalFindings(task, outcomes, held_out, covariates, resampled=resampled)


def _scorer(scored: Scored, table: pd.DataFrame, outcomes: pd.DataFrame) -> scores.Scorer:
    if isinstance(scale := scored.scales[0], ClassScale):
        return scores.subtype_scorer(scale.classes, table, outcomes, int(np.argmax(scale.shares)))
    trained_to = np.mean([each.horizon_months for each in scored.scales if isinstance(each, RiskScale)])
    months = within_follow_up(float(trained_to), outcomes["time_months"])
    return scores.survival_scorer(table["risk"].to_numpy(), scored.survival, months, outcomes, reference=outcomes)
