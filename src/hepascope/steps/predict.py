"""`hepascope predict`: score new patients with a study's models and, given their outcomes, validate those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from hepascope.cohort.table import read_table, write_table
from hepascope.errors import InputError
from hepascope.explain.subjects import Subjects
from hepascope.features.catalogue import Encoder
from hepascope.features.space import encoder_identity
from hepascope.models.card import ModelCard
from hepascope.models.cases import Case, patient_cases
from hepascope.models.familiarity import FAMILIAR_SHARE, Familiarity
from hepascope.models.recipes import check_names, expanded, in_words
from hepascope.models.saved import SavedModel, Scored
from hepascope.report.summary import StudySummary
from hepascope.report.wording import counted
from hepascope.runtime.device import choose_device
from hepascope.runtime.progress import say
from hepascope.settings import CohortSettings, Settings, TileSettings, resolve_settings
from hepascope.steps import recalibration
from hepascope.steps.enrolment import Enrolment, announce, announce_losses
from hepascope.steps.explanations import slide_opener
from hepascope.steps.inputs import Readers, available_inputs, gather_inputs
from hepascope.steps.publishing import write_findings
from hepascope.steps.results import PredictResult, RunResult
from hepascope.steps.second_cohort import enrol_new, refuse_seen, seen_in_training
from hepascope.steps.setup import Location, write_settings
from hepascope.steps.sources import Entry, Sources, store_sources, usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.trained import encoder_folder, finished_names, trained_models
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.validation.confounding import SITE_ONLY
from hepascope.validation.external import validate_externally

FLAGS = (
    *("models", "slide_mpp", "encoder_folder", "device", "cut_off"),
    *(key for key in CohortSettings.model_fields if key != "task"),
)


def predict(
    study: Location,
    slides: Location,
    *,
    out: Location,
    fold_model: Literal["mean", "best"] = "mean",
    recalibrate: Location | None = None,
    own_ids: bool = False,
    overwrite: bool = False,
    **flags: Any,
) -> PredictResult:
    """Write each patient's risk and survival, or class probabilities, to `out`.

    `study` is a study, a bundle or one model's folder; the encoder and tile settings are the model's own. With
    outcomes in `clinical` this is an external validation of every stored model, and the result has `metrics`.
    """
    if fold_model not in ("mean", "best") or (fold_model == "best" and recalibrate):
        raise InputError("--fold-model is mean or best, and only the mean can be recalibrated.")
    source, target = Study.at(study), Study.at(out)
    settings, cards = _settle(source, slides, target, flags)
    card, device = next(iter(cards.values())), choose_device(settings.device)
    needs = {need for each in cards.values() for need in each.recipe.needs(each.settings)}
    fed = next((each.covariates for each in cards.values() if "covariates" in each.inputs), {})
    models = {each.name: SavedModel.load(each, folder, device) for folder, each in cards.items()}
    models = {name: model.best_fold() for name, model in models.items()} if fold_model == "best" else models

    settings, enrolled = enrol_new(settings, card.model_copy(update={"covariates": fed}), target)
    enrolled.require_a_slide()
    announce(enrolled, settings)
    if enrolled.sources.kind == "features" and (lacking := needs - {"covariates"} - available_inputs(enrolled.sources)):
        raise InputError(f"To score with {', '.join(models)}, give {in_words(lacking)}.")
    if settings.task:
        refuse_seen(enrolled, card, own_ids)
    if recalibrate:
        recalibration.check_recalibration(Study.at(recalibrate), enrolled.cohort.patients, card.classes)
    extractor = _extractor(card, enrolled.sources, settings)
    scored_by = fingerprint(card.analysis, card.inputs, fold_model)

    with target.locked():
        if not overwrite:
            _refuse_replacing(target, scored_by, settings, enrolled)
        if not target.exists():
            write_settings(target, "predictions", settings, card.encoder)
        readers = Readers.load(list(cards))
        inputs = gather_inputs(enrolled.sources, needs, target, extractor, settings, readers, card.space)
        final = enrolled.updated(inputs.entries)
        final.require_a_slide()
        announce_losses(enrolled.entries, inputs.entries)

        patient_of = final.patient_of_slide()
        of_slides = {
            slide: replace(case, covariates={name: case.covariates[name] for name in fed})
            for slide, case in final.cases(inputs.slides).items()
        }
        cases = patient_cases(patient_of, of_slides)
        scored = {name: model.score(list(cases.values())) for name, model in models.items()}
        simulated = card.simulated or any(entry.simulated for entry in usable(final.entries))
        marks = _marks(final, card, Familiarity.load(next(iter(cards))), of_slides, own_ids)
        labels = {"simulated": simulated, "recalibrated": bool(card.recalibrated_on), "best_fold": fold_model == "best"}
        marks = marks.assign(**{name: True for name, holds in labels.items() if holds})
        by_patient = _patient_table(scored, list(cases)).join(marks.groupby(patient_of).max(), on="patient")
        by_slide = _slide_table(models, by_patient, patient_of, of_slides, marks)
        write_settings(target, "predictions", settings, card.encoder, trained_on=scored_by, **_outcomes_key(final))
        store_sources(target, enrolled.sources)
        for name, table in {"slides": final.table(), "slide_predictions": by_slide, "predictions": by_patient}.items():
            write_table(table, target.root / f"{name}.csv")
        say(f"Scored {counted(len(cases), 'patient')}: {target.root / 'predictions.csv'}")

        warnings, outcomes = _warnings(card, marks, fold_model), final.cohort.patients
        if not (settings.task and len(outcomes)):
            target.list_results(())
            for warning in warnings:
                say(f"Warning: {warning}")
            return PredictResult(final.table(), target.root, by_patient)

        rows = pd.Index(list(cases)).get_indexer(outcomes.index)
        known = {name: own.rows(rows) for name, own in scored.items()}
        findings = validate_externally(models[card.name].task, known, outcomes, final.cohort.covariates)
        summary = StudySummary(
            settings,
            final.cohort,
            final.table(),
            overlays=final.overlays(),
            card=card.model_copy(update={"simulated": simulated}),
            findings=replace(findings, feature_warnings=warnings),
            left_out={},
            components=readers.describe(needs),
        )
        subjects = Subjects(
            cases={patient: cases[patient] for patient in outcomes.index},
            outcomes=outcomes,
            scores={name: held_out.per_patient for name, held_out in findings.models.items()},
            panels=lambda name: iter([(models[name].folds, list(outcomes.index))]),
            fingerprints={name: _explained(scored_by, name, final.entries) for name in models},
            open_slide=slide_opener(final),
            settings=settings,
            folder=target.explanations,
        )
        metrics = write_findings(target, summary, subjects)
    if recalibrate:
        recalibration.recalibrate(source, Study.at(recalibrate), models, known, final)
    return RunResult(final.table(), target.root, by_patient, metrics)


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


def _extractor(card: ModelCard, sources: Sources, settings: Settings) -> TileExtractor | None:
    if sources.kind == "features":
        return None
    if card.encoder is None:
        raise InputError(
            f"This model was trained on feature files ({card.space.origin}, {card.space.width} values per tile), so it "
            "cannot encode slides. Give feature files that were made in the same way."
        )
    if sources.donors and "pinned_encoder" in (keys := sources.donors[0].manifest()):
        theirs, tiles = Encoder(**keys["pinned_encoder"]), TileSettings(**keys["tiles"])
        if (encoder_identity(theirs), tiles) != (encoder_identity(card.encoder), card.tiles):
            raise InputError(
                f"The features in {settings.slides} (encoder {theirs.name}, {tiles}) do not match the model's "
                f"(encoder {card.encoder.name}, {card.tiles}). Give the slides themselves."
            )
    return TileExtractor(card.encoder, settings)


def _marks(
    enrolled: Enrolment, card: ModelCard, familiarity: Familiarity, slides: Mapping[str, Case], own_ids: bool
) -> pd.DataFrame:
    """By slide, what to know before believing its score."""
    distance = pd.Series(familiarity.distances(list(slides.values())), index=list(slides))
    seen = seen_in_training(enrolled, card, own_ids).any(axis=1)
    return pd.DataFrame({"in_training": seen, "distance": distance, "far_from_training": distance > 1})


def _patient_table(scored: Mapping[str, Scored], patients: Sequence[str]) -> pd.DataFrame:
    tables = [pd.DataFrame({"patient": patients, "model": name}).join(own.table()) for name, own in scored.items()]
    return pd.concat(tables, ignore_index=True)


def _slide_table(
    models: Mapping[str, SavedModel],
    by_patient: pd.DataFrame,
    patient_of: pd.Series,
    slides: Mapping[str, Case],
    marks: pd.DataFrame,
) -> pd.DataFrame:
    """A patient's only slide has been scored already."""
    ids = patient_of.rename_axis("slide").reset_index()
    is_one_of_several = ids["patient"].duplicated(keep=False)
    tables = [ids[~is_one_of_several].merge(by_patient.drop(columns=marks.columns))]
    if len(several := ids[is_one_of_several].reset_index(drop=True)):
        cases = [slides[slide] for slide in several["slide"]]
        tables += [several.assign(model=name).join(model.score(cases).table()) for name, model in models.items()]
    order = pd.MultiIndex.from_product([list(models), ids["slide"]], names=["model", "slide"])
    table = pd.concat(filter(len, tables)).set_index(["model", "slide"]).loc[order].reset_index()
    return table[tables[0].columns].join(marks, on="slide")


def _warnings(card: ModelCard, marks: pd.DataFrame, fold_model: str) -> list[str]:
    found = []
    if seen := int(marks["in_training"].sum()):
        found.append(f"{counted(seen, 'slide')} or their patients trained this model (`in_training`), which flatters.")
    if far := int(marks["far_from_training"].sum()):
        found.append(
            f"{far} of {counted(len(marks), 'slide')} lie far from the training slides (`far_from_training`), as "
            f"{1 - FAMILIAR_SHARE:.0%} of a familiar cohort would. Check their stain, scanner and organ."
        )
    if card.recalibrated_on:
        found.append(f"This model was recalibrated to one hospital, on {card.recalibrated_on} of its patients.")
    if fold_model == "best":
        found.append(
            "These scores are those of the one fold model with the best validation score, not the mean of all."
        )
    if card.simulated:
        found.append("This model was trained on simulated slides, and says nothing about real patients.")
    return found


def _explained(scored_by: str, name: str, entries: Sequence[Entry]) -> str:
    return fingerprint(scored_by, name, [(entry.slide, entry.identity, entry.mpp) for entry in usable(entries)])
