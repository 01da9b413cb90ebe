"""Deciding who is in a study, and saying so."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from hepascope.cohort.matching import Cohort, build_cohort
from hepascope.errors import InputError
from hepascope.models.cases import Case
from hepascope.report.wording import cohort_sentence, counted
from hepascope.runtime.progress import say
from hepascope.settings import Settings
from hepascope.steps.inspection import inspect_sources
from hepascope.steps.sources import Entry, Sources, find_sources, known_pixel_sizes, usable
from hepascope.store.study import Study

NAMES_SHOWN = 5
MEASURES = (
    *("tissue_mm2", "tiles", "ink_share", "blurred_share", "folded_share", "unreadable_share", "nuclei"),
    *("tumour_mm2", "windows", "windows_left_out", "window_nuclei", "nuclei_unreadable_share"),
)
COUNTS = ("tiles", "nuclei", "windows", "windows_left_out", "window_nuclei")


@dataclass(frozen=True)
class Enrolment:
    """The sources and the cohort, kept in step: a slide that stops being usable leaves the cohort."""

    sources: Sources
    cohort: Cohort

    @property
    def entries(self) -> Sequence[Entry]:
        return self.sources.entries

    def updated(self, entries: Sequence[Entry]) -> Enrolment:
        was_usable = {entry.slide for entry in usable(self.entries)}
        lost = {entry.slide: entry.reason for entry in entries if entry.status != "ok" and entry.slide in was_usable}
        return Enrolment(replace(self.sources, entries=entries), self.cohort.without(lost) if lost else self.cohort)

    def table(self) -> pd.DataFrame:
        """The content of slides.csv."""
        facts = [
            entry.model_dump(include={"slide", "status", "reason", "mpp"}) | entry.measures for entry in self.entries
        ]
        table = pd.DataFrame(facts).reindex(columns=["slide", "status", "reason", "mpp", *MEASURES])
        table.insert(1, "patient", self.cohort.slides["patient"].to_numpy())
        table = table.astype({"mpp": float} | dict.fromkeys(COUNTS, "Int64")).round(dict.fromkeys(MEASURES, 4))
        return table.assign(path=[str(entry.path) for entry in self.entries]).infer_objects()

    def patient_of_slide(self) -> pd.Series:
        return self.cohort.slides.set_index("slide")["patient"][[entry.slide for entry in usable(self.entries)]]

    def overlays(self) -> dict[str, Path]:
        return {entry.slide: entry.files["overlay"] for entry in usable(self.entries) if "overlay" in entry.files}

    def cases(self, slides: Mapping[str, Case]) -> dict[str, Case]:
        """The slides' cases, with what the clinical table says of their patients."""
        patient_of = self.patient_of_slide()
        known = self.cohort.covariates.reindex(patient_of.unique()).astype(object)
        covariates, sites = known.where(known.notna(), None).to_dict("index"), self.cohort.patients["site"].dropna()
        return {
            str(slide): replace(slides[str(slide)], covariates=covariates[patient], site=sites.get(patient))
            for slide, patient in patient_of.items()
        }

    def require_a_slide(self) -> None:
        if not usable(self.entries):
            raise InputError("\n".join(["No slide can be used.", *_left_out(self.entries)]))


def enrol(settings: Settings, out: Study | None = None, *, keep_unlabelled: bool = False) -> Enrolment:
    """Match the sources to patients, and open those that the cohort wants."""
    if bool(settings.clinical) != bool(settings.task) and not keep_unlabelled:
        raise InputError("--clinical TABLE and --task survival|subtype go together. Give both.")
    sources = find_sources(settings)
    known = pd.DataFrame([entry.model_dump(include={"slide", "patient", "site"}) for entry in sources.entries])
    cohort = build_cohort(known, settings)
    kept = cohort.unlabelled if keep_unlabelled else frozenset()
    entries = [
        entry.with_(status="skipped", reason=reason) if reason and entry.slide not in kept else entry
        for entry, reason in zip(sources.entries, cohort.slides["reason"], strict=True)
    ]
    matched = Enrolment(replace(sources, entries=entries), cohort)
    known_mpp = known_pixel_sizes(*filter(None, [out, *sources.donors[:1]]))
    return matched.updated(inspect_sources(matched.sources, settings.slide_mpp, known_mpp).entries)


def announce(enrolment: Enrolment, settings: Settings) -> None:
    cohort, entries = enrolment.cohort, enrolment.entries
    for note in cohort.notes:
        say(note)
    say(f"Using {len(usable(entries))} of {counted(len(entries), 'slide')}.")
    announce_losses([], entries)
    if settings.slide_mpp and (own := [e.slide for e in usable(entries) if e.mpp not in (None, settings.slide_mpp)]):
        say(f"  --slide-mpp is not applied to slides that state a pixel size: {_some(own)}. An `mpp` column overrules.")
    if absent := cohort.without_slides:
        say(f"  {counted(len(absent), 'patient')} in the table had no slide: {_some(absent)}")
    if settings.task and len(cohort.patients):
        say(f"Cohort: {cohort_sentence(cohort.patients, settings)}.")
    for warning in cohort.warnings:
        say(f"Warning: {warning}")


def announce_losses(before: Sequence[Entry], after: Sequence[Entry]) -> None:
    """List the slides that were not yet lost `before`."""
    told = {entry.slide for entry in before if entry.status != "ok"}
    for line in _left_out([entry for entry in after if entry.slide not in told]):
        say(line)


def _left_out(entries: Sequence[Entry]) -> list[str]:
    groups = defaultdict(list)
    for entry in entries:
        if entry.status != "ok":
            groups[entry.status, entry.reason].append(entry.slide)
    return [
        f"  {status} {slides[0]}: {reason}"
        if len(slides) == 1
        else f"  {status} {len(slides)}: {reason} ({_some(slides)})"
        for (status, reason), slides in sorted(groups.items())
    ]


def _some(names: Sequence[str]) -> str:
    rest = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
