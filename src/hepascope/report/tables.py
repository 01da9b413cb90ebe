"""The report's tables, as plain data that is both shown and saved."""

import pandas as pd

from hepascope.report.summary import StudySummary
from hepascope.validation.findings import Findings

NAMED_REASONS = 6


def metrics_table(summary: StudySummary) -> pd.DataFrame:
    rows = [
        {"model": model, "metric": name, "mean": estimate.mean, "low": estimate.low, "high": estimate.high}
        for model, estimates in summary.findings.estimates.items()
        for name, estimate in estimates.items()
    ]
    return pd.DataFrame(rows).assign(features=summary.encoder_note)


def fold_table(findings: Findings) -> pd.DataFrame:
    results = [*findings.models.values(), *findings.other_protocol.values()]
    return pd.concat([held_out.fold_scores for held_out in results], ignore_index=True)


def confusion_table(findings: Findings) -> pd.DataFrame:
    """Rows are true classes and columns predicted ones."""
    classes = list(findings.task.classes)
    counts = pd.crosstab(findings.per_patient["label"], findings.per_patient["predicted"])
    return counts.reindex(index=classes, columns=classes, fill_value=0).rename_axis(index=None, columns=None)


def cohort_flow(summary: StudySummary) -> pd.DataFrame:
    """Slides left out for each reason. Reasons that name their own file are counted together."""
    lost = summary.slides[summary.slides["status"] != "ok"]
    reasons = lost["reason"].where(lost["status"] == "skipped", "Could not be read or used").value_counts()
    named, rest = reasons[:NAMED_REASONS], reasons[NAMED_REASONS:].sum()
    rows = [
        ("found", "Slides found", len(summary.slides)),
        *(("left out", reason, count) for reason, count in named.items()),
        *([("left out", "Other reasons", rest)] if rest else []),
        ("used", "Slides used", len(summary.slides) - len(lost)),
        ("patients", "Patients studied", len(summary.cohort.patients)),
    ]
    return pd.DataFrame(rows, columns=["stage", "description", "count"])
