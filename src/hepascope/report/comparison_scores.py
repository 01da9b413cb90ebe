"""The numbers behind a paper's table: each model's scores, a row that uses no slides, and tests between models."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from hepascope.models.tasks import Subtype
from hepascope.stats import classification
from hepascope.stats.comparisons import paired_tests, plain_interval, repeated_anova
from hepascope.stats.intervals import CHANCE
from hepascope.validation.findings import Findings
from hepascope.validation.scores import DESIGN_KEYS, FOLD_KEYS, SLIDE_PREFIX, design, difference, estimates

FoldScores = Mapping[str, pd.DataFrame]  # by model
MAJORITY, NO_SLIDES = "Always the commonest class", "Kaplan-Meier, without slides"

_CLASS_METRICS = {
    "auc": classification.auc,
    "accuracy": classification.accuracy,
    "macro_f1": classification.macro_f1,
    "precision": classification.macro_precision,
    "balanced_accuracy": classification.balanced_accuracy,
}
COMPARED = {"survival": ("c_index", "ibs", "ipcw_mae", "ipcw_mae_months"), "subtype": tuple(_CLASS_METRICS)}


def score_table(scores: FoldScores, metrics: Sequence[str], findings: Findings) -> pd.DataFrame:
    """A row per model and metric that any fold defines: mean, sd, our limits, and the paper's plain ones."""
    rows = []
    for model, fold_scores in scores.items():
        own = findings.estimates.get(model) or estimates(fold_scores)
        for name in filter(own.__contains__, metrics):
            ours, plain, sd = own[name], plain_interval(own[name].folds), fold_scores[name].std()
            rows.append((model, name, ours.mean, sd, ours.low, ours.high, plain.low, plain.high))
    return pd.DataFrame(rows, columns=["model", "metric", "mean", "sd", "low", "high", "plain_low", "plain_high"])


def paired_table(scores: FoldScores, name: str) -> pd.DataFrame:
    """The first model against each other one."""
    (model, first), *others = scores.items()
    gaps = {other: difference(first, fold_scores, name) for other, fold_scores in others}
    return paired_tests(gaps, design(first)[1]).assign(model=model, metric=name)


def anova_table(scores: FoldScores, name: str, factors: pd.Index | None = None) -> pd.DataFrame:
    """`factors` places each model in a design; without it, the model is the only factor."""
    columns = pd.Index(scores, name="model") if factors is None else factors
    values = np.column_stack([fold_scores[name] for fold_scores in scores.values()])
    return repeated_anova(pd.DataFrame(values, columns=columns)).assign(metric=name)


def without_slides(findings: Findings) -> FoldScores:
    """What is scored by one answer for everybody, learnt from the training fold."""
    held_out = findings.models[findings.primary]
    fold_scores = held_out.fold_scores
    keys = fold_scores[[*FOLD_KEYS, *DESIGN_KEYS]]
    if not isinstance(findings.task, Subtype):
        c_index = np.where(fold_scores["c_index"].isna(), math.nan, CHANCE)
        return {NO_SLIDES: keys.assign(c_index=c_index, ibs=fold_scores["ibs_kaplan_meier"])}
    codes = pd.Series(findings.task.codes(findings.outcomes), findings.outcomes.index)
    rows = []
    for repeat, fold in fold_scores[["repeat", "fold"]].to_numpy():
        patients, slides = (
            table.loc[(table["repeat"] == repeat) & (table["fold"] == fold), "patient"]
            for table in (held_out.predictions, held_out.slide_predictions)
        )
        answer = np.eye(findings.task.outputs)[np.bincount(codes.drop(patients)).argmax()]
        rows.append(
            {
                prefix + name: score(codes[tested].to_numpy(), np.tile(answer, (len(tested), 1)))
                for prefix, tested in (("", patients), (SLIDE_PREFIX, slides))
                for name, score in _CLASS_METRICS.items()
            }
        )
    return {MAJORITY: keys.join(pd.DataFrame(rows, fold_scores.index))}
