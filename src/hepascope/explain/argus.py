"""Where ARGUS looked on each slide, and which cells it found there."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
import pandas as pd

from hepascope.explain.attention import is_stored, load_windows, save_attention, window_table
from hepascope.explain.composition import compare_groups, composition
from hepascope.explain.subjects import Subjects
from hepascope.runtime.progress import progress
from hepascope.store.fingerprint import fingerprint

if TYPE_CHECKING:
    from hepascope.models.argus.model import Argus

MODEL = "argus"
HIGH_RISK, LOW_RISK = "High risk", "Low risk"
_VERSION = 1  # raised when what is stored changes

Grouping = Literal["subtype", "predicted subtype", "risk group"]


@dataclass(frozen=True, eq=False)
class Cells:
    """The nuclei in each slide's top windows. A patient's slides are counted together."""

    tells_tumour: bool
    slides: pd.DataFrame
    """By slide: `nuclei`, and each type's share."""
    patients: pd.DataFrame
    """The same by patient."""
    tests: pd.DataFrame
    """A row per type: `type`, `h`, `p` and `p_holm`, for a difference between the groups."""


@dataclass(frozen=True, eq=False)
class ArgusExplanation:
    grouping: Grouping
    groups: pd.Series
    """By patient."""
    slides: pd.DataFrame
    """By slide: `patient`, `windows`, `top_windows`, and the shares of the patient's attention that the slide and its
    top windows got, `attention` and `top_attention`."""
    cells: Cells | None
    """None if ARGUS ran without cell graphs."""


def explain_argus(subjects: Subjects) -> ArgusExplanation:
    """Store every slide's attention in `subjects.folder`, unless it is there, and sum up the top windows."""
    store_attention(subjects)
    cases = {patient: subjects.cases[patient] for patient in subjects.scores[MODEL].index}
    tables = {slide: load_windows(subjects.folder, slide) for case in cases.values() for slide in case.slides}
    windows = pd.concat(tables, names=["slide"])
    by_slide, tops = (rows.groupby("slide", sort=False) for rows in (windows, windows[windows["is_top"]]))
    slides = pd.DataFrame(
        {
            "patient": {slide: patient for patient, case in cases.items() for slide in case.slides},
            "windows": by_slide.size(),
            "top_windows": tops.size(),
            "attention": by_slide["attention"].sum(),
            "top_attention": tops["attention"].sum(),
        }
    ).rename_axis("slide")
    grouping, groups = _groups(subjects)

    stored = [each for case in cases.values() for each in case.windows]
    if not all(each.nuclei_path for each in stored):
        return ArgusExplanation(grouping, groups, slides, None)
    tells_tumour, counts = all(each.nuclei_file.tells_tumour for each in stored), tops.sum()
    patients = composition(counts.groupby(slides["patient"]).sum(), tells_tumour)
    tests = compare_groups(patients.drop(columns="nuclei"), groups)
    cells = Cells(tells_tumour, composition(counts, tells_tumour), patients, tests)
    return ArgusExplanation(grouping, groups, slides, cells)


def store_attention(subjects: Subjects) -> None:
    """A patient's attention is the mean over every member of the models that did not train on them."""

    def current(patient: str) -> str:
        case = subjects.cases[patient]
        return fingerprint(subjects.fingerprints[MODEL], [bool(each.nuclei_path) for each in case.windows], _VERSION)

    missing = {
        patient
        for patient in subjects.scores[MODEL].index
        if not all(is_stored(subjects.folder, slide, current(patient)) for slide in subjects.cases[patient].slides)
    }
    if not missing:
        return
    with progress("Mapping ARGUS's attention", len(missing)) as advance:
        for folds, patients in subjects.panels(MODEL):
            members = [cast("Argus", member) for fold in folds for member in fold.members]
            for patient in filter(missing.__contains__, patients):
                case = subjects.cases[patient]
                attention = np.mean([member.attention(case) for member in members], axis=0, dtype=float)
                ends = np.cumsum([len(each.xy_um) for each in case.windows])
                for slide, windows, own in zip(case.slides, case.windows, np.split(attention, ends[:-1]), strict=True):
                    save_attention(subjects.folder, slide, window_table(windows, own), current(patient))
                advance(1)


def _groups(subjects: Subjects) -> tuple[Grouping, pd.Series]:
    scores = subjects.scores[MODEL]
    if "risk" in scores:
        return "risk group", (scores["risk"] > 0).map({True: HIGH_RISK, False: LOW_RISK})
    if "label" in subjects.outcomes:
        return "subtype", subjects.outcomes["label"].reindex(scores.index)
    return "predicted subtype", scores["predicted"]
