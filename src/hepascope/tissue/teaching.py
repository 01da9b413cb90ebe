"""Giving tissue its names: from a table of patterns, or from regions outlined on a few slides."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hepascope.cohort.columns import known_column, listed
from hepascope.cohort.table import read_table, write_table
from hepascope.errors import InputError
from hepascope.features.files import open_features
from hepascope.features.space import FeatureSpace
from hepascope.slides.annotations import NO_CLASS, tile_classes
from hepascope.tissue.classes import CLASSES, EMPTY, tissue_class
from hepascope.tissue.classifier import ClassifierCard, TissueClassifier, linear_classifier
from hepascope.tissue.maps import tile_geometry
from hepascope.tissue.tumour import outlined_classes

_PATTERN_COLUMNS = ("pattern", "patterns", "patternnumber", "cluster")
_CLASS_COLUMNS = ("class", "tissueclass", "tissue", "name", "label")
_TILES_PER_CLASS_AND_SLIDE = 300
_MAX_TILES_PER_CLASS = 4000
_MAX_FOLDS = 5
_PENALTY = 0.05  # for features of unit length


def write_names_template(path: Path, patterns: TissueClassifier) -> None:
    """A table with a row for each pattern and an empty `class` column. Its last column ties it to these patterns."""
    write_table(pd.DataFrame({"pattern": patterns.card.outputs, "class": "", "patterns_id": f"id-{patterns.id}"}), path)


def name_patterns(patterns: TissueClassifier, names: Path, encoding: str = "utf-8-sig") -> TissueClassifier:
    """The classifier that gives each pattern the class beside it in the table `names`."""
    if patterns.card.source != "patterns":
        raise ValueError(f"only patterns can be named, not {patterns.card.source}")
    table = read_table(names, encoding)
    pattern_column, class_column = known_column(table, _PATTERN_COLUMNS), known_column(table, _CLASS_COLUMNS)
    if not (pattern_column and class_column):
        raise InputError(f"{names} needs the columns 'pattern' and 'class', but has {listed(table.columns)}.")
    if (column := known_column(table, ["patternsid"])) and set(table[column].str.lower()) - {"", f"id-{patterns.id}"}:
        raise InputError(f"{names} was written for other patterns than this study's. Fill in this study's own table.")

    given: dict[str, str] = {}
    for cell, written in zip(table[pattern_column], table[class_column], strict=True):
        if written:
            pattern, name = _pattern(cell, patterns, names), tissue_class(written, names)
            if given.setdefault(pattern, name) != name:
                raise InputError(f"{names} calls {pattern} both {given[pattern]} and {name}. Keep one.")
    if unnamed := [pattern for pattern in patterns.card.outputs if pattern not in given]:
        raise InputError(
            f"{names} gives no class to {', '.join(unnamed)}. Give each one of: {', '.join(CLASSES)}. "
            "A pattern called empty is left out."
        )
    if set(given.values()) == {EMPTY}:
        raise InputError(f"{names} calls every pattern empty, which leaves no tissue. Name at least one otherwise.")
    outputs = tuple(given[pattern] for pattern in patterns.card.outputs)
    card = ClassifierCard(source="named patterns", outputs=outputs, space=patterns.card.space)
    return TissueClassifier(card, patterns.tensors)


def _pattern(cell: str, patterns: TissueClassifier, names: Path) -> str:
    number = re.fullmatch(r"(?:pattern|p)?[\s_#-]*(\d{1,9})(?:[.,]0+)?", cell.casefold())
    if not number or (pattern := f"pattern {int(number[1])}") not in patterns.card.outputs:
        count = len(patterns.card.outputs)
        raise InputError(f"In {names}, {cell[:80]!r} is not a pattern. Give one in each row, from 1 to {count}.")
    return pattern


@dataclass(frozen=True, eq=False)
class AnnotatedTiles:
    features: np.ndarray
    """(tiles, width)"""
    labels: np.ndarray
    """(tiles,) positions in CLASSES."""
    space: FeatureSpace


def annotated_tiles(features: Path, annotations: Path, bounds_origin: Sequence[int] = (0, 0)) -> AnnotatedTiles:
    """A seeded sample of each class from one slide's stored tiles. `bounds_origin` is `slide.bounds[:2]`."""
    areas = outlined_classes(annotations, bounds_origin)
    rng = np.random.default_rng(0)
    with open_features(features) as file:
        xy_level0, mpp, tile_um = tile_geometry(features, file)
        labels = tile_classes([areas.get(name) for name in CLASSES], xy_level0, tile_um / mpp)
        if (labels == NO_CLASS).all():
            raise InputError(
                f"No region in {annotations} covers more than half of a tissue tile ({tile_um:g} µm) of its slide. "
                "Draw larger regions, and check that the file belongs to this slide and is in full-resolution pixels."
            )
        rows = _capped(labels, _TILES_PER_CLASS_AND_SLIDE, rng)
        return AnnotatedTiles(file.features[rows], labels[rows], file.space)


def fit_head(slides: Sequence[AnnotatedTiles], patients: Sequence[str]) -> tuple[TissueClassifier, pd.DataFrame]:
    """A classifier of the annotated classes, and a row for each: class, tiles, slides, tested_tiles and accuracy.

    `patients` names each slide's patient. Accuracy is the share of a class's tiles that a head fitted without their
    patient gets right. It is missing where no such head could learn that class and another.
    """
    if not slides:
        raise InputError("No slide has annotations. Name each file like its slide, such as case-1.geojson.")
    if difference := next(filter(None, (slides[0].space.mismatch(slide.space) for slide in slides)), None):
        raise InputError(f"The annotated slides have unlike features: {difference}. Extract them with one encoder.")
    labels = np.concatenate([slide.labels for slide in slides])
    rows = _capped(labels, _MAX_TILES_PER_CLASS, np.random.default_rng(0))
    features, labels = np.concatenate([slide.features for slide in slides])[rows].astype(np.float32), labels[rows]
    slide_of = np.repeat(np.arange(len(slides)), [len(slide.labels) for slide in slides])[rows]
    if len(set(labels)) < 2:
        raise InputError(f"Only {CLASSES[labels[0]]} is annotated. Outline at least one other class to tell it from.")

    tested, right = np.zeros(len(labels), bool), np.zeros(len(labels), bool)
    fold_of = (np.unique(patients, return_inverse=True)[1] % _MAX_FOLDS)[slide_of]
    for fold in np.unique(fold_of):
        train = fold_of != fold
        if len(set(labels[train])) > 1:
            test = ~train & np.isin(labels, labels[train])
            head = _logistic_head(features[train], labels[train], slides[0].space)
            tested[test], right[test] = True, head.classify(features[test]).argmax(axis=1) == labels[test]
    tiles = pd.DataFrame({"label": labels, "slide": slide_of, "right": np.where(tested, right, np.nan)})
    scores = tiles.groupby("label").agg(
        tiles=("slide", "size"),
        slides=("slide", "nunique"),
        tested_tiles=("right", "count"),
        accuracy=("right", "mean"),
    )
    scores = scores.rename(index=dict(enumerate(CLASSES))).reset_index(names="class")
    return _logistic_head(features, labels, slides[0].space), scores


def _capped(labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending rows, with no more than `most` of any class."""
    each = [rng.permutation(np.flatnonzero(labels == label))[:most] for label in range(len(CLASSES))]
    return np.sort(np.concatenate(each))


def _logistic_head(features: np.ndarray, labels: np.ndarray, space: FeatureSpace) -> TissueClassifier:
    """Classes weigh alike, since how much of each was outlined says nothing about how common it is."""
    from sklearn.linear_model import LogisticRegression

    mean, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    scale = np.where(spread > 1e-6 * spread.max(), spread, np.inf) * np.sqrt(len(spread))
    model = LogisticRegression(alpha=_PENALTY, class_weight="balanced", max_iter=1000)
    model.fit((features - mean) / scale, labels)
    weight = (model.coef_ / scale).T
    bias = model.intercept_ - mean @ weight
    if len(model.classes_) == 2:  # scikit-learn then keeps only the second class's scores
        weight, bias = np.pad(weight, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
    outputs = tuple(CLASSES[label] for label in model.classes_)
    return linear_classifier(ClassifierCard(source="annotations", outputs=outputs, space=space), weight, bias)
