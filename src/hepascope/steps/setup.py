"""Settling a command's settings and encoder from flags, a config file and what a study already holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hepascope.errors import InputError
from hepascope.features.catalogue import Encoder
from hepascope.features.encoders import named_folder, pin_encoder
from hepascope.runtime.progress import say
from hepascope.settings import MONTE_CARLO, Settings, resolve_settings, typed_path
from hepascope.store.study import Study, read_toml, settings_keys

Location = str | Path

# A later command on a study extracts, and groups slides into patients, as the earlier one did unless it says otherwise.
INHERITED_KEYS = (
    "encoder",
    "encoder_folder",
    "tiles",
    "patient_pattern",
    "nuclei_network",
    "nuclei_json",
    "nuclei_json_mpp",
)
PATH_KEYS = ("slides", "clinical", "exclude", "splits", "encoder_folder", "nuclei_json")


def settle(slides: Location | None, out: Study | None, config: Location | None, flags: Mapping[str, Any]) -> Settings:
    """Flags win over the config file, and that over a study given as SLIDES, and that over the study at `out`."""
    chosen = [_config_keys(typed_path(config)) if config else {}, {**flags, "slides": slides}]
    source = Study.at(resolve_settings(*chosen).slides)
    if source == out and not out.exists():
        raise InputError(f"--out {out.root} is the folder of the slides. Give a new folder, which may lie inside it.")
    layers = [*(inherited_keys(study) for study in (out, source) if study), *chosen]

    # These keys come in pairs, of which a later layer must not take one half from an earlier one.
    encoder, folder, nuclei_json = "auto", None, None
    for layer in layers:
        if (name := str(layer.get("encoder") or "auto")) not in ("auto", encoder):
            folder = named_folder(name)
            encoder = str(folder or name)
        folder = layer.get("encoder_folder") or folder
        nuclei_json = layer.get("nuclei_json") or (None if layer.get("nuclei_network") else nuclei_json)
    paired = {"encoder": encoder, "encoder_folder": folder, "nuclei_json": nuclei_json}
    unpaired = ({key: value for key, value in layer.items() if key not in paired} for layer in layers)
    settings = resolve_settings(*unpaired, paired)
    if out:
        out.refuse_own_files(settings.slides, *settings.clinical, settings.exclude)
    return settings


def existing_study(folder: Location) -> Study:
    """For a command's STUDY, where a mistyped path must not be taken for a study that lacks something."""
    study = Study.at(folder)
    if not study.root.is_dir():
        raise InputError(f"There is no folder {study.root}. STUDY is the --out of an earlier command.")
    return study


def inherited_keys(study: Study) -> dict[str, Any]:
    return {key: value for key, value in study.manifest().items() if key in INHERITED_KEYS}


def pinned_encoder(settings: Settings, *studies: Study) -> Encoder | None:
    """A study's pinned encoder serves while the same name and folder are asked for, with no download or digest."""
    asked = settings.encoder, str(settings.encoder_folder)
    for study in studies:
        keys = study.manifest()
        if "pinned_encoder" in keys and (keys.get("encoder"), str(keys.get("encoder_folder"))) == asked:
            try:
                return Encoder.model_validate(keys["pinned_encoder"])
            except ValueError:
                raise InputError(f"{study.root}'s study.toml has a damaged [pinned_encoder]. Undo the edit.") from None
    return None


def settle_encoder(settings: Settings, *studies: Study) -> tuple[Settings, Encoder]:
    encoder = pinned_encoder(settings, *studies) or pin_encoder(settings.encoder, settings.encoder_folder)
    say(f"Encoder: {encoder.name} (licence: {encoder.licence}).")
    if settings.encoder == "auto" and not settings.encoder_folder:
        settings = settings.model_copy(update={"encoder": encoder.name})
    return settings, encoder


def write_settings(study: Study, kind: str, settings: Settings, encoder: Encoder | None, **facts: str) -> None:
    keys = facts | settings.model_dump(mode="json", exclude_none=True, exclude={"scheduler"})
    study.write_manifest(kind, keys | ({"pinned_encoder": encoder.model_dump(mode="json")} if encoder else {}))


def _config_keys(path: Path) -> dict[str, Any]:
    """Paths in a config file are relative to that file."""

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        is_path = isinstance(value, str) and value != MONTE_CARLO
        return path.parent / typed_path(value) if is_path else value

    keys = settings_keys(read_toml(path))
    return keys | {key: anchored(keys[key]) for key in PATH_KEYS if key in keys}
