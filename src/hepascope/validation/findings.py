"""A study's held-out results, gathered: estimates, comparisons, one row per patient, and warnings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hepascope.models.tasks import Subtype, Task
from hepascope.stats.cox import cox_table
from hepascope.stats.intervals import Estimate
from hepascope.validation.cross_validation import HeldOut
from hepascope.validation.scores import HEADLINE, difference, estimates

FEW_EVENTS = 50
FEW_IN_CLASS = 25
EVENTS_PER_COVARIATE = 10


@dataclass(frozen=True)
class Findings:
    task: Task
    outcomes: pd.DataFrame
    models: Mapping[str, HeldOut]  # the first is the primary one

    @property
    def primary(self) -> str:
        return next(iter(self.models))

    @property
    def headline(self) -> str:
        return HEADLINE[self.task.name]

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        return {name: estimates(held_out.fold_scores) for name, held_out in self.models.items()}

    @cached_property
    def comparisons(self) -> dict[str, Estimate]:
        """The primary model's headline metric minus each other model's, paired by fold."""
        primary = self.models[self.primary].fold_scores
        others = (name for name in self.models if name != self.primary)
        return {name: difference(primary, self.models[name].fold_scores, self.headline) for name in others}

    @cached_property
    def per_patient(self) -> pd.DataFrame:
        """The primary model's held-out prediction beside the outcome."""
        return self.models[self.primary].per_patient.join(self.outcomes)

    @property
    def labels_and_probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        classes = self.task.classes
        return Subtype(classes).codes(self.per_patient), self.per_patient[[f"p_{name}" for name in classes]].to_numpy()

    @cached_property
    def hazard_ratios(self) -> pd.DataFrame:
        """Of the held-out risk, alone and, where hospitals are known, adjusted for the largest ones."""
        rows = self.per_patient
        risk = rows["risk"]
        scores = {"Risk, per SD": risk / (risk.std() or 1), "High against low risk": (risk > 0).astype(float)}
        sizes = rows["site"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        room = max(0, int(rows["event"].sum()) // EVENTS_PER_COVARIATE - 1)
        largest = sizes[sizes >= EVENTS_PER_COVARIATE].index[: min(room, len(sizes) - 1)]
        hospitals = {f"site {site}": (rows["site"] == site).astype(float) for site in largest}
        tables = []
        for name, values in scores.items():
            table = cox_table(rows["time_months"], rows["event"], pd.DataFrame({name: values, **hospitals}))
            kinds = ["univariable", "multivariable"] if hospitals else ["univariable"]
            tables.append(table[(table["covariate"] == name) & table["kind"].isin(kinds)])
        table = pd.concat(tables, ignore_index=True)
        return table.assign(adjusted_for=np.where(table["kind"] == "multivariable", ", ".join(hospitals), ""))

    def warnings(self) -> list[str]:
        found = _small_cohort_warnings(self.per_patient)
        if len(self.per_patient) < len(self.outcomes):
            found.append(f"The splits test only {len(self.per_patient)} of the {len(self.outcomes)} patients.")
        scores = self.models[self.primary].fold_scores[self.headline]
        if undefined := int(scores.isna().sum()):
            found.append(f"{undefined} of {len(scores)} test folds could not be scored: they lack events or a class.")
        elif np.isnan(self.estimates[self.primary][self.headline].low):
            found.append("A single test fold gives no interval, so the precision of these scores is unknown.")
        return found

    def as_json(self) -> dict[str, Any]:
        return {
            "primary": self.primary,
            "task": self.task.name,
            "models": {
                name: {key: asdict(estimate) for key, estimate in own.items()} for name, own in self.estimates.items()
            },
            "comparisons": [
                {"model": self.primary, "against": name, "metric": self.headline, **asdict(estimate)}
                for name, estimate in self.comparisons.items()
            ],
        }


def _small_cohort_warnings(outcomes: pd.DataFrame) -> list[str]:
    if "event" in outcomes:
        events = int(outcomes["event"].sum())
        few = (
            f"Only {events} tested patients had the event. With so few events, scores swing widely: trust the interval."
        )
        return [few] if events < FEW_EVENTS else []
    sizes = outcomes["label"].value_counts().sort_index()
    return [
        f"The class {name} has only {size} tested patients. With so few, scores swing widely: trust the interval."
        for name, size in sizes[sizes < FEW_IN_CLASS].items()
    ]
