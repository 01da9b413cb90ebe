"""`hepascope export`: a study's results for QuPath, or its models with every weight, for a machine with no network."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from hepascope.errors import InputError
from hepascope.features.encoders import encoder_files
from hepascope.models.card import ModelCard, stored_cards
from hepascope.models.recipes import expanded
from hepascope.runtime.progress import say
from hepascope.settings import as_many, split_names
from hepascope.steps.qupath import export_qupath
from hepascope.steps.readers import Readers
from hepascope.steps.results import ExtractResult
from hepascope.steps.setup import Location, existing_study
from hepascope.steps.trained import encoder_folder, finished_names, trained_models
from hepascope.store.atomic import replacing
from hepascope.store.study import Study


def export(
    study: Location,
    *,
    out: Location,
    format: str = "bundle",
    models: str | Sequence[str] | None = None,
    slides: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> Path | ExtractResult:
    """Write a "bundle" of `models`, or "qupath" GeoJSON of `slides`, to `out`. Either list defaults to all.

    `predict` takes a bundle in place of the study, with the first model as the primary one. It holds no patient's id
    or features.
    """
    if format not in ("bundle", "qupath"):
        raise InputError(f"--format {format} is not known. Use bundle or qupath.")
    if models if format == "qupath" else slides:
        raise InputError("--models goes with --format bundle, and --slide with --format qupath.")
    if format == "qupath":
        return export_qupath(study, out, as_many(slides or ()), overwrite)
    return _export_bundle(study, out, expanded(split_names(models or ())))


def _export_bundle(study: Location, out: Location, models: Sequence[str]) -> Path:
    source, bundle = existing_study(study), Study.at(out)
    bundle.check_writable_as("bundle")
    cards = trained_models(source, models or finished_names(source))
    first = next(iter(cards.values()))
    own = list(map(_origin, stored_cards(source.root).values()))
    if any(_origin(card) not in own for card in stored_cards(bundle.root).values()):
        raise InputError(f"--out {bundle.root} holds other models than those of {source.root}. Give a new folder.")

    copies: dict[Path, Path] = {}
    if first.encoder:
        copies |= {
            file: bundle.encoder_folder / file.name for file in encoder_files(first.encoder, encoder_folder(source))
        }
    for folder, card in cards.items():
        files = [*Readers.files(folder), *card.files(folder)]
        copies |= {file: bundle.model(card.name) / file.relative_to(folder) for file in files}
    with bundle.locked():
        bundle.write_manifest("bundle", {"models": [card.name for card in cards.values()]})
        for file, copy in copies.items():
            with replacing(copy) as scratch:
                shutil.copyfile(file, scratch)

    say(f"Bundle of {', '.join(card.name for card in cards.values())}: {bundle.root}")
    if first.encoder and first.encoder.files:
        say(
            f"It holds the weights of {first.encoder.name}, whose licence ({first.encoder.licence}) governs sharing it."
        )
    return bundle.root


def _origin(card: ModelCard) -> tuple[object, ...]:
    """Models of one origin have the same weights."""
    return card.recipe, card.analysis, card.inputs
