"""The sections that a reviewer asks for: sites, covariates and calibration."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hepascope.report import figures
from hepascope.report.section import Section
from hepascope.report.style import COLOURS, COLUMN_INCHES, GREY
from hepascope.report.summary import StudySummary
from hepascope.report.wording import outcome_title
from hepascope.validation.calibration import calibration_table
from hepascope.validation.findings import CLINICAL, FUSED, Findings
from hepascope.validation.hazards import covariate_table

SITES_SHOWN = 12
PANELS_IN_A_ROW = 3


def check_sections(summary: StudySummary) -> list[Section]:
    findings = summary.findings
    sections = [_sites(findings)] if findings.site_check else []
    if findings.covariates.shape[1]:
        sections.append(_covariates(findings))
    if summary.settings.cut_off == "cohort-median" and findings.task.name == "survival":
        sections.append(_cohort_median(summary))
    return [*sections, _calibration(findings)]


def _sites(findings: Findings) -> Section:
    check = findings.site_check
    assert check
    mixed = findings.other_estimates if findings.protocol == "sites" else findings.estimates
    within = {name: own[key] for name, own in mixed.items() if (key := f"{findings.headline}_within_sites") in own}
    ways = {"sites mixed": check.mixed, "within sites": within, "sites held out": check.held_out}
    shown = [name for name in findings.models if name in (findings.primary, "site-only", *findings.other_protocol)]
    rows = [
        {"model": name, "scored": way, "mean": own[name].mean, "low": own[name].low, "high": own[name].high}
        for name in shown
        for way, own in ways.items()
        if name in own
    ]
    outcomes = findings.outcomes.assign(site=findings.outcomes["site"].astype(object).fillna("not known"))
    counted = (
        pd.get_dummies(outcomes["label"], prefix="class", prefix_sep=" ")
        if findings.task.classes
        else outcomes[["event"]].add_suffix("s")
    )
    sizes = counted.assign(patients=1).groupby(outcomes["site"]).sum()
    sizes = sizes[["patients", *counted]].sort_values("patients", ascending=False, kind="stable")
    return Section(
        "sites.html",
        {"check": check, "ways": ways, "models": shown, "sites_shown": SITES_SHOWN},
        {"site_check": pd.DataFrame(rows), "sites": sizes.reset_index()},
    )


def _covariates(findings: Findings) -> Section:
    shown = [name for name in (CLINICAL, "ensemble", FUSED) if findings.headline in findings.estimates.get(name, ())]
    tables = (
        {} if findings.task.classes else {"covariate_hazard_ratios": covariate_table(*findings.risks_and_covariates)}
    )
    return Section("covariates.html", {"models": shown, "gain": findings.comparisons.get((FUSED, CLINICAL))}, tables)


def _cohort_median(summary: StudySummary) -> Section:
    patients = summary.findings.per_patient
    centred = patients.assign(risk=patients["risk"] - patients["risk"].median())
    figure = figures.kaplan_meier(centred, outcome_title(summary.settings))
    figure.axes[0].set_title("Cut at this cohort's own median: descriptive only", loc="left", pad=18)
    return Section("cohort_median.html", figures={"kaplan_meier_cohort_median": figure})


def _calibration(findings: Findings) -> Section:
    table = calibration_table(findings.per_patient, findings.task.classes)
    drawn = {"calibration": _calibration_figure(table, bool(findings.task.classes))} if len(table) else {}
    return Section("calibration.html", tables={"calibration": table}, figures=drawn)


def _calibration_figure(table: pd.DataFrame, of_classes: bool) -> Figure:
    groups = table.groupby("target", sort=False)
    columns = min(groups.ngroups, PANELS_IN_A_ROW)
    rows = -(-groups.ngroups // columns)
    figure = Figure((max(COLUMN_INCHES, 2 * COLUMN_INCHES * columns / PANELS_IN_A_ROW), 2.5 * rows))
    for number, (target, own) in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle="--")
        axes.vlines(own["predicted"], own["low"], own["high"], color=COLOURS[0], linewidth=0.9)
        axes.plot(own["predicted"], own["observed"], "o", color=COLOURS[0], ms=3.5, clip_on=False)
        what = "share" if of_classes else "share event-free"
        axes.set(title=figures.short(str(target)), xlabel=f"Predicted {what}", ylabel="Observed", aspect="equal")
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=np.linspace(0, 1, 6), yticks=np.linspace(0, 1, 6))
    return figure
