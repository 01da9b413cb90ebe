"""DuXplore's explanations of a set of patients: occlusion, the tissue's structure, and nuclear features."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from hepascope.explain import morphometrics, occlusion, structure
from hepascope.explain.subjects import Subjects
from hepascope.models.duxplore.micro import MicroNet
from hepascope.models.tasks import RiskScale
from hepascope.nuclei.segment import COARSEST_MPP, load_segmenter
from hepascope.stats.cox import CONSTANT
from hepascope.store.atomic import replacing
from hepascope.store.fingerprint import fingerprint
from hepascope.tissue.classes import TUMOUR
from hepascope.tissue.maps import load_map

MACRO, MICRO = "macro-net", "micro-net"
VERSION = 1
SPREAD_PATIENTS = 10


@dataclass(frozen=True)
class NuclearFindings:
    tiles: pd.DataFrame  # as `morphometrics.measure_tiles` gives it
    values: pd.DataFrame  # by patient, in order of risk: the median over tiles of each feature
    is_high: pd.Series
    features: pd.DataFrame  # as `morphometrics.select_features` gives it
    nucleus_type: str


@dataclass(frozen=True)
class SurvivalExplanation:
    """A part is None where its model did not run or gives no risk, or where the outcomes cannot support it."""

    has_tumour_class: bool
    risks: pd.DataFrame  # by patient, a column for each of DuXplore and its branches that ran, in that order
    unproven: tuple[str, ...]  # those whose risk is not seen to go with these patients' outcomes
    measures: pd.DataFrame  # by patient
    hazard_ratios: pd.DataFrame | None
    correlations: pd.DataFrame | None  # with the first of `risks`
    regions: pd.DataFrame | None  # by patient, the mean occlusion value in each kind of tissue
    nuclei: NuclearFindings | str | None  # or a sentence that says why they were not compared
    draw_spread: pd.Series | None  # for a few patients, the SD of the risk over draws of tiles


def explain_survival(subjects: Subjects) -> SurvivalExplanation:
    """Whatever is slow is stored in `subjects.folder`, and reused while the models and patients stay the same."""
    ran = [name for name in ("duxplore", MACRO, MICRO) if name in subjects.scores]
    risks = pd.DataFrame(
        {name: subjects.scores[name]["risk"] for name in ran if "risk" in subjects.scores[name]}, list(subjects.cases)
    )
    has_tumour_class = TUMOUR in load_map(next(iter(subjects.cases.values())).tissue[0].map_path).findable
    margin_um = subjects.settings.duxplore.margin_um
    measures = _stored(
        subjects, "structure", ran[-1], margin_um, lambda: structure.measure_patients(subjects.cases, margin_um)
    )
    regions = nuclei = spread = None
    if MACRO in risks:
        occlusion.store_occlusion(subjects)
        regions = _stored(
            subjects, "regions", MACRO, (occlusion.VERSION, margin_um), lambda: occlusion.heat_by_region(subjects)
        )
    if MICRO in risks:
        nuclei = _compare_nuclei(subjects, risks[MICRO], has_tumour_class)
        spread = _stored(subjects, "draws", MICRO, (), lambda: _draw_spread(subjects))["sd"]
    return SurvivalExplanation(
        has_tumour_class,
        risks,
        _unproven(risks, subjects.outcomes),
        measures,
        structure.hazard_ratios(measures, subjects.outcomes),
        None if risks.empty else structure.risk_correlations(measures, risks.iloc[:, 0]),
        regions,
        nuclei,
        spread,
    )


def _unproven(risks: pd.DataFrame, outcomes: pd.DataFrame) -> tuple[str, ...]:
    if (ratios := structure.hazard_ratios(risks, outcomes)) is None:
        return ()
    return tuple(ratios.loc[ratios["low"].le(1) | ratios["note"].eq(CONSTANT), "covariate"])


def _compare_nuclei(subjects: Subjects, risk: pd.Series, tumour_only: bool) -> NuclearFindings | str:
    settings, least = subjects.settings, morphometrics.LEAST_PER_GROUP
    if settings.tiles.mpp > COARSEST_MPP:
        return f"Nuclei cannot be outlined at the tiles' {settings.tiles.mpp:g} µm per pixel."
    risk = risk[[bool(morphometrics.eligible_tiles(subjects.cases[patient], tumour_only)) for patient in risk.index]]
    if len(risk) < (needed := least * morphometrics.EXTREME_ONE_IN):
        return (
            f"Comparing the nuclei of the highest and lowest tenth of risk takes {needed} patients"
            f"{' with tumour' if tumour_only else ''}, and there {'is' if len(risk) == 1 else 'are'} {len(risk)}."
        )
    is_high = morphometrics.extremes(risk)
    if is_high.empty:
        return "Micro-Net gives most patients the same risk, so there are no two groups whose nuclei could be compared."

    segmenter = load_segmenter(settings.nuclei_network, settings.device)
    cases = {patient: subjects.cases[patient] for patient in is_high.index}
    tiles = _stored(
        subjects,
        "nuclear-features",
        MICRO,
        (segmenter.digest, list(cases)),
        lambda: morphometrics.measure_tiles(cases, tumour_only, segmenter, settings.tiles.mpp),
    )
    is_high, kind = is_high[is_high.index.isin(tiles["patient"])], morphometrics.nucleus_type(segmenter)
    if min(is_high.sum(), (~is_high).sum()) < least:
        return (
            f"Enough {kind} nuclei were found in only {is_high.sum()} of the highest-risk and {(~is_high).sum()} of "
            f"the lowest-risk patients, and comparing them takes {least} of each."
        )
    values = tiles.drop(columns=morphometrics.TILE_KEYS).groupby(tiles["patient"]).median().loc[is_high.index]
    features = morphometrics.select_features(values, risk[is_high.index], is_high)
    return NuclearFindings(tiles, values, is_high, features, kind)


def _draw_spread(subjects: Subjects) -> pd.DataFrame:
    folds, patients = next(subjects.panels(MICRO))
    spread = {}
    for patient in patients[:SPREAD_PATIENTS]:
        by_fold = [
            np.mean([cast(MicroNet, member).draw_scores(subjects.cases[patient]) for member in fold.members], axis=0)
            / cast(RiskScale, fold.scale).deviation
            for fold in folds
        ]
        spread[patient] = np.mean(by_fold, axis=0).std(ddof=1)
    return pd.DataFrame({"sd": spread})


def _stored(
    subjects: Subjects, name: str, model: str, settings: object, make: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    """The table stored under this name, made first unless it came from the same model, patients and settings."""
    path, wanted = subjects.folder / f"{name}.parquet", fingerprint(VERSION, subjects.fingerprints[model], settings)
    with suppress(OSError, ValueError):
        table = pd.read_parquet(path)
        if table.attrs.pop("fingerprint", None) == wanted:
            return table
    table = make()
    table.attrs["fingerprint"] = wanted
    with replacing(path) as scratch:
        table.to_parquet(scratch)
    table.attrs.clear()
    return table
