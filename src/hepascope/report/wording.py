"""Numbers and results in plain words."""

import math
import re
from typing import TYPE_CHECKING

import pandas as pd

from hepascope.settings import CohortSettings
from hepascope.stats.curves import median_follow_up
from hepascope.stats.intervals import CHANCE, Estimate

if TYPE_CHECKING:
    from hepascope.report.summary import StudySummary

# The names that a column of deaths, or of the time to them, goes by. Any other endpoint is called an event.
_DEATH = re.compile(
    r"^(os|dss)([\W_]|$)|^(event|status)(=|$)|dea[dt]|died|deceased|vital|surviv|censor|死亡|生存", re.IGNORECASE
)
_NOT_DEATH = re.compile(r"pf[is]|df[is]|rfs|free|recur|relaps|progress|复发", re.IGNORECASE)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def interval(estimate: Estimate, digits: int = 2) -> str:
    if math.isnan(estimate.low):
        return "no interval"
    return f"{estimate.low:.{digits}f} to {estimate.high:.{digits}f}"


def p_value(p: float) -> str:
    return "–" if math.isnan(p) else f"{p:.2g}" if p >= 1e-4 else f"{p:.1e}"


def event_noun(settings: CohortSettings) -> str:
    if settings.endpoint:
        return "death" if settings.endpoint in ("OS", "DSS") else "event"
    is_death = _DEATH.search(settings.event or "event") and not _NOT_DEATH.search(f"{settings.event} {settings.time}")
    return "death" if is_death else "event"


def outcome_title(settings: CohortSettings) -> str:
    return "Survival" if event_noun(settings) == "death" else "Free of the event"


def follow_up_months(patients: pd.DataFrame) -> float | None:
    months = median_follow_up(patients["time_months"], patients["event"])
    return None if math.isnan(months) else round(months, 1)


def cohort_sentence(patients: pd.DataFrame, settings: CohortSettings) -> str:
    size = counted(len(patients), "patient")
    if "label" in patients:
        classes = patients["label"].value_counts().sort_index()
        return f"{size}: {', '.join(f'{count} {name}' for name, count in classes.items())}"
    months = follow_up_months(patients)
    follow_up = "median follow-up not reached" if months is None else f"median follow-up {months} months"
    return f"{size}, {counted(int(patients['event'].sum()), event_noun(settings))}, {follow_up}"


def finding(summary: StudySummary) -> list[str]:
    """The verdict, then its evidence. The verdict rests on the primary model's interval and on nothing else."""
    findings = summary.findings
    survival = findings.task.name == "survival"
    estimate = findings.estimates[findings.primary].get(findings.headline)
    if estimate is None:
        return ["No test patients could be compared, for lack of events or of a class, so there is no result."]
    slides = "simulated slides" if summary.card.simulated else "slides"
    outcome = "survival" if event_noun(summary.settings) == "death" else "time to the event"
    claim = f"predict {outcome}" if survival else f"tell {_listed(findings.task.classes)} apart"
    slides = {"clinical": "covariates", "ensemble+clinical": f"{slides} and covariates", "site-only": "sites"}.get(
        findings.primary, slides
    )
    unseen = "At sites" if findings.protocol == "sites" else "On patients"
    cohort = "second cohort" if summary.is_external else "cohort"
    if estimate.low > CHANCE:
        verdict = f"In this {cohort}, the {slides} {claim} better than chance."
    elif math.isnan(estimate.low):
        verdict = f"So few test patients or folds cannot say whether the {slides} {claim}."
    else:
        verdict = f"This {cohort} does not show that the {slides} {claim}."
    if survival:
        meaning = f"It put {estimate.mean:.0%} of comparable pairs of patients in the right order; a coin gets 50%."
    else:
        balanced = findings.estimates[findings.primary]["balanced_accuracy"].mean
        meaning = (
            f"It named the right class for {balanced:.0%} of patients, averaged over classes; "
            f"guessing gets {1 / len(findings.task.classes):.0%}."
        )
    return [
        verdict,
        f"{unseen} it had not seen, the primary model ({findings.primary}) reached "
        f"{'a C-index' if survival else 'an AUC'} of {estimate.mean:.3f} (95% interval: {interval(estimate, 3)}).",
        meaning,
    ]


def verdicts(summary: StudySummary) -> list[str]:
    """The answers to a reviewer's first two questions, where the study can give them."""
    findings = summary.findings
    found = [findings.site_check.verdict] if findings.site_check else []
    gain = findings.comparisons.get(("ensemble+clinical", "clinical"))
    if gain and not math.isnan(gain.mean):
        answer = "Slides add to" if gain.low > 0 else "This cohort does not show that slides add to"
        title = "C-index" if findings.task.name == "survival" else "AUC"
        found.append(
            f"{answer} what the covariates say: adding the slides changes the {title} by {gain.mean:+z.3f} "
            f"({interval(gain, 3)})."
        )
    return found


def _listed(names: tuple[str, ...]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
