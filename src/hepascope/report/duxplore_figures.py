"""The figures and pictures of DuXplore's explanations."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator
from PIL import ImageColor

from hepascope.explain.duxplore import NuclearFindings
from hepascope.explain.heat import Heat
from hepascope.report.figures import RISK_GROUPS
from hepascope.report.heat import Backdrop, draw_heat
from hepascope.report.style import COLOURS, COLUMN_INCHES, GREY, INK
from hepascope.slides.survey import Survey
from hepascope.stats.comparisons import SIGNIFICANCE
from hepascope.tissue import classes
from hepascope.tissue.maps import TissueMap

FEATURES_DRAWN = 3
_FITS = {"univariable": ("Alone", INK, "o"), "multivariable": ("Together", COLOURS[0], "s")}
_FAMILIES = {
    "AreaShape": "",
    "Intensity": "haematoxylin ",
    "Texture": "chromatin texture, ",
    "RadialDistribution": "haematoxylin by ring, ",
    "Neighbors": "",
    "Granularity": "chromatin granularity at step ",
}
_STATISTICS = {"Mean": "mean", "Median": "median", "StDev": "SD"}
_REWORDED = {"intensity": "density", "neighbors": "neighbours", " expanded": "", "mad": "MAD", "std": "SD of"}


def feature_title(name: str) -> str:
    """Such as "Chromatin texture, contrast, 2 px, direction 1 (median)", from a name in the panel."""
    statistic, family, measure = name.split("_", 2)
    words = re.sub(r"(?<=[a-zA-Z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|_", " ", measure).lower()
    if family == "Texture":
        words = re.sub(r" (\d) (\d\d)$", lambda found: f", {found[1]} px, direction {int(found[2]) + 1}", words)
    for word, better in _REWORDED.items():
        words = words.replace(word, better)
    title = _FAMILIES[family] + words
    return f"{title[0].upper()}{title[1:]} ({_STATISTICS[statistic]})"


def forest(ratios: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """`ratios` has the rows of `explain.structure.hazard_ratios` that have an estimate."""
    names, kinds = list(ratios["covariate"].unique()), list(ratios["kind"].unique())
    figure = Figure((COLUMN_INCHES, 0.9 + (0.12 + 0.14 * len(kinds)) * len(names)))
    axes = figure.subplots()
    axes.axvline(1, color=GREY, linewidth=0.7, linestyle="--")
    for index, kind in enumerate(kinds):
        own, (label, shade, marker) = ratios[ratios["kind"] == kind], _FITS[kind]
        rows = own["covariate"].map(names.index) + 0.3 * (index - (len(kinds) - 1) / 2)
        axes.hlines(rows, own["low"], own["high"], color=shade, linewidth=1.1)
        axes.plot(own["hazard_ratio"], rows, marker, color=shade, ms=4, label=label)
    reach = float(np.clip(1.15 * max(ratios["high"].max(), 1 / ratios["low"].min()), 2.2, 50))
    axes.set(xscale="log", xlim=(1 / reach, reach), ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel("← protective   Hazard ratio per SD   harmful →")
    axes.xaxis.set_major_locator(LogLocator(2 if reach < 10 else 10))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.set_yticks(range(len(names)), [textwrap.fill(titles[name], 14) for name in names])
    if len(kinds) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return figure


def heat_by_region(regions: pd.DataFrame) -> Figure:
    """`regions` has a row per patient, and a column for each kind of tissue."""
    order = regions.median().sort_values(ascending=False).index
    figure = Figure((COLUMN_INCHES, 0.7 + 0.25 * len(order)))
    axes = figure.subplots()
    axes.axvline(0, color=GREY, linewidth=0.7, linestyle="--")
    for row, name in enumerate(order):
        least, low, median, high, most = regions[name].quantile([0.1, 0.25, 0.5, 0.75, 0.9])
        shade = COLOURS[1] if low > 0 else COLOURS[0] if high < 0 else GREY
        axes.hlines([row, row], [least, low], [most, high], color=shade, linewidth=[0.8, 5])
        axes.plot(median, row, "|", color=INK, ms=8, mew=1.2)
    axes.set_yticks(range(len(order)), [name.capitalize() for name in order])
    axes.set(xlabel="← lowers    Risk    raises →", ylim=(len(order) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def nuclear_features(nuclei: NuclearFindings) -> Figure:
    """Every feature's test, and the first few selected ones patient by patient."""
    features = nuclei.features
    selected = features.index[features["selected"]][:FEATURES_DRAWN]
    figure = Figure((COLUMN_INCHES * (2 if len(selected) else 1), 2.7))
    volcano, *strips = figure.subplots(1, 1 + len(selected), squeeze=False, width_ratios=[2.2, *[1] * len(selected)])[0]
    volcano.axhline(-np.log10(SIGNIFICANCE), color=GREY, linewidth=0.7, linestyle="--")
    layers = {
        "All": (features, {"color": GREY, "ms": 2.5, "alpha": 0.4, "mew": 0}),
        "Kept by the Lasso": (features[features["lasso"] != 0], {"color": INK, "ms": 4, "mew": 0.6, "mfc": "none"}),
        "Selected": (features[features["selected"]], {"color": COLOURS[2], "ms": 4.5, "mew": 0}),
    }
    for label, (rows, style) in layers.items():
        volcano.plot(rows["effect"], -np.log10(rows["q"]), "o", label=label, **style)
    volcano.set(xlabel="← lower    In high risk    higher →", ylabel="−log10 q", xlim=(-1.08, 1.08))
    volcano.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, handletextpad=0, columnspacing=0.6)
    for axes, name in zip(strips, selected, strict=True):
        _two_groups(axes, nuclei.values[name], nuclei.is_high)
        axes.set_title(textwrap.fill(feature_title(name), 22), fontsize=7)
    return figure


def slide_pictures(heat: Heat, tissue_map: TissueMap, survey: Survey | None, limit: float) -> dict[str, np.ndarray]:
    """The H&E if the slide is at hand, its tissue map, and its heat, all in one frame."""
    survey = survey and _cropped(survey, heat)
    ground = Backdrop.of(heat, survey)
    palette = np.array([ImageColor.getcolor(classes.COLOURS[name], "RGBA") for name in tissue_map.classes], np.uint8)
    colours = palette[tissue_map.labels] * tissue_map.tissue[..., None]
    return {
        **({"stain": ground.rgb} if survey else {}),
        "tissue": ground.under(colours, tissue_map.cell_um, tissue_map.origin_um),
        "heat": draw_heat(heat, survey, limit),
    }


def _cropped(survey: Survey, heat: Heat) -> Survey:
    """Without the glass around the heat, which on a scan can be most of the picture."""
    corner = (np.subtract(heat.origin_um, survey.origin_um) - heat.cell_um) / survey.mpp
    size = np.add(heat.values.shape[::-1], 2) * heat.cell_um / survey.mpp
    (left, top), (right, bottom) = np.array([corner, corner + size]).clip(min=0).astype(int).tolist()
    origin_um = survey.origin_um[0] + left * survey.mpp, survey.origin_um[1] + top * survey.mpp
    pictures = {name: getattr(survey, name)[top:bottom, left:right] for name in ("thumbnail", "tissue", "ink")}
    return replace(survey, origin_um=origin_um, **pictures)


def _two_groups(axes: Axes, values: pd.Series, is_high: pd.Series) -> None:
    for place, (shade, own) in enumerate(zip(RISK_GROUPS.values(), (values[~is_high], values[is_high]), strict=True)):
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(own))
        axes.plot(place + jitter, own, "o", color=shade, ms=3, alpha=0.75, mew=0)
        axes.hlines(own.median(), place - 0.32, place + 0.32, color=INK, linewidth=1)
    axes.set_xticks([0, 1], list(RISK_GROUPS), fontsize=7)
    axes.set_xlim(-0.55, 1.55)
    axes.yaxis.set_major_locator(MaxNLocator(5))
