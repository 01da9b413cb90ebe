"""`hepascope run`: from slides and a clinical table to cross-validated models and a report."""

from pathlib import Path
from typing import Any

import pandas as pd

from hepascope.cohort.table import write_table
from hepascope.errors import InputError
from hepascope.models.card import stored_cards
from hepascope.report.summary import StudySummary
from hepascope.runtime.device import choose_device
from hepascope.runtime.progress import say
from hepascope.steps.enrolment import announce, announce_losses, enrol
from hepascope.steps.explanations import held_out_subjects
from hepascope.steps.extraction import with_earlier_measures
from hepascope.steps.inputs import gather_inputs
from hepascope.steps.planning import check_plan, check_splits, choose_models, plan_splits, with_models
from hepascope.steps.publishing import publish
from hepascope.steps.rerun import analysis_fingerprints, outdated_inputs, refuse_replacing, with_finished_models
from hepascope.steps.results import RunResult
from hepascope.steps.setup import Location, settle, settle_encoder, write_settings
from hepascope.steps.sources import store_sources
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.training import build_experiment, check_sites, shared_card, train_models
from hepascope.store.study import Study
from hepascope.validation.confounding import batch_warnings
from hepascope.validation.findings import Findings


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
    study = Study.at(out)
    study.check_writable_as("study")
    settings = with_models(settle(slides, study, config, flags))
    if not settings.task:
        raise InputError("Give --clinical TABLE and --task survival or subtype.")
    device = choose_device(settings.device)
    enrolled = enrol(settings, study)
    enrolled.require_a_slide()
    announce(enrolled, settings)
    planned_splits = check_plan(enrolled, settings, study)
    encoder = extractor = None
    if enrolled.sources.kind == "slides":
        settings, encoder = settle_encoder(settings, study, *enrolled.sources.donors)
        extractor = TileExtractor(encoder, settings)

    with study.locked():
        finished = list(stored_cards(study.root).values())
        if not overwrite:
            settings = with_finished_models(study, settings)
        settings, chosen = choose_models(enrolled, settings, study)
        plan = analysis_fingerprints(enrolled, planned_splits, extractor, settings)
        if not overwrite:
            refuse_replacing(study, [card.plan for card in finished], plan)
        if not finished:
            write_settings(study, "study", settings, encoder)
        for name, lacking in chosen.left_out.items():
            say(f"Leaving out {name}, which needs {lacking}.")
        store_sources(study, enrolled.sources)
        inputs = gather_inputs(enrolled.sources, chosen.needs(settings), study, extractor, settings)
        final = enrolled.updated(with_earlier_measures(inputs.entries, study))
        if not finished:
            write_table(final.table(), study.root / "slides.csv")
        final.require_a_slide()
        announce_losses(enrolled.entries, inputs.entries)
        splits = plan_splits(final.cohort, settings)
        analysis = analysis_fingerprints(final, splits, extractor, settings)
        experiment = build_experiment(final, inputs, splits, settings, analysis)

        # Only now is the new analysis known to be possible, and nothing of an earlier one has been touched.
        if not overwrite:
            refuse_replacing(
                study, [card.analysis for card in finished], analysis, outdated_inputs(finished, experiment)
            )
        elif outdated_inputs(finished, experiment) or any(
            card.analysis != analysis or card.recipe not in chosen.recipes for card in finished
        ):
            study.clear_analysis()
        write_settings(study, "study", settings, encoder)
        write_table(final.table(), study.root / "slides.csv")
        other_splits = check_splits(final.cohort, splits, settings)
        if not (isinstance(settings.splits, Path) and settings.splits.resolve() == study.root / "splits.csv"):
            write_table(pd.concat([splits, other_splits]), study.root / "splits.csv")

        card = shared_card(final, experiment, settings, encoder=encoder, plan=plan, analysis=analysis)
        findings = Findings(
            experiment.task,
            final.cohort.patients,
            train_models(chosen.recipes, experiment, card, inputs.readers, study, device),
            covariates=final.cohort.covariates,
            other_protocol=check_sites(chosen.recipes, experiment, other_splits, study, device),
            feature_warnings=batch_warnings(experiment.patients),
        )
        subjects = held_out_subjects(chosen.recipes, experiment, findings, final, settings, study, device)
        summary = StudySummary(
            settings,
            final.cohort,
            final.table(),
            overlays=final.overlays(),
            card=card,
            findings=findings,
            left_out=chosen.left_out,
            components=inputs.readers.describe(chosen.needs(settings)),
        )
        return publish(study, summary, subjects)
