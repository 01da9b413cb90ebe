from types import SimpleNamespace

import jinja2
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hepascope.models.catalogue import TABLES
from hepascope.models.tasks import Subtype, Survival
from hepascope.report.comparison import comparison_sections, comparison_text
from hepascope.report.style import house_style
from hepascope.settings import Settings
from hepascope.validation.cross_validation import HeldOut
from hepascope.validation.findings import Findings

NOTE = "Encoder: none."
METRICS = {
    "survival": ["c_index", "ibs", "ibs_kaplan_meier", "ipcw_mae", "ipcw_mae_months"],
    "subtype": [
        prefix + name
        for prefix in ("", "slide_")
        for name in ("auc", "accuracy", "macro_f1", "precision", "balanced_accuracy")
    ],
}


def summary_of(table, task, left_out=(), folds=5, noise=0.01, lead=0.2):
    """Made-up fold scores, in which the table's first model leads. A quarter of patients are ICC, with three slides."""
    random = np.random.default_rng(0)
    outcomes = pd.DataFrame({"label": np.tile(["HCC", "HCC", "HCC", "ICC"], 5)}, [f"p{n}" for n in range(20)])
    predictions = pd.DataFrame({"patient": outcomes.index, "repeat": 0, "fold": np.arange(20) // 4})
    slides = predictions.loc[predictions.index.repeat(np.tile([1, 1, 1, 3], 5))]
    models, design = {}, {"tested_share": 0.2, "weight": 1}
    for index, model in enumerate(name for name in TABLES[table] if name not in left_out):
        values = random.normal(0.6 + lead * (index == 0), noise, (folds, len(METRICS[task])))
        keys = {"model": model, "protocol": "patients", "repeat": 0, "fold": range(folds)}
        models[model] = HeldOut(
            predictions, slides, pd.DataFrame(values, columns=METRICS[task]).assign(**keys, **design)
        )
    return SimpleNamespace(
        settings=Settings(slides=".", models=table),
        findings=Findings(Survival() if task == "survival" else Subtype(("HCC", "ICC")), outcomes, models),
        left_out=dict.fromkeys(left_out, "the slides themselves"),
        encoder_note=NOTE,
    )


def section_and_page(summary):
    with house_style():
        (section,) = comparison_sections(summary)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("hepascope.report"), undefined=jinja2.StrictUndefined)
    return section, environment.get_template(section.template).render(facts=section.facts, figures=section.figures)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("task", "folds", "noise"), [("survival", 5, 0.01), ("subtype", 5, 0), ("survival", 1, 0.01)])
def test_every_table_suits_both_tasks_equal_folds_and_a_single_fold(table, task, folds, noise):
    summary = summary_of(table, task, folds=folds, noise=noise)
    section, page = section_and_page(summary)
    assert "nan" not in page + "".join(comparison_text(summary))
    assert page.count(NOTE) == page.count("<table>") > 0
    assert all((data["features"] == NOTE).all() for data in section.tables.values())
    assert set(section.tables[f"{table.replace('-', '_')}_scores"]["model"]) >= set(TABLES[table])


def test_duxplores_table_gives_both_intervals_and_the_tests():
    summary = summary_of("duxplore-table", "survival")
    first, second = (summary.findings.models[name].fold_scores["c_index"] for name in ("duxplore", "clam"))
    ours, plain = summary.findings.estimates["duxplore"]["c_index"], stats.ttest_1samp(first, 0).confidence_interval()
    text = "\n".join(comparison_text(summary))
    assert f"{ours.mean:.3f} ({ours.low:.3f} to {ours.high:.3f})" in text
    assert f"plain: {plain.low:.3f} to {plain.high:.3f}" in text
    assert "duxplore is better than macro-net, micro-net" in text
    assert "F(7, 28)" in text
    tests = section_and_page(summary)[0].tables["duxplore_table_tests"].set_index(["metric", "against"])
    assert tests.loc[("c_index", "clam"), "p_plain"] == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_without_a_lead_none_is_claimed():
    assert "cannot tell duxplore from any" in comparison_text(summary_of("duxplore-table", "survival", lead=0))[2]


def test_the_majority_row_counts_patients_and_slides_apart():
    scores = section_and_page(summary_of("argus-table", "subtype"))[0].tables["argus_table_scores"]
    row = scores[scores["model"] == "Always the commonest class"].set_index("metric")["mean"]
    expected = {"auc": 0.5, "accuracy": 3 / 4, "macro_f1": 3 / 7, "precision": 3 / 8, "slide_accuracy": 1 / 2}
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_the_ablation_has_the_papers_ticks():
    grid = section_and_page(summary_of("argus-ablation", "subtype"))[0].facts["grids"][0]
    ticks = [row[1][0] + "".join("x" if cell[0] else "." for cell in row[2:5]) for row in grid.rows[:6]]
    assert ticks == ["A...", "Bx..", "C.x.", "Dxx.", "E.xx", "Fxxx"]


def test_models_that_could_not_be_fed_are_named():
    absent = [name for name in TABLES["duxplore-inputs"] if "tumour" in name or "150" in name]
    text = "\n".join(comparison_text(summary_of("duxplore-inputs", "survival", absent)))
    assert "Left out for lack of the slides themselves: macro-net-150, micro-net-tumour-8" in text
    assert "sampler by tiles, F(5, 20)" in text
    assert "Tumour only" not in text
    alone = summary_of("argus-ablation", "subtype", TABLES["argus-ablation"][1:])
    assert "Fewer than two" in section_and_page(alone)[1]


def test_a_perfect_score_has_the_interval_of_the_main_table():
    summary = summary_of("argus-table", "subtype", noise=0, lead=0.4)
    scores = section_and_page(summary)[0].tables["argus_table_scores"].set_index(["model", "metric"])
    assert scores.loc[("argus", "auc"), "low"] == summary.findings.estimates["argus"]["auc"].low < 0.5
