"""`hepascope predict`: score new patients with a study's models and, given their outcomes, validate those."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from hepascope.cohort.table import read_table, write_table
from hepascope.errors import InputError
from hepascope.explain.subjects import Subjects
from hepascope.models.card import ModelCard
from hepascope.models.cases import Labelled
from hepascope.models.recipes import check_names, expanded
from hepascope.report.summary import StudySummary
from hepascope.report.wording import counted
from hepascope.runtime.progress import say
from hepascope.settings import CohortSettings, Settings, resolve_settings
from hepascope.steps import recalibration
from hepascope.steps.components import component_sentences
from hepascope.steps.enrolment import Enrolment, announce, announce_losses
from hepascope.steps.explanations import slide_opener
from hepascope.steps.frozen import FoldChoice, FrozenModels
from hepascope.steps.heat_maps import mapping_model
from hepascope.steps.inputs import gather_inputs
from hepascope.steps.patient_pages import remove_patient_pages, write_patient_pages
from hepascope.steps.publishing import write_findings
from hepascope.steps.readers import Readers
from hepascope.steps.results import PredictResult, RunResult
from hepascope.steps.score_sheet import ScoreSheet, score_cohort
from hepascope.steps.second_cohort import enrol_new, refuse_seen
from hepascope.steps.setup import Location, existing_study, write_settings
from hepascope.steps.sources import store_sources, usable
from hepascope.steps.trained import encoder_folder, finished_names, trained_models
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.validation.confounding import SITE_ONLY, batch_warnings
from hepascope.validation.external import validate_externally

FLAGS = (
    *("models", "slide_mpp", "encoder_folder", "device", "scheduler", "cut_off", "nuclei_json", "nuclei_json_mpp"),
    *(key for key in CohortSettings.model_fields if key != "task"),
)


def predict(
    study: Location,
    slides: Location,
    *,
    out: Location,
    fold_model: FoldChoice = "mean",
    tumour_annotations: Location | None = None,
    pathfinder_maps: Location | None = None,
    recalibrate: Location | None = None,
    own_ids: bool = False,
    overwrite: bool = False,
    **flags: Any,
) -> PredictResult:
    """Write each patient's risk and survival, or class probabilities, to `out`, with a printable page.

    `study` is a study, a bundle or one model's folder; the encoder and tile settings are the model's own. With
    outcomes in `clinical` this is an external validation of every stored model, and the result has `metrics`.
    """
    if fold_model not in ("mean", "best") or (fold_model == "best" and recalibrate):
        raise InputError("--fold-model is mean or best, and only the mean can be recalibrated.")
    source, target = existing_study(study), Study.at(out)
    settings, cards = _settle(source, slides, target, flags)
    frozen = FrozenModels.load(cards, fold_model, settings.device)
    readers = Readers.load(list(cards), tumour_annotations=tumour_annotations, pathfinder_maps=pathfinder_maps)
    card = frozen.card

    settings, enrolled = enrol_new(settings, card, target)
    enrolled.require_a_slide()
    announce(enrolled, settings)
    extractor = frozen.extractor(enrolled.sources, settings)
    if settings.task:
        refuse_seen(enrolled, card, own_ids)
    if recalibrate:
        recalibration.check_recalibration(Study.at(recalibrate), enrolled.cohort.patients, card.classes)

    with target.locked():
        if not overwrite:
            _refuse_replacing(target, frozen.fingerprint, settings, enrolled)
        if not target.exists():
            write_settings(target, "predictions", settings, card.encoder)
        inputs = gather_inputs(enrolled.sources, frozen.needs, target, extractor, settings, readers, card.space)
        final = enrolled.updated(inputs.entries)
        final.require_a_slide()
        announce_losses(enrolled.entries, inputs.entries)

        sheet = score_cohort(frozen, final, inputs.slides, own_ids)
        remove_patient_pages(target)
        if overwrite:
            shutil.rmtree(target.explanations, ignore_errors=True)
        facts = {"trained_on": frozen.fingerprint, **_outcomes_key(final)}
        write_settings(target, "predictions", settings, card.encoder, **facts)
        store_sources(target, enrolled.sources)
        tables = {"slides": final.table(), "slide_predictions": sheet.by_slide, "predictions": sheet.by_patient}
        for name, table in tables.items():
            write_table(table, target.root / f"{name}.csv")
        say(f"Scored {counted(len(sheet.cases), 'patient')}: {target.root / 'predictions.csv'}")
        everyone = pd.DataFrame(index=list(sheet.cases))
        subjects = _subjects(
            _with_mapping_model(frozen, source, settings), sheet, everyone, final, inputs.readers, settings, target
        )
        write_patient_pages(target, card, sheet, final, subjects, own_ids)

        if not settings.task or len(final.cohort.patients) < 2:
            target.list_results(())
            if settings.task:
                say("Warning: Fewer than two of these patients have an outcome, so nothing is validated.")
            for warning in sheet.warnings:
                say(f"Warning: {warning}")
            return PredictResult(final.table(), target.root, sheet.by_patient)

        known = sheet.scores_of(final.cohort.patients.index)
        task = frozen.models[card.name].task
        findings = validate_externally(task, known, final.cohort.patients, final.cohort.covariates)
        batches = batch_warnings(Labelled([sheet.cases[each] for each in findings.outcomes.index], findings.outcomes))
        summary = StudySummary(
            settings,
            final.cohort,
            final.table(),
            overlays=final.overlays(),
            card=card.model_copy(update={"simulated": sheet.simulated}),
            findings=replace(findings, input_warnings=[*sheet.warnings, *batches]),
            left_out={},
            components=component_sentences(inputs.readers, frozen.needs),
        )
        subjects = _subjects(frozen, sheet, final.cohort.patients, final, inputs.readers, settings, target)
        metrics = write_findings(target, summary, subjects)
    if recalibrate:
        recalibration.recalibrate(source, Study.at(recalibrate), frozen.models, known, final)
    return RunResult(final.table(), target.root, sheet.by_patient, metrics)


def _settle(
    source: Study, slides: Location, target: Study, flags: Mapping[str, Any]
) -> tuple[Settings, dict[Path, ModelCard]]:
    if refused := sorted(key for key, value in flags.items() if key not in FLAGS and value is not None):
        raise InputError(f"predict takes {refused[0]} from the model, or not at all. It accepts: {', '.join(FLAGS)}.")
    target.check_writable_as("predictions")
    grouping = {"patient_pattern": Study.at(slides).manifest().get("patient_pattern")}
    settings = resolve_settings(grouping, flags, {"slides": slides})
    target.refuse_own_files(settings.slides, settings.exclude, *settings.clinical)
    if Study.at(slides) == target and not target.exists():
        raise InputError(f"--out {target.root} is the folder of the slides. Give a new folder.")
    if SITE_ONLY in settings.models:
        raise InputError(f"{SITE_ONLY} is a check on the study's own hospitals, and cannot score new patients.")
    stored = [name for name in finished_names(source) if name != SITE_ONLY]
    if not stored and finished_names(Study.at(slides)):
        raise InputError(f"The models are in {settings.slides}, not in {source.root}. Give STUDY first, then SLIDES.")
    names = expanded(settings.models) or (stored if settings.clinical else stored[:1])
    cards = trained_models(source, names)
    check_names(names)
    if not cards:
        raise InputError(f"{source.root} holds only {SITE_ONLY}, which cannot score new patients.")
    card = next(iter(cards.values()))
    own = {"models": tuple(names), "tiles": card.tiles, "bag": card.bag, **dict(card.settings)}
    own |= {"encoder": card.encoder.name} if card.encoder else {}
    return settings.model_copy(update=own | {"encoder_folder": encoder_folder(source, settings)}), cards


def _outcomes_key(enrolled: Enrolment) -> dict[str, str]:
    patients = enrolled.cohort.patients.drop(columns="site")
    return {"validated_on": fingerprint(patients.to_csv(lineterminator="\n"))} if patients.shape[1] else {}


def _refuse_replacing(target: Study, scored_by: str, settings: Settings, enrolled: Enrolment) -> None:
    """Scoring the same slides and more with the same models loses nothing."""
    if not (path := target.root / "slide_predictions.csv").is_file():
        return
    earlier, manifest = read_table(path), target.manifest()
    if not (
        manifest.get("trained_on") == scored_by
        and manifest.get("validated_on") in (None, _outcomes_key(enrolled).get("validated_on"))
        and set(earlier["model"]) <= set(settings.models)
        and set(earlier["slide"]) <= {entry.slide for entry in usable(enrolled.entries)}
    ):
        raise InputError(
            f"{target.root} holds predictions for other slides or outcomes, or from other models. Give a new --out, "
            "or replace them with --overwrite."
        )


def _with_mapping_model(frozen: FrozenModels, source: Study, settings: Settings) -> FrozenModels:
    """With the part of the primary model that can be mapped, if that is stored as a model of its own."""
    name = mapping_model(frozen.card)
    if name is None or name in frozen.models or name not in finished_names(source):
        return frozen
    part = FrozenModels.load(trained_models(source, [name]), frozen.fold_model, settings.device)
    return replace(frozen, models={**frozen.models, **part.models})


def _subjects(
    frozen: FrozenModels,
    sheet: ScoreSheet,
    outcomes: pd.DataFrame,
    enrolled: Enrolment,
    readers: Readers,
    settings: Settings,
    target: Study,
) -> Subjects:
    slides = [(entry.slide, entry.identity, entry.file_identity, entry.mpp) for entry in usable(enrolled.entries)]
    seen = fingerprint(slides, enrolled.patient_of_slide().tolist(), readers.fingerprints)
    return Subjects(
        cases={patient: sheet.cases[patient] for patient in outcomes.index},
        outcomes=outcomes,
        scores={name: own.table().set_axis(outcomes.index) for name, own in sheet.scores_of(outcomes.index).items()},
        panels=lambda name: iter([(frozen.models[name].folds, list(outcomes.index))]),
        fingerprints={name: fingerprint(frozen.fingerprint, name, seen) for name in frozen.models},
        open_slide=slide_opener(enrolled),
        settings=settings,
        folder=target.explanations,
    )
