"""report.html, one self-contained page, with each of its figures and tables as a file beside it."""

import io
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from hepascope.cohort.table import write_table
from hepascope.report import figures, tables, wording
from hepascope.report.markup import as_jpeg, data_uri, template
from hepascope.report.methods import methods_paragraph
from hepascope.report.section import Section
from hepascope.report.style import rendered
from hepascope.report.summary import StudySummary
from hepascope.store.atomic import replacing, write_text
from hepascope.validation.scores import metric

OVERLAYS_SHOWN = 6
OVERLAY_PX = 720
LEFT_OUT_SHOWN = 200


def write_report(summary: StudySummary, sections: Sequence[Section], root: Path) -> list[Path]:
    """Returns the files written."""
    written = []
    data = _tables(summary) | {name: table for section in sections for name, table in section.tables.items()}
    for name, table in data.items():
        written.append(root / "tables" / f"{name}.csv")
        write_table(table.assign(simulated=True) if summary.card.simulated else table, written[-1])
    drawn = _figures(summary) | {name: figure for section in sections for name, figure in section.figures.items()}
    pictures = {name: rendered(figure, summary.card.simulated) for name, figure in drawn.items()}
    photos = {
        name: {".jpg": as_jpeg(rgb, summary.card.simulated)}
        for section in sections
        for name, rgb in section.pictures.items()
    }
    for name, formats in (pictures | photos).items():
        for suffix, content in formats.items():
            written.append(root / "figures" / f"{name}{suffix}")
            with replacing(written[-1]) as scratch:
                scratch.write_bytes(content)

    left_out = summary.slides[summary.slides["status"] != "ok"].sort_values(["status", "slide"])
    page = template("study.html").render(
        summary=summary,
        findings=summary.findings,
        wording=wording,
        metric=metric,
        tables=data,
        figures={name: data_uri("image/svg+xml", formats[".svg"]) for name, formats in pictures.items()},
        pictures={name: data_uri("image/jpeg", formats[".jpg"]) for name, formats in photos.items()},
        sections=sections,
        overlays=_worst_overlays(summary),
        left_out=left_out[:LEFT_OUT_SHOWN],
        left_out_count=len(left_out),
        methods=methods_paragraph(summary),
        version=version("hepascope"),
    )
    write_text(root / "report.html", page)
    return [*written, root / "report.html"]


def _tables(summary: StudySummary) -> dict[str, pd.DataFrame]:
    findings = summary.findings
    shared = {
        "metrics": tables.metrics_table(summary),
        "fold_scores": tables.fold_table(findings),
        "cohort_flow": tables.cohort_flow(summary),
    }
    if findings.task.name == "survival":
        return shared | {"hazard_ratios": findings.hazard_ratios}
    confusion = tables.confusion_table(findings).add_prefix("predicted_")
    return shared | {"confusion": confusion.reset_index(names="true")}


def _figures(summary: StudySummary) -> dict[str, Figure]:
    findings = summary.findings
    headline = {name: own[findings.headline] for name, own in findings.estimates.items() if findings.headline in own}
    shared = {
        "model_scores": figures.model_scores(headline, metric(findings.headline).title),
        "slide_quality": figures.slide_quality(summary.slides[summary.slides["status"] == "ok"]),
    }
    if findings.task.name == "survival":
        outcome = wording.outcome_title(summary.settings)
        return shared | {"kaplan_meier": figures.kaplan_meier(findings.per_patient, outcome, not summary.is_external)}
    return shared | {
        "roc": figures.roc_curves(findings.task.classes, *findings.labels_and_probabilities),
        "confusion": figures.confusion(findings.task.classes, tables.confusion_table(findings).to_numpy()),
    }


def _worst_overlays(summary: StudySummary) -> list[tuple[str, float, str]]:
    """Slide, share left out and picture, for the slides that lost the most."""
    lost = summary.slides.set_index("slide").loc[list(summary.overlays), list(figures.ARTEFACTS)].sum(axis=1)
    shown = []
    for slide, share in lost.astype(float).nlargest(OVERLAYS_SHOWN).items():
        jpeg = io.BytesIO()
        with Image.open(summary.overlays[str(slide)]) as overlay:
            overlay.thumbnail((OVERLAY_PX, OVERLAY_PX))
            overlay.save(jpeg, "JPEG", quality=80)
        shown.append((str(slide), min(share, 1), data_uri("image/jpeg", jpeg.getvalue())))
    return shown
