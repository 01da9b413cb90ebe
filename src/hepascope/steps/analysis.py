"""The work of `run`: extract what is missing, cross-validate the models, and publish what was found."""

from pathlib import Path

import pandas as pd

from hepascope.cohort.table import write_table
from hepascope.models.card import stored_cards
from hepascope.report.summary import StudySummary
from hepascope.runtime.device import choose_device
from hepascope.runtime.progress import say
from hepascope.settings import Settings
from hepascope.steps.components import component_sentences
from hepascope.steps.enrolment import Enrolment, announce_losses
from hepascope.steps.explanations import held_out_subjects
from hepascope.steps.extraction import with_earlier_measures
from hepascope.steps.inputs import gather_inputs
from hepascope.steps.planning import check_plan, check_splits, choose_models, plan_splits, with_models
from hepascope.steps.publishing import conclusion, publish
from hepascope.steps.rerun import (
    analysis_fingerprints,
    outdated_inputs,
    refuse_replacing,
    still_current,
    with_finished_models,
)
from hepascope.steps.results import RunResult
from hepascope.steps.setup import settle_encoder, write_settings
from hepascope.steps.sources import store_sources
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.training import build_experiment, input_warnings, shared_card, train_models
from hepascope.steps.unchanged import LastRun
from hepascope.store.study import Study
from hepascope.validation.findings import Findings


def analyse(enrolled: Enrolment, settings: Settings, study: Study, overwrite: bool, last_run: LastRun) -> RunResult:
    settings, device = with_models(settings), choose_device(settings.device)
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
        elif len(current := still_current(finished, chosen.recipes, experiment, analysis)) < len(finished):
            study.clear_analysis(keep=current)
        write_settings(study, "study", settings, encoder)
        write_table(final.table(), study.root / "slides.csv")
        other_splits = check_splits(final.cohort, splits, settings)
        if not (isinstance(settings.splits, Path) and settings.splits.resolve() == study.root / "splits.csv"):
            write_table(pd.concat([splits, other_splits]), study.root / "splits.csv")

        card = shared_card(final, experiment, settings, encoder=encoder, plan=plan, analysis=analysis)
        models, other_protocol = train_models(
            chosen.recipes, experiment, other_splits, card, inputs.readers, study, settings
        )
        findings = Findings(
            experiment.task,
            final.cohort.patients,
            models,
            covariates=final.cohort.covariates,
            other_protocol=other_protocol,
            input_warnings=input_warnings(experiment, chosen.recipes),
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
            components=component_sentences(inputs.readers, chosen.needs(settings)),
        )
        result = publish(study, summary, subjects)
        last_run.remember(result, conclusion(study, summary), inputs.readers.folders)
        return result
