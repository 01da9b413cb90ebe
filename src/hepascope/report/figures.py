"""The report's figures, each the width of a journal's column or page."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hepascope.report.style import COLOURS, COLUMN_INCHES, GREY, INK, colour
from hepascope.report.wording import p_value
from hepascope.stats import classification, curves
from hepascope.stats.intervals import CHANCE, Estimate

ARTEFACTS = {"ink_share": "Ink", "blurred_share": "Blurred", "folded_share": "Folded", "unreadable_share": "Unreadable"}
RISK_GROUPS = {"Low risk": COLOURS[0], "High risk": COLOURS[1]}
LABEL_CHARACTERS = 18


def model_scores(estimates: Mapping[str, Estimate], title: str) -> Figure:
    figure = Figure((COLUMN_INCHES, 0.75 + 0.36 * len(estimates)))
    axes = figure.subplots()
    axes.axvline(CHANCE, color=GREY, linewidth=0.7, linestyle="--")
    for row, estimate in enumerate(estimates.values()):
        shade = COLOURS[0] if row == 0 else INK
        axes.plot(estimate.folds, np.full(len(estimate.folds), row + 0.24), "o", color=GREY, ms=2.5, alpha=0.6, mew=0)
        axes.plot([estimate.low, estimate.high], [row, row], color=shade)
        axes.plot(estimate.mean, row, "s", color=shade, ms=4.5, clip_on=False)
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set(xlabel=title, xlim=(min(0.45, axes.get_xlim()[0]), 1.005), ylim=(len(estimates) - 0.4, -0.5))
    return figure


def kaplan_meier(patients: pd.DataFrame, outcome: str, is_descriptive: bool = True) -> Figure:
    """`patients` has `time_months`, `event` and `risk`, whose zero is the training cut-off."""
    figure = Figure((COLUMN_INCHES, 3.2))
    axes, counts = figure.subplots(2, sharex=True, height_ratios=(6, 1))
    time, event = patients["time_months"].to_numpy(), patients["event"].to_numpy()
    high = patients["risk"].to_numpy() > 0
    ticks = month_ticks(time.max())
    for row, ((name, shade), chosen) in enumerate(zip(RISK_GROUPS.items(), (~high, high), strict=True)):
        if not chosen.any():
            continue
        curve = curves.kaplan_meier(time[chosen], event[chosen])
        steps, censored = np.r_[0, curve.times], time[chosen & ~event]
        axes.fill_between(steps, np.r_[1, curve.low], np.r_[1, curve.high], step="post", color=shade, alpha=0.13, lw=0)
        axes.step(steps, np.r_[1, curve.values], where="post", color=shade, label=name)
        axes.plot(censored, curve(censored), "|", color=shade, ms=3.5, mew=0.6)
        for tick, count in zip(ticks, curves.at_risk(time[chosen], ticks), strict=True):
            counts.text(tick, row, str(count), color=shade, ha="center", va="center", fontsize=7.5)
    test = f"Log-rank p = {p_value(curves.log_rank(time, event, high).p)}{' (descriptive)' * is_descriptive}"
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2, borderaxespad=0.2, columnspacing=1.2)
    axes.set(
        xlabel="Months", ylabel=outcome, ylim=(0, 1.02), xlim=(-0.04 * time.max(), 1.02 * time.max()), xticks=ticks
    )
    axes.tick_params(labelbottom=True)
    counts.set_title("Number at risk", loc="left", fontsize=7.5, pad=2)
    counts.set_title(test, loc="right", fontsize=7, pad=2)
    counts.set_yticks([0, 1], ["Low", "High"])
    counts.set_ylim(1.5, -0.5)
    counts.tick_params(length=0, labelbottom=False, pad=6)
    counts.spines[:].set_visible(False)
    return figure


def roc_curves(classes: Sequence[str], label: np.ndarray, probability: np.ndarray) -> Figure:
    figure = Figure((COLUMN_INCHES, 3.2))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle="--")
    # With two classes, the second curve would mirror the first.
    shown = [code for code in range(len(classes))[len(classes) == 2 :] if 0 < np.mean(label == code) < 1]
    lines = []
    for code in shown:
        curve = classification.roc_curve(label == code, probability[:, code])
        lines += axes.plot(curve.false_positive_rate, curve.true_positive_rate, color=colour(code), clip_on=False)
    rest = short(classes[0]) if len(classes) == 2 else "the rest"
    axes.legend(lines, [f" {short(classes[code])} against {rest}" for code in shown], loc="lower right")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    return figure


def confusion(classes: Sequence[str], counts: np.ndarray) -> Figure:
    figure = Figure((COLUMN_INCHES, 3.2))
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.pcolormesh(*[np.arange(len(classes) + 1) - 0.5] * 2, shares, cmap="Blues", vmin=0, vmax=1, ec="white")
    for (row, column), count in np.ndenumerate(counts):
        share = shares[row, column]
        text = f"{count}\n{share:.0%}" if len(classes) <= 5 else str(count)
        axes.text(column, row, text, ha="center", va="center", color="white" if share > 0.55 else INK)
    names = [short(name) for name in classes]
    axes.set_xticks(range(len(classes)), names, rotation=90 if sum(map(len, names)) > 36 else 0)
    axes.set_yticks(range(len(classes)), names)
    axes.set(xlabel="Predicted", ylabel="True", aspect="equal", ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def slide_quality(slides: pd.DataFrame) -> Figure:
    """Sizes and artefacts of the slides used. Feature files tell only their number of tiles."""
    measured = slides["tissue_mm2"].notna().any()
    figure = Figure((COLUMN_INCHES * (2 if measured else 1), 1.9))
    sizes, *artefacts = figure.subplots(1, 2 if measured else 1, squeeze=False)[0]
    column, title = ("tissue_mm2", "Tissue per slide, mm²") if measured else ("tiles", "Tiles per slide")
    values = slides[column].astype(float)
    sizes.hist(values, bins=25, range=(0, 1.05 * values.max()), color=COLOURS[0], edgecolor="white", linewidth=0.4)
    sizes.set(xlabel=title, ylabel="Slides")
    sizes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in artefacts:
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(slides))
        for row, share in enumerate(ARTEFACTS):
            axes.plot(slides[share], row + jitter, "o", color=COLOURS[0], ms=2.5, alpha=0.5, mew=0, clip_on=False)
        axes.set_yticks(range(len(ARTEFACTS)), list(ARTEFACTS.values()))
        most = max(0.1, 1.05 * slides[list(ARTEFACTS)].max(axis=None))
        axes.set(xlabel="Share of each slide left out", xlim=(-0.02 * most, most), ylim=(len(ARTEFACTS) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def month_ticks(longest: float) -> list[float]:
    locator = MaxNLocator(6, steps=[1, 1.2, 2, 2.4, 3, 6, 10])
    return [tick for tick in locator.tick_values(0, longest) if tick <= longest]


def short(name: str) -> str:
    return textwrap.fill(name, LABEL_CHARACTERS, max_lines=3, placeholder="…")
