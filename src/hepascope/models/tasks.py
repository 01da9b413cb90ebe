"""A task supplies the loss and gives scores their meaning, so that every model serves both tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from torch.nn import functional

from hepascope.settings import Strict, TaskName
from hepascope.stats.classification import auc
from hepascope.stats.curves import breslow_hazard, kaplan_meier
from hepascope.stats.survival import c_index, horizon

SURVIVAL_YEARS = (1, 3, 5)
# Per SD of the scores. Scores without signal are flattened to almost nothing, but never turned upside down.
SLOPE_BOUNDS = (0.01, 10.0)


def cox_loss(risk: torch.Tensor, time: torch.Tensor, event: torch.Tensor) -> torch.Tensor:
    """Negative partial log-likelihood per event, with Breslow's ties. Without events, a zero that keeps the graph."""
    if not (risk.ndim == 1 and risk.shape == time.shape == event.shape):
        raise ValueError(f"Expected three vectors of one length, not {risk.shape}, {time.shape} and {event.shape}.")
    negated_time, order = torch.sort(-time, stable=True)
    risk, event = risk[order], event[order]
    # With the longest time first, a risk set runs from the start to the last of the tied patients.
    last_tied = torch.searchsorted(negated_time, negated_time, right=True) - 1
    log_risk_set = torch.logcumsumexp(risk, dim=0)[last_tied]
    return ((log_risk_set - risk) * event).sum() / event.sum().clamp(min=1)


class RiskScale(Strict):
    """From a fold's log-hazards to risks and survival curves, fitted on that fold's training patients."""

    median: float
    deviation: float
    log_hazard_per_risk: float
    hazard_months: list[float]
    cumulative_hazard: list[float]
    cohort_survival: list[float]  # Kaplan and Meier's, at `hazard_months`
    horizon_months: float
    follow_up_months: float
    validation_score: float  # the C-index of the scores that it was fitted on

    def table(self, scores: np.ndarray) -> pd.DataFrame:
        """Risk is in standard deviations from the training median, so above zero is the high-risk group."""
        return pd.DataFrame({"risk": (scores[:, 0] - self.median) / self.deviation})

    def survival(self, risk: np.ndarray, months: np.ndarray) -> np.ndarray:
        """(patients, months) probabilities of being free of the event."""
        baseline = np.r_[0, self.cumulative_hazard][np.searchsorted(self.hazard_months, months, side="right")]
        return np.exp(-np.outer(np.exp(np.clip(risk * self.log_hazard_per_risk, -30, 30)), baseline))

    def explained(self, table: pd.DataFrame) -> pd.DataFrame:
        """With survival by year, of which nothing is known beyond the longest follow-up in training."""
        months = 12.0 * np.array(SURVIVAL_YEARS)
        survival = np.where(months <= self.follow_up_months, self.survival(table["risk"].to_numpy(), months), np.nan)
        return table.assign(**{f"survival_{years}y": survival[:, i] for i, years in enumerate(SURVIVAL_YEARS)})


class ClassScale(Strict):
    """From logits to class probabilities, calibrated on a fold's training patients."""

    classes: tuple[str, ...]
    slope: float
    intercepts: list[float]
    shares: list[float]  # of each class among those patients
    validation_score: float  # the AUC of the scores that it was fitted on

    def table(self, scores: np.ndarray) -> pd.DataFrame:
        probability = softmax(self.slope * scores + self.intercepts, axis=1)
        return pd.DataFrame(probability, columns=[f"p_{name}" for name in self.classes])

    def explained(self, table: pd.DataFrame) -> pd.DataFrame:
        """With the call: the class whose probability most exceeds its share, so that a rare class is called too."""
        return table.assign(predicted=np.array(self.classes)[(table.to_numpy() / self.shares).argmax(axis=1)])


@dataclass(frozen=True)
class Survival:
    name: ClassVar[TaskName] = "survival"
    classes: ClassVar[tuple[str, ...]] = ()
    outputs: ClassVar[int] = 1

    def targets(self, outcomes: pd.DataFrame) -> torch.Tensor:
        """(patients, 2): the time's rank, which float32 holds without making new ties, and the event."""
        columns = outcomes["time_months"].rank(method="dense"), outcomes["event"]
        return torch.tensor(np.column_stack(columns), dtype=torch.float32)

    def loss(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return cox_loss(scores[:, 0], targets[:, 0], targets[:, 1])

    def fit_scale(self, scores: np.ndarray, outcomes: pd.DataFrame) -> RiskScale:
        time, median, deviation = outcomes["time_months"].to_numpy(), np.median(scores), scores.std() or 1.0
        risk, targets = (scores - median) / deviation, self.targets(outcomes)
        # A standard normal prior, without which a few deaths that happen to be in order would promise certain survival.
        pull = 0.5 / max(1, int(outcomes["event"].sum()))
        (slope,) = minimum(
            lambda slope: self.loss(torch.from_numpy(risk) * slope, targets) + pull * slope[0] ** 2, [SLOPE_BOUNDS]
        )
        hazard = breslow_hazard(time, outcomes["event"].to_numpy(), slope * risk[:, 0])
        return RiskScale(
            median=median,
            deviation=deviation,
            log_hazard_per_risk=slope,
            hazard_months=hazard.times.tolist(),
            cumulative_hazard=hazard.values.tolist(),
            cohort_survival=kaplan_meier(time, outcomes["event"].to_numpy())(hazard.times).tolist(),
            horizon_months=horizon(time),
            follow_up_months=time.max(),
            validation_score=np.nan_to_num(c_index(time, outcomes["event"], risk[:, 0])),
        )


@dataclass(frozen=True)
class Subtype:
    classes: tuple[str, ...]
    name: ClassVar[TaskName] = "subtype"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def codes(self, outcomes: pd.DataFrame) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(pd.Index(outcomes["label"]))

    def targets(self, outcomes: pd.DataFrame) -> torch.Tensor:
        """(patients, 2): the class, and a weight that makes every class count equally, however rare."""
        codes = self.codes(outcomes)
        weights = 1 / np.bincount(codes)[codes]
        return torch.tensor(np.column_stack([codes, weights / weights.mean()]), dtype=torch.float32)

    def loss(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (functional.cross_entropy(scores, targets[:, 0].long(), reduction="none") * targets[:, 1]).mean()

    def fit_scale(self, scores: np.ndarray, outcomes: pd.DataFrame) -> ClassScale:
        codes, centre = self.codes(outcomes), scores.mean(axis=0)
        sizes = np.bincount(codes, minlength=self.outputs)
        deviation = (scores - centre - (scores - centre).mean(axis=1, keepdims=True)).std() or 1.0
        standard = torch.from_numpy((scores - centre) / deviation)
        # As in Platt's scaling, n patients of a class vouch for no more than (n + 1) / (n + 2).
        doubt = 1 / (sizes[codes, None] + 2)
        wanted = torch.from_numpy(np.where(np.eye(self.outputs)[codes], 1 - doubt, doubt / (self.outputs - 1)))
        fitted = minimum(
            lambda values: functional.cross_entropy(standard * values[0] + values[1:], wanted),
            [SLOPE_BOUNDS, *[(-30.0, 30.0)] * self.outputs],
        )
        slope = fitted[0] / deviation
        intercepts, shares = fitted[1:] - slope * centre, wanted.mean(dim=0)
        return ClassScale(
            classes=self.classes,
            slope=slope,
            intercepts=intercepts.tolist(),
            shares=shares.tolist(),
            validation_score=np.nan_to_num(auc(codes, softmax(scores, axis=1))),
        )


Task = Survival | Subtype


def make_task(name: TaskName, classes: tuple[str, ...]) -> Task:
    return Survival() if name == "survival" else Subtype(classes)


def minimum(loss: Callable[[torch.Tensor], torch.Tensor], bounds: list[tuple[float, float]]) -> np.ndarray:
    """The few bounded values at which `loss` is least."""

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        tensor = torch.tensor(values, requires_grad=True)
        value = loss(tensor)
        return value.item(), torch.autograd.grad(value, tensor)[0].numpy()

    return minimize(objective, np.ones(len(bounds)), jac=True, bounds=bounds).x
