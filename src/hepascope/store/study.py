"""Where everything lies in a study folder, and who may write there."""

import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from hepascope.errors import InputError
from hepascope.settings import typed_path
from hepascope.store.atomic import SCRATCH_FILES, write_text

FORMAT = 1
MANIFEST = "study.toml"
# Keys of the manifest that record facts; all others are settings.
RECORDED_KEYS = ("format", "version", "kind", "trained_on", "validated_on", "pinned_encoder")
SOURCES = "sources.json"
RESULT_LIST = "results.json"
OWN_NAMES = (
    *(MANIFEST, SOURCES, "slides.csv", "features", "overlays", "records", "tissue", "nuclei", "encoder"),
    *("tumour", "explanations", "outcomes.csv", "patients"),
    *(RESULT_LIST, "models", "splits.csv", "predictions.csv", "slide_predictions.csv", "metrics.json"),
    *("report.html", "figures", "tables"),
)


def check_format(path: Path, stored_format: object) -> None:
    if stored_format != FORMAT:
        raise InputError(
            f"{path} has format {stored_format}, and this version of Hepascope reads format {FORMAT}. "
            "Upgrade Hepascope to open it."
        )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}") from None
    check_format(path, table.get("format", FORMAT))
    return table


def settings_keys(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in manifest.items() if key not in RECORDED_KEYS}


def file_stem(slide: str) -> str:
    """A slide's id as a file name that cannot leave its folder, on any system."""
    return re.sub(r'^\.|[\\/:*?"<>|%\x00-\x1f]', lambda found: f"%{ord(found[0]):02X}", slide)


@dataclass(frozen=True)
class Study:
    """A folder that Hepascope writes. Its kind is "study", "predictions" or "bundle"."""

    root: Path

    @classmethod
    def at(cls, folder: str | Path) -> Study:
        return cls(typed_path(folder).resolve())

    def exists(self) -> bool:
        return (self.root / MANIFEST).is_file()

    def manifest(self) -> dict[str, Any]:
        return read_toml(self.root / MANIFEST) if self.exists() else {}

    def write_manifest(self, kind: str, keys: Mapping[str, Any]) -> None:
        header = {"format": FORMAT, "version": version("hepascope"), "kind": kind}
        write_text(self.root / MANIFEST, tomli_w.dumps(header | dict(keys)))

    def tiles(self, slide: str) -> Path:
        return self.root / "features" / "tiles" / f"{file_stem(slide)}.h5"

    def views(self, slide: str) -> Path:
        return self.root / "features" / "views" / f"{file_stem(slide)}.h5"

    def overlay(self, slide: str) -> Path:
        return self.root / "overlays" / f"{file_stem(slide)}.jpg"

    def nuclei(self, slide: str) -> Path:
        return self.root / "nuclei" / f"{file_stem(slide)}.parquet"

    def tissue(self, classifier_id: str) -> Path:
        return self.root / "tissue" / classifier_id

    def record(self, step: str, slide: str) -> Path:
        return self.root / "records" / step / f"{file_stem(slide)}.json"

    @property
    def models(self) -> Path:
        return self.root / "models"

    def model(self, name: str) -> Path:
        return self.models / name

    @property
    def explanations(self) -> Path:
        return self.root / "explanations"

    @property
    def encoder_folder(self) -> Path:
        return self.root / "encoder"

    def check_writable_as(self, kind: str) -> None:
        """Refuse a folder in which writing would replace something that is not this command's own."""
        if self.root.is_file():
            raise InputError(f"--out {self.root} is a file. Give a folder.")
        if any(part.name in OWN_NAMES and Study(part.parent).exists() for part in (self.root, *self.root.parents)):
            raise InputError(f"--out {self.root} lies among a study's own files. Give another folder.")
        stored_kind = self.manifest().get("kind")
        if stored_kind not in (None, kind):
            raise InputError(f"--out {self.root} holds Hepascope's {stored_kind} files. Give another folder.")
        taken = [name for name in OWN_NAMES if (self.root / name).exists()]
        if stored_kind is None and taken:
            raise InputError(
                f"--out {self.root} already holds {', '.join(taken)}, which Hepascope did not write and would "
                "replace. Give a new folder."
            )

    def refuse_own_files(self, *inputs: Path | None) -> None:
        for path in filter(None, inputs):
            if path.is_file() and path.resolve() in (self.root / name for name in OWN_NAMES):
                raise InputError(f"{path} is an input, and also a file that this command writes. Copy it elsewhere.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process dies, so a killed run never blocks the next."""
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.root / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another Hepascope run is writing to {self.root}. Wait for it to end.") from None
        with lock:
            inside = [path for name in OWN_NAMES for path in (self.root / name).rglob(".partial-*")]
            for leftover in [*self.root.glob(SCRATCH_FILES), *inside]:
                leftover.unlink()
            yield

    def list_results(self, files: Iterable[Path]) -> None:
        """Note which files hold the results, and remove earlier results that are not among them."""
        listing, names = self.root / RESULT_LIST, sorted(path.relative_to(self.root).as_posix() for path in files)
        for stale in set(json.loads(listing.read_bytes()) if listing.is_file() else ()) - set(names):
            if (self.root / stale).resolve().is_relative_to(self.root):
                (self.root / stale).unlink(missing_ok=True)
        write_text(listing, json.dumps(names, indent=1))

    def clear_analysis(self, keep: Collection[str] = ()) -> None:
        """Remove results, and all models but those to `keep`. What was extracted stays, as do the user's own files."""
        self.list_results(())
        for heat_map in self.explanations.glob("*/*.h5"):
            heat_map.unlink()
        own_files = ("model.json", "*fold-*.json", "*fold-*.safetensors", "familiarity.safetensors", "readers/*")
        for folder in (folder for folder in self.models.glob("*/") if folder.name not in keep):
            for path in [path for pattern in own_files for path in folder.glob(pattern)]:
                path.unlink()
            for emptied in (folder / "readers", folder):
                with suppress(OSError):
                    emptied.rmdir()
