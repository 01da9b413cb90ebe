"""Where a study takes its tumour from: outlines where a slide has them, else a network, else its tissue map."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hepascope.errors import InputError
from hepascope.settings import Strict
from hepascope.slides.annotations import SUFFIXES
from hepascope.slides.discover import files_in
from hepascope.steps.sources import Entry
from hepascope.store.atomic import write_text
from hepascope.store.study import Study, file_stem

if TYPE_CHECKING:
    from hepascope.tissue.deeplab import TumourNetwork

CHOICE = "tumour/choice.json"
WEIGHTS = "deeplab.safetensors"


@dataclass(frozen=True)
class Outlines:
    """A folder of annotations. A file is named like its slide, with or without the slide's extension."""

    folder: Path

    @cached_property
    def by_name(self) -> dict[str, list[Path]]:
        if not self.folder.is_dir():
            raise InputError(f"The annotations are not in {self.folder}. Give the folder that has them now.")
        files = defaultdict(list)
        for file in files_in(self.folder):
            if file.suffix.lower() in SUFFIXES:
                files[file.stem.casefold()].append(file)
        return dict(files)

    def files_of(self, entry: Entry) -> list[Path]:
        names = dict.fromkeys(name.casefold() for name in (entry.slide, file_stem(entry.slide), entry.path.name))
        return [file for name in names for file in self.by_name.get(name, ())]

    def of(self, entry: Entry) -> Path | None:
        if len(files := self.files_of(entry)) > 1:
            raise InputError(f"{files[0]} and {files[1]} both outline {entry.slide}. Keep one.")
        return files[0] if files else None

    def paired(self, entries: Sequence[Entry]) -> list[tuple[Entry, Path]]:
        """The usable slides that have a file. No file is passed over in silence."""
        known = {file for entry in entries for file in self.files_of(entry)}
        if strangers := [file for files in self.by_name.values() for file in files if file not in known]:
            raise InputError(
                f"{strangers[0]} is not named like a slide of this study, such as {entries[0].slide}. "
                "Rename it, or move it out of the folder."
            )
        if not (pairs := [(entry, file) for entry in entries if entry.status == "ok" and (file := self.of(entry))]):
            raise InputError(
                f"No usable slide has annotations in {self.folder}. Name each file like its slide, such as "
                f"{entries[0].slide}.geojson."
            )
        return pairs


@dataclass(frozen=True)
class TumourSource:
    outlines: Outlines | None = None
    network: TumourNetwork | None = None
    from_map: bool = False
    taught_on: tuple[str, ...] = ()  # the identities of the slides that trained the network

    @property
    def is_automatic(self) -> bool:
        return self.network is not None or self.from_map

    @property
    def is_known(self) -> bool:
        return self.is_automatic or self.outlines is not None

    def outline_of(self, entry: Entry) -> Path | None:
        return self.outlines.of(entry) if self.outlines else None


class _Choice(Strict):
    outlines: Path | None
    network: str | None
    taught_on: tuple[str, ...]


def network_folder(study: Study, network_id: str) -> Path:
    return study.root / "tumour" / network_id


def chosen_tumour(studies: Sequence[Study]) -> TumourSource:
    """What was taught to the first of the studies that has been taught."""
    study = next((study for study in studies if (study.root / CHOICE).is_file()), None)
    if study is None:
        return TumourSource()
    try:
        choice = _Choice.model_validate_json((study.root / CHOICE).read_bytes())
    except ValueError:
        raise InputError(f"{study.root / CHOICE} is damaged. Delete it and run `hepascope teach` again.") from None
    network = stored_network(network_folder(study, choice.network), choice.network) if choice.network else None
    return TumourSource(Outlines(choice.outlines) if choice.outlines else None, network, taught_on=choice.taught_on)


def choose_tumour(study: Study, source: TumourSource) -> None:
    if source.network:
        source.network.save(network_folder(study, source.network.id) / WEIGHTS)
    choice = _Choice(
        outlines=source.outlines.folder if source.outlines else None,
        network=source.network.id if source.network else None,
        taught_on=source.taught_on,
    )
    write_text(study.root / CHOICE, choice.model_dump_json(indent=1))


def stored_network(folder: Path, network_id: str) -> TumourNetwork:
    from hepascope.tissue.deeplab import load_tumour_network  # slow to import

    network = load_tumour_network(folder / WEIGHTS)
    if network.id != network_id:
        raise InputError(f"The tumour network in {folder} is damaged. Copy its whole folder again.")
    return network
