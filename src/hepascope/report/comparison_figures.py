"""The figures of the papers' comparisons."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hepascope.report.style import COLOURS, COLUMN_INCHES, GREY, INK, colour
from hepascope.stats.intervals import CHANCE, Estimate

_MARKERS = "so^"


def scores_by_fold(panels: Mapping[str, Mapping[str, Estimate]]) -> Figure:
    """A panel for each metric's title, and a row for each model. The first metric is one whose chance level is 0.5."""
    models = list(next(iter(panels.values())))
    figure = Figure((2 * COLUMN_INCHES, 0.8 + 0.27 * len(models)))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    row[0].axvline(CHANCE, color=GREY, linewidth=0.7, linestyle="--")
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        _paired_scores(axes, estimates, upright=False)
        axes.set_xlabel(title)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    row[0].set_yticks(range(len(models)), models)
    row[0].set_ylim(len(models) - 0.5, -0.5)
    return figure


def input_study(sizes: Mapping[str, Estimate], samplers: Mapping[str, Mapping[int, Estimate]], title: str) -> Figure:
    figure = Figure((2 * COLUMN_INCHES, 2.6))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(1, 3))
    _paired_scores(left, sizes, upright=True)
    left.set_xticks(range(len(sizes)), list(sizes))
    left.set(xlabel="Macro-Net: tile size", ylabel=title, xlim=(-0.5, len(sizes) - 0.5))
    for index, (sampler, by_count) in enumerate(samplers.items()):
        places = np.arange(len(by_count)) + 0.16 * (index - (len(samplers) - 1) / 2)
        mean, low, high = np.array([(each.mean, each.low, each.high) for each in by_count.values()]).T
        right.vlines(places, low, high, color=colour(index), linewidth=0.8, alpha=0.6)
        right.plot(places, mean, marker=_MARKERS[index], color=colour(index), ms=4, linewidth=0.8, label=sampler)
        right.set_xticks(range(len(by_count)), list(map(str, by_count)))
    right.set_xlabel("Micro-Net: tiles in the stack")
    right.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(samplers), borderaxespad=0)
    for axes in (left, right):
        axes.axhline(CHANCE, color=GREY, linewidth=0.7, linestyle="--")
    return figure


def _paired_scores(axes: Axes, estimates: Mapping[str, Estimate], upright: bool) -> None:
    """Each model's mean and interval, over a line for each fold."""
    order = 1 if upright else -1
    folds = np.array([estimate.folds for estimate in estimates.values()])
    axes.plot(*(np.arange(len(folds)), folds)[::order], "o-", color=GREY, ms=2.2, mew=0, linewidth=0.5, alpha=0.55)
    for place, estimate in enumerate(estimates.values()):
        shade = COLOURS[0] if place == 0 else INK
        axes.plot(*([place, place], [estimate.low, estimate.high])[::order], color=shade)
        axes.plot(*(place, estimate.mean)[::order], "s", color=shade, ms=4.5)
