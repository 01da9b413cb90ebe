"""The figures and pictures of DuXplore's explanations."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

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
from hepascope.stats.comparisons import SIGNIFICANCE
from hepascope.tissue import classes
from hepascope.tissue.maps import TissueMap

FEATURES_DRAWN = 3
_FITS = {"univariable": ("Alone", INK, "o"), "multivariable": ("Together", COLOURS[0], "s")}
_FAMILIES = {
    "Texture": "chromatin ",
    "RadialDistribution": "haematoxylin ",
    "Granularity": "chromatin granularity at step ",
}
_STATISTICS = {"Mean": "mean", "Median": "median", "StDev": "SD"}
_REWORDED: dict[str, Any] = {
    r"(\d) (\d\d)$": lambda found: f"at {found[1]} px, direction {int(found[2]) + 1}",
    r"zernike (\d) (\d)": r"shape, Zernike moment \1,\2",
    r"(\d)of(\d)": r"in ring \1 of \2",
    "frac at d": "share",
    "mean frac": "concentration",
    "radial cv": "unevenness",
    "info meas": "information measure ",
    "^std ": "SD of ",
    "^mad ": "MAD of ",
    "intensity edge": "intensity at the rim",
    "intensity": "haematoxylin",
    "mass displacement": "off-centre haematoxylin",
    "closest distance": "closest neighbour's distance",
    "neighbors": "neighbours",
    "feret": "Feret",
    " expanded": "",
}


def feature_title(name: str) -> str:
    """Such as "Chromatin contrast at 2 px, direction 1 (median)", from a name in the panel."""
    statistic, family, measure = name.split("_", 2)
    words = re.sub(r"(?<=[a-zA-Z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|_", " ", measure).lower()
    for pattern, better in _REWORDED.items():
        words = re.sub(pattern, better, words)
    title = _FAMILIES.get(family, "") + words
    return f"{title[0].upper()}{title[1:]} ({_STATISTICS[statistic]})"


def forest(ratios: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """`ratios` has the rows of `explain.structure.hazard_ratios` that have an estimate."""
    names, kinds = list(ratios["covariate"].unique()), list(ratios["kind"].unique())
    figure = Figure((COLUMN_INCHES, 0.8 + (0.02 + 0.16 * len(kinds)) * len(names)))
    axes = figure.subplots()
    axes.axvline(1, color=GREY, linewidth=0.7, linestyle="--")
    for index, kind in enumerate(kinds):
        own, (label, shade, marker) = ratios[ratios["kind"] == kind], _FITS[kind]
        rows = own["covariate"].map(names.index) + 0.3 * (index - (len(kinds) - 1) / 2)
        axes.hlines(rows, own["low"], own["high"], color=shade, linewidth=1.1)
        axes.plot(own["hazard_ratio"], rows, marker, color=shade, ms=4, label=label)
    reach = float(np.clip(1.15 * max(ratios["high"].max(), 1 / ratios["low"].min()), 2.2, 50))
    axes.set(xscale="log", xlim=(1 / reach, reach), ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel("Hazard ratio per SD (above 1 is harmful)")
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
    figure = Figure((COLUMN_INCHES, 0.7 + 0.18 * len(order)))
    axes = figure.subplots()
    axes.axvline(0, color=GREY, linewidth=0.7, linestyle="--")
    for row, name in enumerate(order):
        least, low, median, high, most = regions[name].quantile([0.1, 0.25, 0.5, 0.75, 0.9])
        shade = COLOURS[1] if low > 0 else COLOURS[0] if high < 0 else GREY
        axes.hlines([row, row], [least, low], [most, high], color=shade, linewidth=[0.8, 5])
        axes.plot(median, row, "|", color=INK, ms=8, mew=1.2)
    axes.set_yticks(range(len(order)), [name.capitalize() for name in order])
    axes.set(xlabel="Lowers (−) or raises (+) risk", ylim=(len(order) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def nuclear_features(nuclei: NuclearFindings) -> Figure:
    """Every feature by both criteria, and the first few selected ones patient by patient."""
    features = nuclei.features
    selected = features.index[features["selected"]][:FEATURES_DRAWN]
    figure = Figure((COLUMN_INCHES * (2 if len(selected) else 1), 2.7))
    both, *strips = figure.subplots(1, 1 + len(selected), squeeze=False, width_ratios=[2, *[1] * len(selected)])[0]
    if len(differing := features.loc[features["q"] < SIGNIFICANCE, "effect"]):
        both.axvspan(differing.abs().min(), 1.08, color=GREY, alpha=0.15, linewidth=0)
        both.axvspan(-1.08, -differing.abs().min(), color=GREY, alpha=0.15, linewidth=0)
    for label, is_selected, shade, size in (("Others", False, GREY, 2.5), ("Selected", True, COLOURS[2], 4.5)):
        rows = features[features["selected"] == is_selected]
        both.plot(rows["effect"], rows["lasso"], "o", color=shade, ms=size, mew=0, label=label)
    both.set(xlabel="Lower (−) or higher (+) at high risk", ylabel="Lasso coefficient", xlim=(-1.08, 1.08))
    both.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, handletextpad=0, borderaxespad=0)
    for axes, name in zip(strips, selected, strict=True):
        _two_groups(axes, nuclei.values[name], nuclei.is_high)
        axes.set_title(textwrap.fill(feature_title(name), 17), fontsize=7)
    return figure


def slide_pictures(heat: Heat, tissue_map: TissueMap, stain: Backdrop | None, limit: float) -> dict[str, np.ndarray]:
    """The H&E if the slide is at hand, its tissue map, and its heat, all in one frame."""
    ground = stain or Backdrop.of(heat, None)
    palette = np.array([ImageColor.getcolor(classes.COLOURS[name], "RGBA") for name in tissue_map.classes], np.uint8)
    colours = palette[tissue_map.labels] * tissue_map.tissue[..., None]
    return {
        **({"stain": ground.rgb} if stain else {}),
        "tissue": ground.under(colours, tissue_map.cell_um, tissue_map.origin_um),
        "heat": draw_heat(heat, ground, limit),
    }


def _two_groups(axes: Axes, values: pd.Series, is_high: pd.Series) -> None:
    for place, (shade, own) in enumerate(zip(RISK_GROUPS.values(), (values[~is_high], values[is_high]), strict=True)):
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(own))
        axes.plot(place + jitter, own, "o", color=shade, ms=3, alpha=0.75, mew=0)
        axes.hlines(own.median(), place - 0.32, place + 0.32, color=INK, linewidth=1)
    axes.set_xticks([0, 1], [name.replace(" ", "\n") for name in RISK_GROUPS])
    axes.set_xlim(-0.55, 1.55)
    axes.yaxis.set_major_locator(MaxNLocator(5))
