"""`hepascope check`: what a run would use or skip, and why, and what it would cost.

It writes nothing, except a table of slides to fill in where file names do not match the clinical table.
"""

import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hepascope.cohort.ids import UnmatchedError
from hepascope.cohort.slide_table import write_slide_table
from hepascope.errors import InputError
from hepascope.models.catalogue import Need
from hepascope.report.wording import duration, follow_up_months
from hepascope.runtime.cores import cpu_count
from hepascope.runtime.progress import say
from hepascope.settings import Settings
from hepascope.steps.costs import STEP_NAMES, Cost, Workload, count_work, estimate_costs
from hepascope.steps.enrolment import Enrolment, announce, enrol
from hepascope.steps.inputs import planned_extractors, reads_tiles, step_needs, taught_readers
from hepascope.steps.inspection import each_usable, load_bags
from hepascope.steps.planning import check_plan, choose_models, with_models
from hepascope.steps.readers import Readers
from hepascope.steps.results import CheckResult
from hepascope.steps.setup import Location, pinned_encoder, settle, settle_encoder
from hepascope.steps.sources import Entry, as_slide_table, find_sources, usable
from hepascope.steps.tile_extractor import TileExtractor


def check(slides: Location | None = None, *, config: Location | None = None, **flags: Any) -> CheckResult:
    """Look at every slide and, with `clinical` and `task`, at the cohort, as `run` would with the same arguments."""
    settings = with_models(settle(slides, None, config, flags))
    try:
        enrolled, work = enrol(settings), list[Workload]()
    except UnmatchedError as error:
        raise InputError(f"{error}\n{_offer_slide_table(find_sources(settings).entries, settings)}") from None
    if enrolled.sources.kind == "features":
        enrolled = enrolled.updated(load_bags(enrolled.entries)[0])
    elif usable(enrolled.entries):
        needs = step_needs(settings.steps)
        if "nuclei" in settings.steps:
            needs.add("graphs")
        if settings.task:
            settings, chosen = choose_models(enrolled, settings)
            needs = {"bag", *chosen.needs(settings)}
        readers = taught_readers(needs, enrolled.sources.donors, settings)
        enrolled, work = _work_to_do(enrolled, needs, readers, settings)
    announce(enrolled, settings)
    if (unmatched := enrolled.cohort.unmatched) and enrolled.cohort.without_slides:
        patients = enrolled.cohort.slides.set_index("slide")["patient"].drop(unmatched)
        say(_offer_slide_table([each.with_(patient=patients.get(each.slide)) for each in enrolled.entries], settings))
    if settings.task:
        enrolled.require_a_slide()
        check_plan(enrolled, settings)

    table = enrolled.table()
    summary = _cohort_facts(enrolled) | {"slides": json.loads(table.to_json(orient="records"))}
    if work:
        try:
            settings, encoder = settle_encoder(settings, *enrolled.sources.donors)
            summary |= _tell_costs(estimate_costs(work, readers, TileExtractor(encoder, settings)), readers)
        except InputError as error:  # the rest of the check holds without the encoder
            summary["warnings"].append(str(error))
            say(f"Warning: {error}")
    return CheckResult(table, summary)


def _offer_slide_table(entries: Sequence[Entry], settings: Settings) -> str:
    # In the run's encoding, which applies to this table too. The default's byte-order mark tells Excel which it is.
    try:
        path = write_slide_table(as_slide_table(entries), Path.cwd(), settings.table_encoding)
    except OSError as error:
        return f"A table of slides to fill in cannot be written here ({error.strerror}). Check from another folder."
    return f"To match slides by hand, fill in the 'patient' column of {path} and give that file as SLIDES."


def _work_to_do(
    enrolled: Enrolment, needs: Set[Need], readers: Readers, settings: Settings
) -> tuple[Enrolment, list[Workload]]:
    """The slides with what is stored or can be seen of them, and the work of those that lack a step."""
    steps = (readers.reads(needs) & STEP_NAMES.keys()) - {"bag"}
    if reads_tiles(needs, readers):
        steps.add("bag")
    entries, donors = enrolled.entries, enrolled.sources.donors
    pending = {entry.slide: set(steps) for entry in entries}
    if encoder := pinned_encoder(settings, *donors):
        tiles = TileExtractor(encoder, settings)
        for need, extractor in {"bag": tiles, **planned_extractors(needs, readers, tiles, settings)}.items():
            done = extractor.done(entries, donors) if need in steps else {}
            entries = [done.get(entry.slide, entry) for entry in entries]
            for slide in done:
                pending[slide].discard(need)
    work = []

    def count(entry: Entry) -> Entry:
        if not pending[entry.slide]:
            return entry
        work.append(own := count_work(entry, pending[entry.slide], readers, settings.tiles))
        return entry.with_(measures={**own.measures, **entry.measures})

    return enrolled.updated(each_usable("Finding tissue", entries, count, cpu_count())), work


def _cohort_facts(enrolled: Enrolment) -> dict[str, Any]:
    patients = enrolled.cohort.patients
    facts: dict[str, Any] = {"patients": len(patients), "warnings": list(enrolled.cohort.warnings)}
    if "event" in patients:
        facts |= {"events": int(patients["event"].sum()), "median_follow_up_months": follow_up_months(patients)}
    if "label" in patients:
        facts["classes"] = patients["label"].value_counts().sort_index().to_dict()
    return facts


def _tell_costs(costs: Mapping[str, Cost], readers: Readers) -> dict[str, Any]:
    total = Cost(sum(cost.seconds for cost in costs.values()), sum(cost.megabytes for cost in costs.values()))
    say(f"Extraction: about {duration(total.seconds)} on this machine and {total.megabytes:,.1f} MB of disk.")
    for step, cost in costs.items():
        say(f"  {step}: {duration(cost.seconds)}, {cost.megabytes:,.1f} MB")
    if readers.tumour and readers.tumour.is_automatic and costs.keys() & {"views", "nuclei"}:
        say("  Views and nuclei are counted on all tissue. They cost less where only a part is tumour.")
    if readers.nuclei and readers.nuclei.json_folder:
        say("  Measuring the imported nuclei is not counted.")
    return {
        "extraction_seconds": round(total.seconds, 1),
        "extraction_megabytes": round(total.megabytes, 1),
        "extraction_steps": {
            step: {key: round(value, 1) for key, value in asdict(cost).items()} for step, cost in costs.items()
        },
    }
