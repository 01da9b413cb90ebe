"""Scores of class probabilities: `label` (N,) holds 0..C-1 and `probability` is (N, C).

A mean over classes is NaN when a class has no patient, since the mean of the others would be another statistic.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hepascope.stats.arrays import Floats, Ints, finite, flags, ratio


@dataclass(frozen=True, eq=False)
class RocCurve:
    """From (0, 0) to (1, 1), with a point for each distinct score. A rate without patients is NaN."""

    false_positive_rate: Floats
    true_positive_rate: Floats


def roc_curve(is_class: ArrayLike, score: ArrayLike) -> RocCurve:
    is_class = flags("is_class", is_class, None)
    thresholds, rank = np.unique(-finite("score", score, len(is_class)), return_inverse=True)

    def rate(ranks: Ints) -> Floats:
        called = np.append(0, np.bincount(ranks, minlength=len(thresholds)).cumsum())
        return called / (len(ranks) or np.nan)

    return RocCurve(rate(rank[~is_class]), rate(rank[is_class]))


def auc(label: ArrayLike, probability: ArrayLike, within: ArrayLike | None = None) -> float:
    """The area under each class's ROC curve against the rest, averaged over classes.

    With a group for each patient in `within`, only pairs of one group count.
    """
    label, probability = _checked(label, probability)
    groups = np.zeros(len(label)) if within is None else finite("within", within, len(label))
    areas = []
    for index, score in enumerate(probability.T):
        pairs = groups[label == index, None] == groups[label != index]
        order = np.sign(score[label == index, None] - score[label != index])
        areas.append(ratio(np.sum(order + 1, where=pairs) / 2, pairs.sum()))
    return float(np.mean(areas))


def confusion_matrix(label: ArrayLike, probability: ArrayLike) -> Ints:
    """(C, C) counts, with true classes in rows and the most probable classes in columns."""
    label, probability = _checked(label, probability)
    classes = probability.shape[1]
    return np.bincount(label * classes + probability.argmax(axis=1), minlength=classes**2).reshape(classes, classes)


def accuracy(label: ArrayLike, probability: ArrayLike) -> float:
    counts = confusion_matrix(label, probability)
    return ratio(counts.trace(), counts.sum())


def balanced_accuracy(label: ArrayLike, probability: ArrayLike) -> float:
    """The mean recall of the classes."""
    counts = confusion_matrix(label, probability)
    return _class_mean(counts, counts.sum(axis=1))


def macro_precision(label: ArrayLike, probability: ArrayLike) -> float:
    """A class that is never predicted scores 0: leaving it out would reward a model for ignoring a rare class."""
    counts = confusion_matrix(label, probability)
    return _class_mean(counts, np.maximum(counts.sum(axis=0), 1))


def macro_f1(label: ArrayLike, probability: ArrayLike) -> float:
    counts = confusion_matrix(label, probability)
    return _class_mean(counts, (counts.sum(axis=0) + counts.sum(axis=1)) / 2)


def _class_mean(counts: Ints, totals: Floats | Ints) -> float:
    """Each class's correct calls as a share of its total, averaged."""
    return float(np.mean(counts.diagonal() / totals)) if counts.any(axis=1).all() else np.nan


def _checked(label: ArrayLike, probability: ArrayLike) -> tuple[Ints, Floats]:
    label = finite("label", label, None)
    probability = finite("probability", probability, len(label), None)
    classes = probability.shape[1]
    if classes < 2:
        raise ValueError(
            f"probability has shape {probability.shape}, expected a column for each of two or more classes"
        )
    if not np.isin(label, np.arange(classes)).all():
        raise ValueError(f"label must hold whole numbers from 0 to {classes - 1}")
    return label.astype(np.intp), probability
