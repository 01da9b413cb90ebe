"""The patients to explain, and the models that may speak about them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from hepascope.models.cases import Case
from hepascope.models.fold import FoldModel
from hepascope.settings import Settings
from hepascope.slides.slide import Slide

# Fold models, and the patients that none of them was trained on.
Panel = tuple[Sequence[FoldModel], Sequence[str]]


@dataclass(frozen=True)
class Subjects:
    """A study's held-out patients, or the new patients of `predict`."""

    cases: Mapping[str, Case]
    outcomes: pd.DataFrame
    """By patient: `time_months` and `event`, or `label`. It has no columns where outcomes are not known."""
    scores: Mapping[str, pd.DataFrame]
    """By model, and in each by patient: `risk`, or `p_CLASS` for each class."""
    panels: Callable[[str], Iterator[Panel]]
    """Loads a named model's folds in turn. Each patient comes once."""
    fingerprints: Mapping[str, str]
    """By model. It changes whenever the model, the patients or their inputs do, and so can vouch for stored work."""
    open_slide: Callable[[str], Slide | None]
    """None if the slide's file has gone."""
    settings: Settings
    folder: Path
    """Where explanations are stored."""
