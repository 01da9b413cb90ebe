"""`hepascope extract`: everything that can be had from slides without labels."""

from dataclasses import replace
from typing import Any

import pandas as pd

from hepascope.cohort.table import read_table, write_table
from hepascope.errors import InputError
from hepascope.features.catalogue import Encoder
from hepascope.features.space import encoder_identity
from hepascope.models.card import stored_cards
from hepascope.runtime.progress import say
from hepascope.settings import Settings
from hepascope.steps.enrolment import MEASURES, announce, announce_losses, enrol
from hepascope.steps.extraction import with_earlier_measures
from hepascope.steps.inputs import extract_inputs, step_needs, taught_readers
from hepascope.steps.results import ExtractResult
from hepascope.steps.setup import Location, pinned_encoder, settle, settle_encoder, write_settings
from hepascope.steps.sources import store_sources, usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.store.study import Study


def extract(
    slides: Location | None = None, *, out: Location, config: Location | None = None, **flags: Any
) -> ExtractResult:
    """Store each slide's tile features, or whatever `steps` names, in the study folder `out`.

    `flags` are keys of study.toml, such as `encoder` and `slide_mpp`. Slides already done are not done again.
    """
    study = Study.at(out)
    study.check_writable_as("study")
    settings = settle(slides, study, config, flags)
    unlabelled = settings.model_copy(update={"clinical": (), "task": None, "where": ()})
    enrolled = enrol(unlabelled, study)
    if enrolled.sources.kind == "features":
        raise InputError(f"{settings.slides} holds feature files, which need no extraction. Give them to `run`.")
    announce(enrolled, unlabelled)

    entries, donors = enrolled.entries, enrolled.sources.donors
    encoder = pinned_encoder(settings, study, *donors)
    tiles = nuclei = None
    if usable(entries) and set(settings.steps) != {"nuclei"}:
        settings, encoder = settle_encoder(settings, study, *donors)
        _refuse_other_features(study, encoder, settings)
        tiles = TileExtractor(encoder, settings)
    if usable(entries) and "nuclei" in settings.steps:
        from hepascope.steps.nuclei_extractor import NucleiExtractor  # slow to import

        nuclei = NucleiExtractor(settings)

    with study.locked():
        # A trained study's settings describe its results, which further extraction does not change.
        if not (trained := bool(stored_cards(study.root))):
            write_settings(study, "study", settings, encoder)
        # What --exclude left out does not join the study, and so does not come back when the study is reused.
        wanted = [entry for entry in entries if entry.status != "skipped" or donors]
        store_sources(study, replace(enrolled.sources, entries=wanted))
        if tiles:
            needs = step_needs(settings.steps)
            readers = taught_readers(needs, [study, *donors], settings.model_copy(update={"bag": "tiles"}))
            entries = extract_inputs(enrolled.sources, needs, readers, study, tiles, settings)[0]
        if nuclei:
            entries = nuclei.extract_missing(entries, study, donors)
        extracted = enrolled.updated(with_earlier_measures(entries, study))
        _add_rows(study, extracted.table(), trained)
    extracted.require_a_slide()
    announce_losses(enrolled.entries, entries)
    say(f"Extracted {len(usable(entries))} of {len(entries)} slides to {study.root}.")
    return ExtractResult(extracted.table(), study.root)


def _refuse_other_features(study: Study, encoder: Encoder, settings: Settings) -> None:
    wanted = encoder_identity(encoder), settings.tiles
    if any((card.space.identity, card.tiles) != wanted for card in stored_cards(study.root).values()):
        raise InputError(f"The models in {study.root} were trained on other features. Extract to a new folder.")


def _add_rows(study: Study, table: pd.DataFrame, trained: bool) -> None:
    """slides.csv goes on listing earlier slides. In a trained study they keep the patient and status that it used."""
    path = study.root / "slides.csv"
    rows = table.astype(object).set_index("slide")
    if path.is_file():
        earlier = read_table(path).astype(object).set_index("slide")
        shared = rows.index.intersection(earlier.index)
        renewed = list(MEASURES if trained else rows.columns)
        earlier = earlier.reindex(columns=rows.columns.union(earlier.columns, sort=False)).astype(object)
        earlier.loc[shared, renewed] = rows.loc[shared, renewed]
        rows = pd.concat([earlier, rows.drop(index=shared)])
    write_table(rows.reset_index(), path)
