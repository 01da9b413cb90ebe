"""A study's held-out results, gathered: estimates, comparisons, one row per patient, and warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hepascope.models.tasks import Subtype, Task
from hepascope.stats.intervals import Estimate
from hepascope.validation import hazards
from hepascope.validation.confounding import MOST_TESTED_SHARE, SiteCheck, are_inseparable, sites_differ_p
from hepascope.validation.cross_validation import HeldOut
from hepascope.validation.scores import HEADLINE, difference, estimates, metric, unsure_of_perfection

FEW_EVENTS = 50
FEW_IN_CLASS = 25
CHANGING_HAZARD_P = 0.01
CLINICAL, FUSED = "clinical", "ensemble+clinical"


@dataclass(frozen=True)
class Findings:
    task: Task
    outcomes: pd.DataFrame
    models: Mapping[str, HeldOut]  # the first is the primary one
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    other_protocol: Mapping[str, HeldOut] = field(default_factory=dict)  # with sites held out, or else mixed
    input_warnings: Sequence[str] = ()

    @property
    def primary(self) -> str:
        return next(iter(self.models))

    @property
    def protocol(self) -> str:
        return self.models[self.primary].predictions["protocol"].iloc[0]

    @property
    def headline(self) -> str:
        return HEADLINE[self.task.name]

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        return {name: self._estimates(held_out) for name, held_out in self.models.items()}

    def _estimates(self, held_out: HeldOut) -> dict[str, Estimate]:
        tested = self.outcomes.loc[held_out.predictions["patient"].unique()]
        return unsure_of_perfection(estimates(held_out.fold_scores), tested)

    def difference(self, first: str, second: str) -> Estimate:
        """Of the headline metric, paired."""
        return difference(self.models[first].fold_scores, self.models[second].fold_scores, self.headline)

    @cached_property
    def comparisons(self) -> dict[tuple[str, str], Estimate]:
        """The primary model against each other one, and what slides add to the covariates."""
        pairs = [(self.primary, name) for name in self.models if name != self.primary]
        pairs += [(FUSED, CLINICAL)] if {FUSED, CLINICAL} <= self.models.keys() else []
        return {pair: self.difference(*pair) for pair in pairs}

    @cached_property
    def per_patient(self) -> pd.DataFrame:
        """The primary model's held-out prediction beside the outcome."""
        return self.models[self.primary].per_patient.join(self.outcomes)

    @property
    def labels_and_probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        classes = self.task.classes
        return Subtype(classes).codes(self.per_patient), self.per_patient[[f"p_{name}" for name in classes]].to_numpy()

    @property
    def slide_model(self) -> str:
        """The model whose risk is set beside the covariates, and so must not hold them."""
        return "ensemble" if self.primary in (CLINICAL, FUSED) and "ensemble" in self.models else self.primary

    @cached_property
    def risks_and_covariates(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        patients = self.models[self.slide_model].per_patient.join(self.outcomes)
        return patients, self.covariates.reindex(patients.index)

    @cached_property
    def hazard_ratios(self) -> pd.DataFrame:
        return hazards.hazard_ratios(*self.risks_and_covariates)

    @cached_property
    def constant_hazard_p(self) -> float:
        return hazards.constant_hazard_p(self.per_patient)

    @cached_property
    def other_estimates(self) -> dict[str, dict[str, Estimate]]:
        return {name: self._estimates(held_out) for name, held_out in self.other_protocol.items()}

    @cached_property
    def site_check(self) -> SiteCheck | None:
        if (sites := self.outcomes["site"].nunique()) < 2:
            return None
        main, other = (
            {name: own[self.headline] for name, own in each.items() if self.headline in own}
            for each in (self.estimates, self.other_estimates)
        )
        mixed, held_out = (other, main) if self.protocol == "sites" else (main, other)
        return SiteCheck(
            metric(self.headline).title,
            sites,
            self.primary,
            mixed,
            held_out,
            are_inseparable(self.outcomes),
            sites_differ_p(self.outcomes),
        )

    def warnings(self) -> list[str]:
        found = [*self.input_warnings, *(self.site_check.warnings if self.site_check else ())]
        found += [*self._precision_warnings(), *_small_cohort_warnings(self.per_patient)]
        if self.task.name != "survival":
            return found
        if self.constant_hazard_p < CHANGING_HAZARD_P:
            found.append(
                f"The hazard ratio of the risk changes over time (p = {self.constant_hazard_p:.1g}). Read it as an "
                "average, and look at the calibration before quoting survival by year."
            )
        patients, covariates = self.risks_and_covariates
        terms = hazards.covariate_terms(covariates).dropna()
        events = int(patients.loc[terms.index, "event"].sum())
        if terms.shape[1] and events < hazards.EVENTS_PER_COVARIATE * (terms.shape[1] + 1):
            found.append(
                f"The adjusted hazard ratios rest on {events} events for {terms.shape[1] + 1} terms. With fewer than "
                f"{hazards.EVENTS_PER_COVARIATE} for each they are unsteady."
            )
        return found

    def _precision_warnings(self) -> list[str]:
        found, scores = [], self.models[self.primary].fold_scores
        is_monte_carlo = scores["fold"].nunique() == 1 < len(scores)
        if len(self.per_patient) < len(self.outcomes) and not is_monte_carlo:
            found.append(f"The splits test only {len(self.per_patient)} of the {len(self.outcomes)} patients.")
        if self.protocol == "sites" and (share := scores["tested_share"].max()) > MOST_TESTED_SHARE:
            found.append(
                f"One site holds {share:.0%} of the patients. Its fold trains on the few others, so holding sites out "
                "understates what this cohort can teach."
            )
        if undefined := int(scores[self.headline].isna().sum()):
            found.append(f"{undefined} of {len(scores)} test folds could not be scored: they lack events or a class.")
        elif np.isnan(self.estimates[self.primary][self.headline].low):
            found.append("A single test fold gives no interval, so the precision of these scores is unknown.")
        return found

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "primary": self.primary,
            "task": self.task.name,
            "protocol": self.protocol,
            "models": _plain(self.estimates),
            "comparisons": [
                {"model": first, "against": second, "metric": self.headline, **asdict(estimate)}
                for (first, second), estimate in self.comparisons.items()
            ],
        }
        if self.site_check:
            other = "sites_mixed" if self.protocol == "sites" else "sites_held_out"
            found |= {"site_verdict": self.site_check.verdict, other: _plain(self.other_estimates)}
        if self.task.name == "survival":
            found["hazard_ratios"] = self.hazard_ratios.to_dict("records")
            found["proportional_hazards_p"] = self.constant_hazard_p
        return found


def _plain(by_model: Mapping[str, Mapping[str, Estimate]]) -> dict[str, Any]:
    return {name: {key: asdict(estimate) for key, estimate in own.items()} for name, own in by_model.items()}


def _small_cohort_warnings(outcomes: pd.DataFrame) -> list[str]:
    if "event" in outcomes:
        events = int(outcomes["event"].sum())
        few = (
            f"Events among the tested patients: {events}. With so few events, scores swing widely: trust the interval."
        )
        return [few] if events < FEW_EVENTS else []
    sizes = outcomes["label"].value_counts().sort_index()
    return [
        f"Of the tested patients, the class {name} has {size}. With so few, scores swing widely: trust the interval."
        for name, size in sizes[sizes < FEW_IN_CLASS].items()
    ]
