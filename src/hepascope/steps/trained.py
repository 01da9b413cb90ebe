"""Finding the models in a study, a bundle or one model's folder."""

from collections.abc import Sequence
from pathlib import Path

from hepascope.errors import InputError
from hepascope.models.card import ModelCard, stored_cards
from hepascope.models.recipes import expanded
from hepascope.settings import Settings
from hepascope.store.study import Study


def finished_names(study: Study) -> list[str]:
    """The primary model first."""
    stored = [card.name for card in stored_cards(study.root).values()]
    return [name for name in dict.fromkeys([*expanded(study.manifest().get("models", ())), *stored]) if name in stored]


def trained_models(study: Study, names: Sequence[str]) -> dict[Path, ModelCard]:
    """The named models, by folder."""
    stored = {card.name: (folder, card) for folder, card in stored_cards(study.root).items()}
    if not stored:
        raise InputError(f"{study.root} holds no trained model. Give a study that `run` has finished, or a bundle.")
    if missing := [name for name in names if name not in stored]:
        raise InputError(f"{study.root} has no finished model {missing[0]}; it has {', '.join(stored)}.")
    return dict(stored[name] for name in names)


def encoder_folder(study: Study, settings: Settings | None = None) -> Path | None:
    """Where the encoder's weights lie, unless they are to come from the hub or its cache."""
    if settings and settings.encoder_folder:
        return settings.encoder_folder
    folders = study.encoder_folder, Path(study.manifest().get("encoder_folder", study.encoder_folder))
    return next((folder for folder in folders if folder.is_dir()), None)
