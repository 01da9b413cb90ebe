"""Stored models, loaded with all that they need to score new slides."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hepascope.errors import InputError
from hepascope.features.catalogue import Encoder
from hepascope.features.space import encoder_identity
from hepascope.models.card import ModelCard
from hepascope.models.catalogue import Need
from hepascope.models.familiarity import Familiarity
from hepascope.models.recipes import in_words
from hepascope.models.saved import SavedModel
from hepascope.runtime.device import choose_device
from hepascope.settings import Settings, TileSettings
from hepascope.steps.inputs import available_inputs
from hepascope.steps.sources import Sources
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.store.fingerprint import fingerprint

FoldChoice = Literal["mean", "best"]


@dataclass(frozen=True)
class FrozenModels:
    models: Mapping[str, SavedModel]  # the primary one first
    familiarity: Familiarity
    fold_model: FoldChoice

    @classmethod
    def load(cls, cards: Mapping[Path, ModelCard], fold_model: FoldChoice, device: str) -> FrozenModels:
        models = [SavedModel.load(card, folder, choose_device(device)) for folder, card in cards.items()]
        chosen = {model.card.name: model.best_fold() if fold_model == "best" else model for model in models}
        return cls(chosen, Familiarity.load(next(iter(cards))), fold_model)

    @property
    def card(self) -> ModelCard:
        """The primary model's, with the covariates that any of the models reads."""
        cards = [model.card for model in self.models.values()]
        fed = next((card.covariates for card in cards if "covariates" in card.inputs), {})
        return cards[0].model_copy(update={"covariates": fed})

    @property
    def needs(self) -> set[Need]:
        return {
            need for model in self.models.values() for need in model.card.recipe.needs_to_predict(model.card.settings)
        }

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.card.analysis, self.card.inputs, self.fold_model)

    def extractor(self, sources: Sources, settings: Settings) -> TileExtractor | None:
        """What encodes these sources as in training, or None for feature files."""
        card = self.card
        if sources.kind == "features":
            if lacking := self.needs - {"covariates"} - available_inputs(sources):
                raise InputError(f"To score with {', '.join(self.models)}, give {in_words(lacking)}.")
            return None
        if card.encoder is None:
            raise InputError(
                f"This model was trained on feature files ({card.space.origin}, {card.space.width} values per tile), "
                "so it cannot encode slides. Give feature files that were made in the same way."
            )
        if sources.donors and "pinned_encoder" in (keys := sources.donors[0].manifest()):
            theirs, tiles = Encoder(**keys["pinned_encoder"]), TileSettings(**keys["tiles"])
            if (encoder_identity(theirs), tiles) != (encoder_identity(card.encoder), card.tiles):
                raise InputError(
                    f"The features in {settings.slides} (encoder {theirs.name}, {tiles}) do not match the model's "
                    f"(encoder {card.encoder.name}, {card.tiles}). Give the slides themselves."
                )
        return TileExtractor(card.encoder, settings)
