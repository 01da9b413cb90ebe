"""The report's part on ARGUS: attention maps, the most attended windows, and the cells in them."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hepascope.errors import SlideError
from hepascope.explain.argus import HIGH_RISK, MODEL, ArgusExplanation, Cells
from hepascope.explain.attention import BOX, TOP_PERCENT, load_windows, on_tissue
from hepascope.explain.composition import MIN_GROUP_PATIENTS, NUCLEUS_COLOURS, shown_types
from hepascope.explain.heat import load_heat
from hepascope.explain.subjects import Subjects
from hepascope.report.argus_pictures import DETAIL_UM, window_pictures
from hepascope.report.figures import RISK_GROUPS
from hepascope.report.heat import Backdrop, draw_heat
from hepascope.report.section import Section
from hepascope.report.style import COLUMN_INCHES, INK, colour
from hepascope.report.wording import p_value
from hepascope.slides.regions import Box
from hepascope.slides.survey import survey_slide
from hepascope.slides.windows import WINDOW_UM

WINDOWS_SHOWN = 2
_STRIP_ASPECT = 2  # a needle biopsy's map goes above its windows, not beside them
_NO_NUCLEI = pd.DataFrame({"x_um": [], "y_um": [], "type": [], "outline": []})


@dataclass(frozen=True)
class Example:
    patient: str
    group: str
    role: str
    verdict: str  # what ARGUS said, beside what is true


def argus_section(explanation: ArgusExplanation, subjects: Subjects) -> Section:
    slides, cells, groups = explanation.slides, explanation.cells, explanation.groups.rename("group")
    shown, pictures = [], dict[str, np.ndarray]()
    for number, example in enumerate(choose_examples(explanation, subjects), 1):
        own = slides[slides["patient"] == example.patient]
        slide = str(own["attention"].idxmax())
        drawn = _pictures(subjects, example.patient, slide, cells)
        names = {name: f"attention_{number}_{name}" for name in drawn}
        pictures |= {names[name]: rgb for name, rgb in drawn.items()}
        is_strip = drawn["map"].shape[1] > _STRIP_ASPECT * drawn["map"].shape[0]
        look = {"example": example, "slide": slide, "pictures": names, "is_strip": is_strip}
        shown.append(look | own.loc[slide].to_dict())

    tables, figures = {"attention_slides": slides.join(groups, on="patient")}, {}
    if cells:
        tables["attention_slides"] = tables["attention_slides"].join(cells.slides)
        tables["attention_patients"] = groups.to_frame().join(cells.patients).rename_axis("patient")
        if cells.patients["nuclei"].any():
            tables["attention_cell_tests"] = _tests_table(cells, groups)
            figures["attention_cells"] = composition_plot(cells, groups)
    counted = groups[cells.patients.index[cells.patients["nuclei"] > 0]] if cells else groups
    facts = {
        "grouping": explanation.grouping,
        "has_outcomes": bool(len(subjects.outcomes.columns)),
        "shown": shown,
        "group_sizes": counted.value_counts().sort_index().to_dict(),
        "without_nuclei": len(groups) - len(counted),
        "tells_tumour": cells and cells.tells_tumour,
        "legend": {name: NUCLEUS_COLOURS[name] for name in shown_types(cells.tells_tumour).values()} if cells else {},
        "top_attention": (slides["top_attention"] / slides["attention"]).median(),
        "top_windows": (slides["top_windows"] / slides["windows"]).median(),
        "limits": {"top": TOP_PERCENT, "group": MIN_GROUP_PATIENTS, "window_um": WINDOW_UM, "detail_um": DETAIL_UM},
    }
    return Section(
        "argus.html", facts, {name: table.reset_index() for name, table in tables.items()}, figures, pictures
    )


def choose_examples(explanation: ArgusExplanation, subjects: Subjects) -> Iterator[Example]:
    """Of each group, the median patient and the worst."""
    scores = subjects.scores[MODEL]
    for group, own in scores.groupby(explanation.groups):
        outcomes = subjects.outcomes.reindex(own.index)
        if "risk" in own:
            sureness = own["risk"].abs()
            worst, role = _worst_by_survival(group == HIGH_RISK, outcomes) or (sureness.idxmin(), "least sure")
        else:
            # Among three classes or more, a wrong call need not have the lowest probability.
            sureness = own[f"p_{group}"] + (own["predicted"] == group)
            worst = sureness.idxmin()
            role = "least sure" if own.loc[worst, "predicted"] == group else "worst mistake"
        median = sureness.sort_values(kind="stable").index[(len(own) - 1) // 2]
        roles = {median: "median"} | {worst: role if len(own) > 1 else "only patient"}
        for patient, own_role in roles.items():
            yield Example(str(patient), str(group), own_role, _verdict(own.loc[patient], outcomes.loc[patient]))


def _worst_by_survival(is_high_risk: bool, outcomes: pd.DataFrame) -> tuple[object, str] | None:
    if "event" not in outcomes:
        return None
    if is_high_risk:
        return outcomes["time_months"].idxmax(), "followed the longest"
    months = outcomes.loc[outcomes["event"].astype(bool), "time_months"]
    return (months.idxmin(), "earliest event") if len(months) else None


def _verdict(score: pd.Series, outcome: pd.Series) -> str:
    if "risk" in score:
        said = f"Risk {score['risk']:+.2f}"
        if "event" not in outcome:
            return said
        return f"{said}; {'event' if outcome['event'] else 'censored'} at {outcome['time_months']:.1f} months"
    called = score["predicted"]
    said = f"Called {called}, with probability {score[f'p_{called}']:.2f}"
    return f"{said}: {'right' if called == outcome['label'] else 'wrong'}" if "label" in outcome else said


def _pictures(subjects: Subjects, patient: str, slide: str, cells: Cells | None) -> dict[str, np.ndarray]:
    """`map`, and then `window_N` and `detail_N`. Where the slide cannot be read, there is only the map, on white."""
    case, heat = subjects.cases[patient], load_heat(subjects.folder, "attention", slide)
    assert heat
    windows, table = case.windows[case.slides.index(slide)], load_windows(subjects.folder, slide)
    tops = table[table["is_top"]][:WINDOWS_SHOWN]
    boxes = [Box(*corners) for corners in tops[BOX].to_numpy().tolist()]
    if opened := subjects.open_slide(slide):
        with opened, suppress(SlideError):
            pictures = {"map": draw_heat(on_tissue(heat, survey_slide(opened)), Backdrop.read(opened), boxes=boxes)}
            for rank, (window, box) in enumerate(zip(tops["window"], boxes, strict=True), 1):
                nuclei = windows.nuclei(window, outlines=True) if cells else _NO_NUCLEI
                names = shown_types(bool(cells and cells.tells_tumour))
                pictures[f"window_{rank}"], pictures[f"detail_{rank}"] = window_pictures(opened, box, nuclei, names)
            return pictures
    return {"map": draw_heat(heat, None, boxes=boxes)}


def _tests_table(cells: Cells, groups: pd.Series) -> pd.DataFrame:
    medians = cells.patients.drop(columns="nuclei").dropna().groupby(groups).median().T
    return medians.add_prefix("median_").join(cells.tests.set_index("type")).rename_axis("type")


def composition_plot(cells: Cells, groups: pd.Series) -> Figure:
    """A panel for each type of nucleus, a box for each group and a dot for each patient."""
    by_group = dict(list(cells.patients.dropna().groupby(groups)))
    figure = Figure((2 * COLUMN_INCHES, 0.95 + 0.42 * len(by_group)))
    panels, random = figure.subplots(1, len(cells.tests), sharey=True), np.random.default_rng(0)
    for axes, name, p_holm in zip(panels, cells.tests["type"], cells.tests["p_holm"], strict=True):
        for row, (group, own) in enumerate(by_group.items()):
            shade, line = RISK_GROUPS.get(str(group), colour(row)), {"color": INK, "linewidth": 0.7}
            lines = dict.fromkeys(("boxprops", "whiskerprops", "medianprops"), line)
            axes.boxplot(
                own[name],
                orientation="horizontal",
                positions=[row],
                widths=0.6,
                showfliers=False,
                showcaps=False,
                **lines,
            )
            jitter = random.uniform(-0.2, 0.2, len(own))
            axes.plot(own[name], row + jitter, "o", color=shade, ms=3, alpha=0.6, mew=0, clip_on=False)
        most = min(1, max(0.02, 1.08 * cells.patients[name].max()))
        axes.set_title(name.capitalize() + ("" if np.isnan(p_holm) else f"\np = {p_value(p_holm)}"))
        axes.set(xlim=(-0.04 * most, most), ylim=(len(by_group) - 0.5, -0.5))
        axes.locator_params("x", nbins=3, steps=[1, 2, 5, 10])
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    labels = [f"{textwrap.fill(str(group), 18, max_lines=2)} ({len(own)})" for group, own in by_group.items()]
    panels[0].set_yticks(range(len(labels)), labels)
    figure.supxlabel("Share of the nuclei in a patient's most attended windows", fontsize=8)
    return figure
