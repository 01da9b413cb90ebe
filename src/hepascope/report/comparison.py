"""The two papers' tables, refilled from this study's folds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from hepascope.models.catalogue import MODELS, TABLES
from hepascope.report import comparison_figures
from hepascope.report.comparison_scores import (
    COMPARED,
    FoldScores,
    anova_table,
    paired_table,
    score_table,
    without_slides,
)
from hepascope.report.grid import Cell, Grid
from hepascope.report.section import Section
from hepascope.report.summary import StudySummary
from hepascope.report.wording import p_value
from hepascope.stats.comparisons import SIGNIFICANCE
from hepascope.validation.scores import SLIDE_PREFIX, metric

_LOWER_IS_BETTER = ("ibs", "ipcw_mae", "ipcw_mae_months")
_PLAIN = (
    "Means over folds, with our 95% interval. Beneath it is the paper's plain t-interval, which treats folds as "
    "independent and is too narrow."
)
_SPREAD = "Mean ± SD over folds, as in the paper, with our 95% interval beneath."
_TESTS = (
    "The plain p is the paired t-test over folds. The corrected p and the interval allow for training sets that "
    "overlap, and Holm's p also for the number of rows: rely on that one."
)
_SAMPLERS = {"category": "By category", "random": "At random", "tumour": "Tumour only"}
_PAPERS_STACK = "micro-net-category-27"
_SWITCHES = {"alignment": "View alignment", "geometry": "Cell graphs", "guided_fusion": "Guided fusion"}


@dataclass(frozen=True)
class _Comparison:
    sentences: Sequence[str]
    grids: Sequence[Grid]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    draw: Callable[[], Figure] | None = None
    figure_caption: str = ""
    title: str = ""


def comparison_sections(summary: StudySummary) -> list[Section]:
    sections = []
    for name, comparison in _comparisons(summary).items():
        stem = name.replace("-", "_")
        figures = {stem: comparison.draw()} if comparison.draw else {}
        tables = {f"{stem}_{key}": t.assign(features=summary.encoder_note) for key, t in comparison.tables.items()}
        sections.append(Section("comparison.html", vars(comparison) | {"figure": figures and stem}, tables, figures))
    return sections


def comparison_text(summary: StudySummary) -> list[str]:
    lines = []
    for comparison in _comparisons(summary).values():
        lines += ["", comparison.title, *comparison.sentences]
        lines += [line for grid in comparison.grids if not grid.is_folded for line in ("", *grid.lines())]
    return lines


def _comparisons(summary: StudySummary) -> dict[str, _Comparison]:
    builders = {
        "duxplore-table": ("DuXplore's comparison", _duxplore_table),
        "duxplore-inputs": ("DuXplore's input study", _duxplore_inputs),
        "argus-table": ("ARGUS's comparison", _argus_table),
        "argus-ablation": ("ARGUS's ablation", _argus_ablation),
    }
    findings, found = summary.findings, {}
    for name in filter(TABLES.__contains__, summary.settings.models):
        title, build = builders[name]
        ran = [model for model in TABLES[name] if findings.headline in findings.estimates.get(model, ())]
        lacking = pd.Series({model: lack for model, lack in summary.left_out.items() if model in TABLES[name]})
        absent = [f"Left out for lack of {lack}: {', '.join(own.index)}." for lack, own in lacking.groupby(lacking)]
        if len(ran) < 2:
            found[name] = _Comparison(["Fewer than two of its models could be scored.", *absent], [], title=title)
        else:
            built = build(summary, {model: findings.models[model].fold_scores for model in ran})
            found[name] = replace(built, title=title, sentences=[*built.sentences, *absent])
    return found


def _duxplore_table(summary: StudySummary, scores: FoldScores) -> _Comparison:
    findings = summary.findings
    metrics = _defined(summary, scores)
    table = score_table({**scores, **without_slides(findings)}, metrics, findings)
    tested = metrics[:3]
    tests, anova = ({name: make(scores, name) for name in tested} for make in (paired_table, anova_table))
    note = _PLAIN
    if findings.task.name == "survival":
        note += (
            " For the Brier score and IPCW-MAE lower is better. The paper does not define its IPCW-MAE, so its figures"
            " cannot be compared with these."
        )
    grids = [
        _score_grid("Scores on held-out patients", table, _with_plain_interval, f"{note} {summary.encoder_note}"),
        *(_test_grid(summary, tests[name], anova[name], is_folded=name != findings.headline) for name in tested),
    ]
    panels = {_titled(name): {model: findings.estimates[model][name] for model in scores} for name in tested}
    return _Comparison(
        [_verdict(tests[findings.headline])],
        grids,
        {"scores": table, "tests": _joined(tests.values()), "anova": _joined(anova.values())},
        lambda: comparison_figures.scores_by_fold(panels),
        "Each grey line joins one test fold's scores. Squares are means with our 95% intervals; dashes mark chance.",
    )


def _duxplore_inputs(summary: StudySummary, scores: FoldScores) -> _Comparison:
    findings, settings = summary.findings, summary.settings
    name = findings.headline
    own_px = 150 if settings.duxplore.fine_map else settings.tiles.size_px
    sizes = {m: f"{px} pixels" for m, px in (("macro-net", own_px), ("macro-net-150", 150)) if m in scores}
    stacks = {
        model: (_SAMPLERS[fixed["sampler"]], fixed["stack_tiles"])
        for model in scores
        if "sampler" in (fixed := MODELS[model].fixed.get("duxplore", {}))
    }
    table = score_table(scores, [name], findings)
    cells = {row.model: _with_plain_interval(row) for row in table.itertuples()}
    by_sampler: dict[str, dict[int, str]] = {}
    for model, (sampler, count) in stacks.items():
        by_sampler.setdefault(sampler, {})[count] = model
    counts = sorted({count for _, count in stacks.values()})
    note = f"{_PLAIN} {summary.encoder_note}"
    size_rows = [[(size,), cells[model]] for model, size in sizes.items()]
    stack_rows = [[(str(count),), *(cells[own[count]] for own in by_sampler.values())] for count in counts]

    design = pd.MultiIndex.from_tuples(stacks.values(), names=["sampler", "tiles"])
    anova = anova_table({model: scores[model] for model in stacks}, name, design)
    stack_tests = paired_table({model: scores[model] for model in (_PAPERS_STACK, *stacks)}, name)
    size_tests = [paired_table({model: scores[model] for model in sizes}, name)] if len(sizes) > 1 else []
    grids = [
        Grid(f"{metric(name).title} of Micro-Net, by sampler", ["Tiles", *by_sampler], stack_rows, note),
        _test_grid(summary, stack_tests, anova, is_folded=True),
        Grid(f"{metric(name).title} of Macro-Net, by tile size", ["Tile size", metric(name).title], size_rows, note),
        *(_test_grid(summary, tests) for tests in size_tests),
    ]
    estimate = {model: findings.estimates[model][name] for model in scores}
    return _Comparison(
        [
            *(_verdict(tests) for tests in (*size_tests, stack_tests)),
            _anova_sentence(anova),
            "A setting chosen from these tables has been chosen on the test folds, so its score here flatters it.",
        ],
        grids,
        {"scores": table, "tests": _joined([*size_tests, stack_tests]), "anova": anova},
        lambda: comparison_figures.input_study(
            {size: estimate[model] for model, size in sizes.items()},
            {sampler: {count: estimate[own[count]] for count in counts} for sampler, own in by_sampler.items()},
            metric(name).title,
        ),
        "Means with our 95% intervals. Each grey line joins one test fold's scores; dashes mark chance.",
    )


def _argus_table(summary: StudySummary, scores: FoldScores) -> _Comparison:
    kinds = {"graphs": "Cell graphs", "coordinates": "Tile layout"}
    geometry = {m: next((kind for need, kind in kinds.items() if need in MODELS[m].needs), "") for m in scores}
    return _argus_scores(summary, scores, pd.DataFrame({"Geometry": geometry}))


def _argus_ablation(summary: StudySummary, scores: FoldScores) -> _Comparison:
    own = {model: MODELS[model].own_settings(summary.settings.for_models).argus for model in scores}
    ticks = {title: {m: "✓" * getattr(own[m], key) for m in scores} for key, title in _SWITCHES.items()}
    letters = {model: model.partition("-")[2].upper() or "F" for model in scores}
    design = pd.DataFrame({"Paper": letters, **ticks}).sort_values("Paper")
    return _argus_scores(summary, scores, design)


def _argus_scores(summary: StudySummary, scores: FoldScores, design: pd.DataFrame) -> _Comparison:
    findings = summary.findings
    metrics = _defined(summary, scores)
    shown = {**{model: scores[model] for model in design.index}, **without_slides(findings)}
    levels = {"Scores per patient": score_table(shown, metrics, findings)}
    if findings.task.name == "subtype":
        levels["Scores per slide"] = score_table(shown, [SLIDE_PREFIX + name for name in metrics], findings)
    note = f"{_SPREAD} {summary.encoder_note}"
    tests = paired_table(scores, findings.headline)
    grids = [_score_grid(caption, table, _with_spread, note, design) for caption, table in levels.items()]
    tables = {"scores": _joined(levels.values()), "tests": tests}
    return _Comparison([_verdict(tests)], [*grids, _test_grid(summary, tests, is_folded=True)], tables)


def _defined(summary: StudySummary, scores: FoldScores) -> list[str]:
    estimates = summary.findings.estimates
    return [name for name in COMPARED[summary.findings.task.name] if all(name in estimates[m] for m in scores)]


def _score_grid(
    caption: str, table: pd.DataFrame, cell: Callable[[Any], Cell], note: str, design: pd.DataFrame | None = None
) -> Grid:
    models, metrics = table["model"].unique(), table["metric"].unique()
    design = (pd.DataFrame() if design is None else design).reindex(models, fill_value="")
    cells = {(row.model, row.metric): cell(row) for row in table.itertuples()}
    rows = [
        [(model,), *((text,) for text in design.loc[model]), *(cells.get((model, name), ("–",)) for name in metrics)]
        for model in models
    ]
    return Grid(caption, ["Model", *design, *(metric(n.removeprefix(SLIDE_PREFIX)).title for n in metrics)], rows, note)


def _with_plain_interval(row: Any) -> Cell:
    mean = f"{row.mean:.{_digits(row)}f}"
    if not row.sd > 0:
        return (mean,)
    return f"{mean} ({_limits(row, row.low, row.high)})", f"plain: {_limits(row, row.plain_low, row.plain_high)}"


def _with_spread(row: Any) -> Cell:
    mean = f"{row.mean:.{_digits(row)}f}"
    return (mean,) if math.isnan(row.sd) else (f"{mean} ± {row.sd:.{_digits(row)}f}", _limits(row, row.low, row.high))


def _limits(row: Any, low: float, high: float) -> str:
    return "no interval" if math.isnan(low) else f"{low:.{_digits(row)}f} to {high:.{_digits(row)}f}"


def _digits(row: Any) -> int:
    return 1 if row.metric.endswith("_months") else 3


def _test_grid(
    summary: StudySummary, tests: pd.DataFrame, anova: pd.DataFrame | None = None, is_folded: bool = False
) -> Grid:
    model, name = tests[["model", "metric"]].iloc[0]
    rows = [
        [
            (row.against,),
            (f"{row.difference:+.3f} ({_limits(row, row.low, row.high)})",),
            *((p_value(p),) for p in (row.p_plain, row.p_corrected, row.p_holm)),
        ]
        for row in tests.itertuples()
    ]
    notes = [_TESTS, *([] if anova is None else [_anova_sentence(anova)]), summary.encoder_note]
    header = [f"{model} minus", "Difference (95% interval)", "Plain p", "Corrected p", "Holm's p"]
    return Grid(f"Paired tests: {_titled(name)}", header, rows, " ".join(notes), is_folded)


def _anova_sentence(anova: pd.DataFrame) -> str:
    if anova.empty:
        return "These folds leave a repeated-measures ANOVA nothing to test against."
    effects = "; ".join(
        f"{row.effect.replace(':', ' by ')}, F({row.freedom:.0f}, {row.error_freedom:.0f}) = {row.f:.2f}, "
        f"p = {p_value(row.p)}"
        for row in anova.itertuples()
    )
    return f"Repeated-measures ANOVA, which like the plain test treats folds as independent: {effects}."


def _verdict(tests: pd.DataFrame) -> str:
    model, name = tests[["model", "metric"]].iloc[0]
    clear = tests[tests["p_holm"] < SIGNIFICANCE]
    sides = {"better": clear[clear["difference"] > 0], "worse": clear[clear["difference"] < 0]}
    claims = [f"{side} than {', '.join(rows['against'])}" for side, rows in sides.items() if len(rows)]
    if not claims:
        rivals = tests["against"].iloc[0] if len(tests) == 1 else f"any of the other {len(tests)} models"
        return f"By {metric(name).title}, this cohort cannot tell {model} from {rivals}."
    rest = " This cohort cannot tell it from the rest." if len(clear) < len(tests) else ""
    return f"By {metric(name).title}, {model} is {', and '.join(claims)} (Holm's p < {SIGNIFICANCE}).{rest}"


def _titled(name: str) -> str:
    return metric(name).title + " (lower is better)" * (name in _LOWER_IS_BETTER)


def _joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """A table without rows would turn the others' numbers into objects."""
    first, *others = tables
    return pd.concat([table for table in (first, *others) if len(table)] or [first], ignore_index=True)
