"""`hepascope predict`: score new patients with a study's models."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from hepascope.cohort.table import read_table, write_table
from hepascope.errors import InputError
from hepascope.features.catalogue import Encoder
from hepascope.features.space import encoder_identity
from hepascope.models.card import ModelCard
from hepascope.models.cases import Case, patient_cases
from hepascope.models.recipes import check_names, in_words
from hepascope.models.saved import SavedModel
from hepascope.report.wording import counted
from hepascope.runtime.device import choose_device
from hepascope.runtime.progress import say
from hepascope.settings import Settings, TileSettings, resolve_settings
from hepascope.steps.enrolment import announce, announce_losses, enrol
from hepascope.steps.inputs import Readers, available_inputs, gather_inputs
from hepascope.steps.results import PredictResult
from hepascope.steps.setup import Location, write_settings
from hepascope.steps.sources import Entry, Sources, store_sources, usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.trained import encoder_folder, finished_names, trained_models
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study

FLAGS = ("models", "slide_mpp", "patient_pattern", "exclude", "table_encoding", "encoder_folder", "device")


def predict(
    study: Location, slides: Location, *, out: Location, overwrite: bool = False, **flags: Any
) -> PredictResult:
    """Write each patient's risk and survival, or class probabilities, to `out`.

    `study` is a study, a bundle or one model's folder; the encoder and tile settings are the model's own.
    """
    if refused := sorted(key for key, value in flags.items() if key not in FLAGS and value is not None):
        raise InputError(f"predict takes {refused[0]} from the model, or not at all. It accepts: {', '.join(FLAGS)}.")
    source, target = Study.at(study), Study.at(out)
    target.check_writable_as("predictions")
    grouping = {"patient_pattern": Study.at(slides).manifest().get("patient_pattern")}
    settings = resolve_settings(grouping, flags, {"slides": slides})
    target.refuse_own_files(settings.slides, settings.exclude)
    if Study.at(slides) == target and not target.exists():
        raise InputError(f"--out {target.root} is the folder of the slides. Give a new folder.")
    cards = trained_models(source, settings.models or finished_names(source)[:1])
    names, card = tuple(each.name for each in cards.values()), next(iter(cards.values()))
    check_names(names)
    settings = settings.model_copy(
        update={
            "models": names,
            "tiles": card.tiles,
            "bag": card.bag,
            **dict(card.settings),
            "encoder_folder": encoder_folder(source, settings),
        }
        | ({"encoder": card.encoder.name} if card.encoder else {})
    )
    device = choose_device(settings.device)
    models = [SavedModel.load(each, folder, device) for folder, each in cards.items()]

    enrolled = enrol(settings, target)
    enrolled.require_a_slide()
    announce(enrolled, settings)
    needs = {need for each in cards.values() for need in each.recipe.needs(each.settings)}
    if enrolled.sources.kind == "features" and (lacking := needs - available_inputs(enrolled.sources)):
        raise InputError(f"To score with {', '.join(names)}, give {in_words(lacking)}.")
    extractor = _extractor(card, enrolled.sources, settings)
    with target.locked():
        if not overwrite:
            _refuse_replacing(target, card, names, enrolled.entries)
        if not target.exists():
            write_settings(target, "predictions", settings, card.encoder)
        inputs = gather_inputs(
            enrolled.sources, needs, target, extractor, settings, Readers.load(list(cards)), card.space
        )
        entries = inputs.entries
        final = enrolled.updated(entries)
        final.require_a_slide()
        announce_losses(enrolled.entries, entries)

        patient_of = final.patient_of_slide()
        trained_on = set(card.training_slides)
        seen = pd.Series({entry.slide: entry.identity in trained_on for entry in usable(entries)})
        by_slide = _score(models, "slide", {slide: inputs.slides[slide] for slide in patient_of.index}, seen)
        by_slide.insert(1, "patient", by_slide["slide"].map(patient_of))
        by_patient = _score(models, "patient", patient_cases(patient_of, inputs.slides), seen.groupby(patient_of).any())
        if card.simulated or any(entry.simulated for entry in usable(entries)):
            by_slide["simulated"] = by_patient["simulated"] = True
        write_settings(target, "predictions", settings, card.encoder, trained_on=fingerprint(card.analysis))
        store_sources(target, enrolled.sources)
        for name, table in {"slides": final.table(), "slide_predictions": by_slide, "predictions": by_patient}.items():
            write_table(table, target.root / f"{name}.csv")

    if seen.any():
        say(f"Warning: {counted(seen.sum(), 'slide')} trained this model (`in_training`), so their scores flatter.")
    if card.simulated:
        say("Warning: this model was trained on simulated slides, and says nothing about real patients.")
    say(f"Scored {counted(patient_of.nunique(), 'patient')}: {target.root / 'predictions.csv'}")
    return PredictResult(final.table(), target.root, by_patient)


def _refuse_replacing(target: Study, card: ModelCard, names: Sequence[str], entries: Sequence[Entry]) -> None:
    """Scoring the same slides and more with the same models loses nothing."""
    if not (path := target.root / "slide_predictions.csv").is_file():
        return
    earlier = read_table(path)
    same_models = target.manifest().get("trained_on") == fingerprint(card.analysis) and set(earlier["model"]) <= set(
        names
    )
    if not (same_models and set(earlier["slide"]) <= {entry.slide for entry in usable(entries)}):
        raise InputError(
            f"{target.root} holds predictions for other slides or from other models. Give a new --out, or replace "
            "them with --overwrite."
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


def _score(models: list[SavedModel], unit: str, cases: Mapping[str, Case], seen: pd.Series) -> pd.DataFrame:
    ids = pd.DataFrame({unit: list(cases)})
    tables = [ids.assign(model=model.card.name).join(model.predict(list(cases.values()))) for model in models]
    table = pd.concat(tables, ignore_index=True)
    return table.assign(in_training=table[unit].map(seen))
