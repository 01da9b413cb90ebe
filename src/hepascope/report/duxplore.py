"""The report's section on what DuXplore's two branches respond to."""

import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hepascope.errors import SlideError
from hepascope.explain.duxplore import MACRO, NuclearFindings, SurvivalExplanation
from hepascope.explain.heat import Heat
from hepascope.explain.occlusion import stored_heat
from hepascope.explain.structure import LEAST_EVENTS, LEAST_PATIENTS
from hepascope.explain.subjects import Subjects
from hepascope.models.duxplore.macro import scored_map
from hepascope.report import duxplore_figures as figures
from hepascope.report.grid import Cell, Grid
from hepascope.report.heat import Backdrop, heat_limit
from hepascope.report.section import Section
from hepascope.report.wording import counted, p_value
from hepascope.slides.regions import Box
from hepascope.stats.comparisons import SIGNIFICANCE
from hepascope.tissue.classes import COLOURS, PATTERNS
from hepascope.tissue.pictures import contact_sheet
from hepascope.validation.hazards import EVENTS_PER_COVARIATE

SLIDES_AT_EACH_END = 2
EXAMPLE_TILES = 6
FEATURES_LISTED = 8

_MEASURES = {
    "n_ratio": "N-ratio",
    "fib_center": "FIB-center",
    "fib_edge": "FIB-edge",
    "necrosis_distribution": "Necrosis distribution",
}
_FAMILIAR = {
    "Mean_AreaShape_Area": "Size (mean area, µm²)",
    "StDev_AreaShape_Area": "Variation in size (SD of area, µm²)",
    "Mean_Intensity_MeanIntensity": "Darkness (mean haematoxylin)",
    "Mean_AreaShape_FormFactor": "Roundness (mean form factor)",
}


def survival_section(explanation: SurvivalExplanation, subjects: Subjects) -> Section:
    parts = [_structure(explanation, subjects)]
    if explanation.regions is not None:
        parts.append(_occlusion(explanation.risks[MACRO], explanation.regions, subjects))
    if isinstance(explanation.nuclei, NuclearFindings):
        parts.append(_nuclei(explanation.nuclei, subjects))
    facts = {"explanation": explanation, "settings": subjects.settings, "slides": [], "nuclei": None}
    return Section(
        "duxplore.html",
        facts | {key: value for part in parts for key, value in part.facts.items()},
        {key: value for part in parts for key, value in part.tables.items()},
        {key: value for part in parts for key, value in part.figures.items()},
        {key: value for part in parts for key, value in part.pictures.items()},
    )


def _occlusion(risk: pd.Series, regions: pd.DataFrame, subjects: Subjects) -> Section:
    ranked = list(risk.sort_values(ascending=False, kind="stable").index)
    largest = {}
    for patient in dict.fromkeys(ranked[:SLIDES_AT_EACH_END] + ranked[-SLIDES_AT_EACH_END:]):
        case = subjects.cases[patient]
        largest[patient] = max(zip(case.slides, case.tissue, strict=True), key=lambda pair: pair[1].pool.counts.sum())
    heats = {slide: stored_heat(subjects, slide) for slide, _ in largest.values()}
    limit = heat_limit(*heats.values())
    slides, pictures, legend = [], dict[str, np.ndarray](), dict[str, Any]()
    for number, (patient, (slide, tissue)) in enumerate(largest.items(), 1):
        tissue_map = scored_map(tissue, subjects.settings.duxplore.fine_map)
        drawn = figures.slide_pictures(heats[slide], tissue_map, _stain(subjects, slide, heats[slide]), limit)
        named = {f"occlusion_{number}_{kind}": picture for kind, picture in drawn.items()}
        pictures |= named
        slides.append({"patient": patient, "slide": slide, "risk": risk[patient], "pictures": list(named)})
        legend |= {
            name: COLOURS[name] for name in tissue_map.findable if tissue_map.counts[tissue_map.classes.index(name)]
        }
    return Section(
        "",
        {"slides": slides, "legend": {name: legend[name] for name in COLOURS if name in legend}},
        {"occlusion_by_tissue": regions.reset_index(names="patient")},
        {"occlusion_by_tissue": figures.heat_by_region(regions)},
        pictures,
    )


def _stain(subjects: Subjects, name: str, heat: Heat) -> Backdrop | None:
    """Without the glass around the heat, which on a scan can be most of the picture."""
    (left, top), (height, width) = heat.origin_um, np.multiply(heat.values.shape, heat.cell_um).tolist()
    if slide := subjects.open_slide(name):
        with slide, suppress(SlideError):
            return Backdrop.read(slide, Box(left, top, left + width, top + height).grown(heat.cell_um / 2))
    return None


def _structure(explanation: SurvivalExplanation, subjects: Subjects) -> Section:
    measures, ratios, correlations = explanation.measures, explanation.hazard_ratios, explanation.correlations
    titles = {name: _MEASURES.get(name, name.capitalize()) for name in measures}
    tables = {"tissue_measures": measures.join(explanation.risks.add_prefix("risk_")).reset_index(names="patient")}
    drawn = {}
    if ratios is not None:
        tables["tissue_hazard_ratios"] = ratios
        if len(estimated := ratios.dropna(subset="hazard_ratio")):
            drawn["tissue_hazard_ratios"] = figures.forest(estimated, titles)
    if correlations is not None and len(correlations):
        tables["tissue_and_risk"] = correlations.reset_index(names="measure")
    is_few = len(measures) < LEAST_PATIENTS
    facts: dict[str, Any] = {
        "is_structure": measures.columns[0] in _MEASURES,
        "structure": _patient_grid(measures, titles) if is_few else _association_grid(explanation, subjects, titles),
        "structure_sentence": _structure_sentence(ratios, subjects, titles),
        "structure_warning": _few_events(ratios),
        "patterns": [name for name in measures if name in PATTERNS and measures[name].any()],
    }
    pictures = {name.replace(" ", "_"): _pattern_tiles(name, measures[name], subjects) for name in facts["patterns"]}
    return Section("", facts, tables, drawn, pictures)


def _patient_grid(measures: pd.DataFrame, titles: Mapping[str, str]) -> Grid:
    rows = [
        [(str(patient),), *(("–" if np.isnan(value) else f"{value:.3f}",) for value in values)]
        for patient, values in measures.iterrows()
    ]
    return Grid("", ["Patient", *titles.values()], rows)


def _association_grid(explanation: SurvivalExplanation, subjects: Subjects, titles: Mapping[str, str]) -> Grid:
    measures, ratios, correlations = explanation.measures, explanation.hazard_ratios, explanation.correlations
    columns = {"Median (quartiles)": {name: _spread(measures[name]) for name in measures}}
    if "label" in subjects.outcomes:
        for label, own in measures.groupby(subjects.outcomes["label"]):
            columns[f"In {label}"] = {name: _spread(own[name]) for name in measures}
    if ratios is not None:
        for kind, title in (("univariable", "Hazard ratio per SD"), ("multivariable", "Fitted together")):
            if len(own := ratios[ratios["kind"] == kind]):
                columns[title] = {row.covariate: _ratio(row) for row in own.itertuples()}
    if correlations is not None and len(correlations):
        columns[f"Spearman's ρ with {explanation.risks.columns[0]}"] = {
            row.Index: (f"{row.rho:+.2f}", f"q = {p_value(row.q)}") for row in correlations.itertuples()
        }
    rows = [[(title,), *(cells.get(name, ("–",)) for cells in columns.values())] for name, title in titles.items()]
    return Grid("", ["", *columns], rows)


def _spread(values: pd.Series) -> Cell:
    if not values.count():
        return ("–", "no patient has a value")
    low, median, high = values.quantile([0.25, 0.5, 0.75])
    missing = [f"missing for {counted(count, 'patient')}"] if (count := int(values.isna().sum())) else []
    return f"{median:.3f} ({low:.3f} to {high:.3f})", *missing


def _ratio(row: Any) -> Cell:
    if row.note:
        return ("–", *textwrap.wrap(row.note, 30))
    return f"{row.hazard_ratio:.2f} ({row.low:.2f} to {row.high:.2f})", f"p = {p_value(row.p)}, q = {p_value(row.q)}"


def _structure_sentence(ratios: pd.DataFrame | None, subjects: Subjects, titles: Mapping[str, str]) -> str:
    if ratios is None:
        too_few = (
            f"Hazard ratios take {LEAST_PATIENTS} patients with a value and {LEAST_EVENTS} events, so none is given."
        )
        return too_few if "event" in subjects.outcomes else ""
    alone = ratios[ratios["kind"] == "univariable"]
    clear = alone[alone["q"] < SIGNIFICANCE]
    sides = {"Worse": clear[clear["hazard_ratio"] > 1], "Better": clear[clear["hazard_ratio"] < 1]}
    claims = [
        f"{side} outcomes went with higher values of {', '.join(rows['covariate'].map(titles))}."
        for side, rows in sides.items()
        if len(rows)
    ]
    return " ".join(claims) or "Taken one at a time, none of these is seen to go with the outcome."


def _few_events(ratios: pd.DataFrame | None) -> str:
    if ratios is None:
        return ""
    joint = ratios["kind"] == "multivariable"
    thin = ratios[ratios["events"] < EVENTS_PER_COVARIATE * np.where(joint, joint.sum(), 1)].dropna(subset="p")
    return (
        f"Some of these hazard ratios rest on {counted(thin['events'].min(), 'event')}, fewer than "
        f"{EVENTS_PER_COVARIATE} for each measure in the model. Expect them to change with more patients."
        if len(thin)
        else ""
    )


def _pattern_tiles(name: str, shares: pd.Series, subjects: Subjects) -> np.ndarray:
    """A tile from each of the patients who have most of a pattern."""
    tiles = []
    for patient in shares[shares > 0].nlargest(EXAMPLE_TILES).index:
        pools = [tissue.pool for tissue in subjects.cases[patient].tissue]
        found = [(pool, row) for pool in pools for row in np.flatnonzero(pool.labels == pool.classes.index(name))]
        pool, row = found[len(found) // 2]
        tiles.append(pool.read([int(row)])[0])
    return contact_sheet(np.stack(tiles), name.capitalize(), EXAMPLE_TILES)


def _nuclei(nuclei: NuclearFindings, subjects: Subjects) -> Section:
    features = nuclei.features
    selected = features[features["selected"]]
    familiar = features.loc[[name for name in _FAMILIAR if name in features.index]]
    grids = {
        "features": _feature_grid("Selected feature", selected[:FEATURES_LISTED].rename(index=figures.feature_title)),
        "familiar": _feature_grid("Familiar features, selected or not", familiar.rename(index=_FAMILIAR)),
    }
    fullest = nuclei.tiles.sort_values("nuclei", kind="stable").groupby("patient")[["slide", "pool_row"]].last()

    def examples(patients: pd.Index, title: str) -> np.ndarray:
        tiles = []
        for patient, slide, row in fullest.loc[patients[:EXAMPLE_TILES]].itertuples():
            case = subjects.cases[patient]
            tiles.append(case.tissue[case.slides.index(slide)].pool.read([row])[0])
        return contact_sheet(np.stack(tiles), title, EXAMPLE_TILES)

    by_patient = pd.concat([nuclei.is_high.rename("high_risk"), nuclei.values], axis="columns")
    return Section(
        "",
        {"nuclei": nuclei, "selected": len(selected), **grids},
        {
            "nuclear_features": features.reset_index(names="feature"),
            "nuclear_features_by_patient": by_patient.reset_index(names="patient"),
        },
        {"nuclear_features": figures.nuclear_features(nuclei)},
        {
            "tiles_high_risk": examples(nuclei.is_high.index[::-1], "Highest risk"),
            "tiles_low_risk": examples(nuclei.is_high.index, "Lowest risk"),
        },
    )


def _feature_grid(title: str, features: pd.DataFrame) -> Grid:
    rows = []
    for name, row in features.iterrows():
        direction = "No clear difference" if row["q"] >= SIGNIFICANCE else "Higher" if row["effect"] > 0 else "Lower"
        medians = (f"{row[key]:.3g}" for key in ("median_low_risk", "median_high_risk"))
        rows.append([(text,) for text in (str(name), *medians, direction, p_value(row["q"]))])
    return Grid("", [title, "Low risk", "High risk", "At high risk", "q"], rows)
