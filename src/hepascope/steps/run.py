"""`hepascope run`: from slides and a clinical table to cross-validated models and a report."""

import time
from typing import Any

from hepascope.errors import InputError
from hepascope.models.recipes import check_names
from hepascope.steps.enrolment import announce, enrol
from hepascope.steps.results import RunResult
from hepascope.steps.setup import Location, settle
from hepascope.steps.unchanged import LastRun
from hepascope.store.study import Study


def run(
    slides: Location | None = None,
    *,
    out: Location,
    config: Location | None = None,
    overwrite: bool = False,
    **flags: Any,
) -> RunResult:
    """Cross-validate models of `task` ("survival" or "subtype") on the outcomes in `clinical`, and write a report.

    `flags` are keys of study.toml. A rerun does only what is missing, and replaces finished models with different
    ones only if `overwrite` is set.
    """
    started_ns, study = time.time_ns(), Study.at(out)
    study.check_writable_as("study")
    settings = settle(slides, study, config, flags)
    if not settings.task:
        raise InputError("Give --clinical TABLE and --task survival or subtype.")
    check_names(settings.models)
    enrolled = enrol(settings, study)
    enrolled.require_a_slide()
    announce(enrolled, settings)
    call = repr([slides, overwrite, sorted(flags.items())])
    last_run = LastRun(study, enrolled, settings, config, call, started_ns)
    if result := last_run.result():
        return result
    from hepascope.steps.analysis import analyse  # its imports take longer than all of an unchanged run

    return analyse(enrolled, settings, study, overwrite, last_run)
