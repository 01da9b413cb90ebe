"""From what the user typed after --encoder to one pinned encoder and its files."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hepascope.errors import InputError
from hepascope.features.catalogue import AUTO_ORDER, ENCODERS, Encoder
from hepascope.runtime.weights import file_digest, hub_file
from hepascope.settings import typed_path

LOCAL_COPY_FLAG = "--encoder-folder DIR"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def pin_encoder(name: str, folder: Path | None = None) -> Encoder:
    """`name` is auto, a row of the table, a hub id or a folder. `folder` is a local copy of the named model."""
    if name == "auto" and folder is None:
        for candidate in AUTO_ORDER[:-1]:
            with suppress(InputError):
                return pin_encoder(candidate)
        name = AUTO_ORDER[-1]
    folder = folder or named_folder(name)
    encoder = _known(name) or _from_config(name, folder)
    if not encoder.files:
        return encoder
    if folder:
        encoder = encoder.model_copy(update={"files": (_local_weights(folder), *encoder.files[1:])})
    return encoder.model_copy(update={"weights_digest": file_digest(_find(encoder.hub_id, encoder.files[0], folder))})


def named_folder(name: str) -> Path | None:
    """The folder that `--encoder` names, if it names one."""
    folder = typed_path(name)
    return folder.resolve() if name != "auto" and not _known(name) and folder.is_dir() else None


def encoder_files(encoder: Encoder, folder: Path | None) -> list[Path]:
    """The files of a pinned encoder, weights first, refused unless they are the very weights that were pinned."""
    files = [_find(encoder.hub_id, filename, folder) for filename in encoder.files]
    if files and file_digest(files[0]) != encoder.weights_digest:
        raise InputError(
            f"{files[0]} is not the checkpoint of {encoder.name} that was used before (SHA-256 "
            f"{encoder.weights_digest[:12]}…), so its features would not match. Give that one with {LOCAL_COPY_FLAG}."
        )
    return files


def _known(name: str) -> Encoder | None:
    return next((row for row in ENCODERS.values() if name and name.lower() in (row.name, row.hub_id.lower())), None)


def _find(hub_id: str, filename: str, folder: Path | None) -> Path:
    if folder is None and hub_id:
        return hub_file(hub_id, filename, LOCAL_COPY_FLAG)
    if folder is None:
        raise InputError(f"This encoder came from a local folder. Give that folder with {LOCAL_COPY_FLAG}.")
    if not (folder / filename).is_file():
        raise InputError(f"{folder} has no {filename}. Copy the encoder's whole download into it.")
    return folder / filename


def _local_weights(folder: Path) -> str:
    return next((name for name in WEIGHT_FILES if (folder / name).is_file()), WEIGHT_FILES[0])


def _from_config(name: str, folder: Path | None) -> Encoder:
    """Describe any other timm or transformers model from the files that were published with it."""
    if folder is None and (name.count("/") != 1 or name.startswith(("/", ".", "~"))):
        raise InputError(
            f"--encoder {name} is not a folder, a hub id (owner/model) or one of: auto, {', '.join(ENCODERS)}."
        )
    hub_id = "" if name == "auto" or named_folder(name) else name

    def read(filename: str) -> dict[str, Any]:
        path = _find(hub_id, filename, folder)
        try:
            return TypeAdapter(dict[str, Any]).validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is not JSON that describes a model. Download it again.") from None

    config = read("config.json")
    facts: dict[str, Any] = {"name": hub_id or (folder.name if folder else name), "hub_id": hub_id}
    facts |= {"licence": "see its model card", "pretrained_on_tcga": "unknown", "pooling": "native"}
    if "architecture" in config:
        published = config["pretrained_cfg"] if isinstance(config.get("pretrained_cfg"), dict) else config
        facts |= {"library": "timm", "architecture": config["architecture"], "options": config.get("model_args", {})}
        facts |= {"mean": published.get("mean"), "std": published.get("std")}
    else:
        published = read("preprocessor_config.json")
        facts |= {"library": "transformers", "files": (WEIGHT_FILES[0], "config.json")}
        facts |= {"mean": published.get("image_mean"), "std": published.get("image_std")}
    try:
        return Encoder(**facts)
    except ValidationError as error:
        is_colour = error.errors()[0]["loc"][0] in ("mean", "std")
        lacking = "how its input is normalised in red, green and blue" if is_colour else "its architecture"
        raise InputError(
            f"The encoder {facts['name']} does not state {lacking}. If it is a copy of a listed encoder, give "
            f"--encoder NAME {LOCAL_COPY_FLAG}."
        ) from None
