"""Writing a study's results, and saying what they are."""

import json

import pandas as pd
from pydantic_core import to_json

from hepascope.cohort.table import write_table
from hepascope.explain.subjects import Subjects
from hepascope.report.page import write_report
from hepascope.report.style import house_style
from hepascope.report.summary import StudySummary
from hepascope.report.wording import finding
from hepascope.runtime.progress import say
from hepascope.steps.explanations import explain
from hepascope.steps.results import RunResult
from hepascope.store.atomic import write_text
from hepascope.store.study import Study


def publish(study: Study, summary: StudySummary, subjects: Subjects) -> RunResult:
    models = summary.findings.models.values()
    predictions = pd.concat([model.predictions for model in models], ignore_index=True)
    tables = {
        "predictions.csv": predictions,
        "slide_predictions.csv": pd.concat([model.slide_predictions for model in models], ignore_index=True),
    }
    for name, table in tables.items():
        write_table(table, study.root / name)
    metrics = to_json(summary.as_json(), indent=1, inf_nan_mode="null").decode()
    write_text(study.root / "metrics.json", metrics)
    with house_style():
        report_files = write_report(summary, explain(subjects), study.root)
    study.list_results([*report_files, *(study.root / name for name in (*tables, "metrics.json"))])

    say()
    say(" ".join(finding(summary)))
    for warning in summary.warnings:
        say(f"Warning: {warning}")
    result = RunResult(summary.slides, study.root, predictions, json.loads(metrics))
    say(f"Report: {result.report}")
    return result
