"""Writing a study's results, and saying what they are."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_json

from hepascope.cohort.table import write_table
from hepascope.explain.subjects import Subjects
from hepascope.report.checks import check_sections
from hepascope.report.comparison import comparison_sections, comparison_text
from hepascope.report.page import write_report
from hepascope.report.style import house_style
from hepascope.report.summary import StudySummary
from hepascope.report.wording import finding, verdicts
from hepascope.runtime.progress import say
from hepascope.steps.explanations import explain
from hepascope.steps.results import RunResult
from hepascope.store.atomic import write_text
from hepascope.store.study import Study


def publish(study: Study, summary: StudySummary, subjects: Subjects) -> RunResult:
    models = [*summary.findings.models.values(), *summary.findings.other_protocol.values()]
    predictions = pd.concat([model.predictions for model in models], ignore_index=True).infer_objects()
    tables = {
        "predictions.csv": predictions,
        "slide_predictions.csv": pd.concat([model.slide_predictions for model in models], ignore_index=True),
    }
    for name, table in tables.items():
        write_table(table, study.root / name)
    metrics = write_findings(study, summary, subjects, [study.root / name for name in tables])
    return RunResult(summary.slides, study.root, predictions, metrics)


def write_findings(
    study: Study, summary: StudySummary, subjects: Subjects, other_results: Sequence[Path] = ()
) -> dict[str, Any]:
    """metrics.json, which is returned too, and the report."""
    metrics = to_json(summary.as_json(), indent=1, inf_nan_mode="null").decode()
    write_text(study.root / "metrics.json", metrics)
    write_table(summary.cohort.patients.rename_axis("patient").reset_index(), study.root / "outcomes.csv")
    with house_style():
        sections = [*comparison_sections(summary), *check_sections(summary), *explain(subjects)]
        report_files = write_report(summary, sections, study.root)
    study.list_results([*report_files, *other_results, study.root / "metrics.json", study.root / "outcomes.csv"])

    for line in conclusion(study, summary):
        say(line)
    return json.loads(metrics)


def conclusion(study: Study, summary: StudySummary) -> list[str]:
    warnings = [f"Warning: {warning}" for warning in summary.warnings]
    found = [*comparison_text(summary), "", " ".join(finding(summary)), *verdicts(summary), *warnings]
    return [*found, f"Report: {study.root / 'report.html'}"]
