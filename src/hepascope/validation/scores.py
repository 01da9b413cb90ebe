"""The metrics of one set of test patients, and their intervals over folds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import ceil, inf

import numpy as np
import pandas as pd

from hepascope.models.tasks import SURVIVAL_YEARS, Subtype
from hepascope.stats import classification, curves, survival
from hepascope.stats.arrays import ratio
from hepascope.stats.intervals import Estimate, fold_interval, paired_difference

GRID_POINTS = 100
FOLD_KEYS = ["model", "protocol", "repeat", "fold"]
DESIGN_KEYS = ["tested_share", "weight"]

# From row numbers of the test patients, which a bootstrap may repeat, to each metric.
Scorer = Callable[[np.ndarray], dict[str, float]]


@dataclass(frozen=True)
class Metric:
    title: str
    bounds: tuple[float, float] = (0, 1)
    is_context: bool = False  # the same for every model: something to read the others against


METRICS = {
    "c_index": Metric("C-index"),
    "c_index_within_sites": Metric("C-index within sites"),
    **{f"auc_{years}y": Metric(f"{years}-year AUC") for years in SURVIVAL_YEARS},
    "ibs": Metric("Integrated Brier score"),
    "ibs_kaplan_meier": Metric("Integrated Brier score without slides", is_context=True),
    "ipcw_mae_months": Metric("IPCW-MAE, months", (0, inf)),
    "ipcw_mae": Metric("IPCW-MAE ÷ horizon"),
    "horizon_months": Metric("Horizon, months", (0, inf), is_context=True),
    "auc": Metric("AUC"),
    "auc_within_sites": Metric("AUC within sites"),
    "balanced_accuracy": Metric("Balanced accuracy"),
    "accuracy": Metric("Accuracy"),
    "majority_accuracy": Metric("Accuracy of always naming the commonest class", is_context=True),
    "macro_f1": Metric("Macro F1"),
    "precision": Metric("Macro precision"),
}
HEADLINE = {"survival": "c_index", "subtype": "auc"}
RECALL_PREFIX, SLIDE_PREFIX = "recall_", "slide_"
PER_SLIDE = ("auc", "balanced_accuracy", "accuracy", "majority_accuracy", "macro_f1", "precision")


def metric(name: str) -> Metric:
    if name.startswith(SLIDE_PREFIX):
        by_patient = metric(name.removeprefix(SLIDE_PREFIX))
        return replace(by_patient, title=f"{by_patient.title}, per slide")
    return METRICS.get(name) or Metric(f"Recall of {name.removeprefix(RECALL_PREFIX)}")


def survival_scorer(
    risk: np.ndarray,
    predicted_survival: Callable[[np.ndarray], np.ndarray],
    horizon_months: float,
    test: pd.DataFrame,
    reference: pd.DataFrame,
) -> Scorer:
    """`reference` gives the curve of censoring and the forecast without slides. `predicted_survival` takes months."""
    seen = reference["time_months"].to_numpy(), reference["event"].to_numpy()
    times, events, sites = test["time_months"].to_numpy(), test["event"].to_numpy(), _site_codes(test)
    censoring, grid = curves.censoring_curve(*seen), np.linspace(0, horizon_months, GRID_POINTS)
    forecast, same_for_all = predicted_survival(grid), np.tile(curves.kaplan_meier(*seen)(grid), (len(test), 1))

    def scores(rows: np.ndarray) -> dict[str, float]:
        time, event, own = times[rows], events[rows], risk[rows]
        error_months = survival.ipcw_mae(time, event, forecast[rows], grid, censoring)
        return {
            "c_index": survival.c_index(time, event, own),
            "c_index_within_sites": survival.c_index(time, event, own, within=sites[rows]),
            **{
                f"auc_{years}y": survival.time_dependent_auc(time, event, own, 12 * years, censoring)
                for years in SURVIVAL_YEARS
            },
            "ibs": survival.integrated_brier(time, event, forecast[rows], grid, censoring),
            "ibs_kaplan_meier": survival.integrated_brier(time, event, same_for_all[rows], grid, censoring),
            "ipcw_mae_months": error_months,
            "ipcw_mae": error_months / horizon_months,
            "horizon_months": horizon_months,
        }

    return scores


def subtype_scorer(classes: tuple[str, ...], predicted: pd.DataFrame, test: pd.DataFrame, commonest: int) -> Scorer:
    """`predicted` has `p_CLASS` for each class, and the call as `predicted`."""
    labels, sites = Subtype(classes).codes(test), _site_codes(test)
    probabilities = predicted[[f"p_{name}" for name in classes]].to_numpy()
    calls = np.equal.outer(predicted["predicted"].to_numpy(object), np.array(classes, object)).astype(float)

    def scores(rows: np.ndarray) -> dict[str, float]:
        label, probability, call = labels[rows], probabilities[rows], calls[rows]
        confusion = classification.confusion_matrix(label, call)
        return {
            "auc": classification.auc(label, probability),
            "auc_within_sites": classification.auc(label, probability, within=sites[rows]),
            "balanced_accuracy": classification.balanced_accuracy(label, call),
            "accuracy": classification.accuracy(label, call),
            "majority_accuracy": float(np.mean(label == commonest)),
            "macro_f1": classification.macro_f1(label, call),
            "precision": classification.macro_precision(label, call),
            **{f"{RECALL_PREFIX}{name}": ratio(confusion[i, i], confusion[i].sum()) for i, name in enumerate(classes)},
        }

    return scores


def comparable_pairs(outcomes: pd.DataFrame) -> int:
    """How many pairs of patients the headline metric rests on."""
    if "event" in outcomes:
        return survival.comparable_pairs(outcomes["time_months"], outcomes["event"])
    return int(len(outcomes) ** 2 - (outcomes["label"].value_counts() ** 2).sum()) // 2


def estimates(fold_scores: pd.DataFrame) -> dict[str, Estimate]:
    """Every metric that at least one fold defines."""
    scores = fold_scores.drop(columns=[*FOLD_KEYS, *DESIGN_KEYS]).dropna(axis="columns", how="all")
    layout, weights = design(fold_scores), fold_scores["weight"]
    return {name: fold_interval(scores[name], *layout, metric(name).bounds, weights) for name in scores}


def unsure_of_perfection(found: Mapping[str, Estimate], tested: pd.DataFrame) -> dict[str, Estimate]:
    """A score that is perfect in every fold or resample has no spread, which is not certainty.

    Its lower limit is Clopper and Pearson's, for as many successes as the patients make separate pairs.
    """
    pairs = min(tested["event"].sum(), len(tested) // 2) if "event" in tested else tested["label"].value_counts().min()
    return {
        name: replace(each, low=0.025 ** (1 / int(pairs))) if each.low == 1 and not metric(name).is_context else each
        for name, each in found.items()
    }


def difference(first: pd.DataFrame, second: pd.DataFrame, name: str) -> Estimate:
    return paired_difference(first[name], second[name], *design(first), first["weight"])


def design(fold_scores: pd.DataFrame) -> tuple[int, int]:
    """Folds and repeats. Monte-Carlo draws overlap as much as the k-fold splits that test the same share."""
    folds = int(fold_scores.groupby("repeat").size().max())
    if folds == 1 < len(fold_scores):
        folds = max(2, round(1 / fold_scores["tested_share"].mean()))
        return folds, ceil(len(fold_scores) / folds)
    return folds, fold_scores["repeat"].nunique()


def _site_codes(test: pd.DataFrame) -> np.ndarray:
    """A patient of no known site is alone in theirs."""
    codes = pd.factorize(test["site"])[0] if "site" in test else np.full(len(test), -1)
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)
