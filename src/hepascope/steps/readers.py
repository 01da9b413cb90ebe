"""What, beside the encoder, turns slides into a model's inputs, and the copy of it that a stored model keeps."""

import shutil
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from hepascope.errors import InputError
from hepascope.models.catalogue import Need
from hepascope.runtime.weights import file_digest
from hepascope.settings import BagSource, Settings, Strict, typed_path
from hepascope.slides.stain import TARGET, StainProfile
from hepascope.steps.tissue import TissueSource, chosen_tissue
from hepascope.steps.tumour import WEIGHTS as TUMOUR_WEIGHTS
from hepascope.steps.tumour import Outlines, TumourSource, chosen_tumour, stored_network
from hepascope.store.atomic import replacing, write_text
from hepascope.store.study import Study
from hepascope.tissue import classifier as classifiers
from hepascope.tissue.classes import TUMOUR

FOLDER, CARD = "readers", "readers.json"
NucleiKind = Literal["compact", "HoVer-Net", "imported"]


@dataclass(frozen=True)
class NucleiSource:
    kind: NucleiKind
    weights: Path | None = None
    json_folder: Path | None = None
    json_mpp: float | None = None

    def applied_to(self, settings: Settings) -> Settings:
        keys = {"nuclei_network": str(self.weights), "nuclei_json": self.json_folder, "nuclei_json_mpp": self.json_mpp}
        return settings.model_copy(update=keys)


class _TumourCard(Strict):
    outlined: bool
    network: str | None
    from_map: bool


class _NucleiCard(Strict):
    kind: NucleiKind
    suffix: str = ""
    digest: str = ""


class _Card(Strict):
    """It names no folder and no slide. A part that the model does not read is None."""

    stain_target: StainProfile
    classifier: str | None
    tumour: _TumourCard | None
    nuclei: _NucleiCard | None


@dataclass(frozen=True)
class Readers:
    """A part that no model reads is None."""

    tissue: TissueSource | None = None
    tumour: TumourSource | None = None
    nuclei: NucleiSource | None = None
    # What a run learns while it gathers its inputs:
    bag: BagSource = "tiles"
    encoder: str | None = None
    cohort: Mapping[str, bool] = field(default_factory=dict)  # by slide identity, whether its tumour is outlined
    fingerprints: dict[Need, str] = field(default_factory=dict)
    # Of a stored model:
    was_outlined: bool = False

    @property
    def folders(self) -> list[Path]:
        """Of the user's own files, which are read where they lie."""
        outlines = self.tumour.outlines if self.tumour else None
        found = self.tissue and self.tissue.maps_folder, outlines and outlines.folder
        return [folder for folder in found if isinstance(folder, Path)]

    def reads(self, needs: Set[Need]) -> set[Need]:
        """`needs`, and what they are made from."""
        reads = set(needs)
        if "graphs" in needs or self.bag != "tiles":  # every case has a bag, whatever its model reads
            reads.add("views")
        if needs & {"fine map", "tumour"} or ("views" in reads and self.tumour and self.tumour.from_map):
            reads.add("tissue")
        return reads

    def region(self, needs: Set[Need]) -> Literal["all tissue", "tumour"] | None:
        """The short label of results: "all tissue" if a model that can use the tumour was not told where it is."""
        reads, unnamed = self.reads(needs), self.tissue is not None and not self.tissue.classifier.finds(TUMOUR)
        if ("tissue" in reads and unnamed) or ("views" in reads and not (self.tumour and self.tumour.is_known)):
            return "all tissue"
        return "tumour" if "views" in reads else None

    def save(self, model_folder: Path, needs: Set[Need]) -> None:
        """Store what a model with these needs reads, in place of whatever an earlier one left."""
        folder, reads = model_folder / FOLDER, self.reads(needs)
        tissue = self.tissue if "tissue" in reads else None
        tumour = self.tumour if "views" in reads else None
        nuclei = self.nuclei if "graphs" in reads else None
        kept = {CARD} if tissue or tumour else set()
        card: dict[str, Any] = {"stain_target": TARGET, "classifier": None, "tumour": None, "nuclei": None}
        if tissue:
            tissue.classifier.save(folder)
            kept |= {classifiers.CARD, classifiers.WEIGHTS}
            card["classifier"] = tissue.classifier.id
        if tumour:
            network = tumour.network.id if tumour.network else None
            card["tumour"] = _TumourCard(outlined=bool(tumour.outlines), network=network, from_map=tumour.from_map)
        if tumour and tumour.network:
            tumour.network.save(folder / TUMOUR_WEIGHTS)
            kept.add(TUMOUR_WEIGHTS)
        if nuclei:
            card["nuclei"] = {"kind": nuclei.kind}
        if nuclei and nuclei.weights:
            with replacing(copy := folder / f"nuclei{nuclei.weights.suffix}") as scratch:
                shutil.copyfile(nuclei.weights, scratch)
            kept.add(copy.name)
            card["nuclei"] |= {"suffix": nuclei.weights.suffix, "digest": file_digest(copy)}
        if kept:
            write_text(folder / CARD, _Card(**card).model_dump_json(indent=1))
        for file in self.files(model_folder):
            if file.name not in kept:
                file.unlink()

    @classmethod
    def load(
        cls,
        model_folders: Sequence[Path],
        *,
        tumour_annotations: str | Path | None = None,
        pathfinder_maps: str | Path | None = None,
    ) -> Readers:
        """What these models share, with the new slides' own outlines or maps."""
        cards = {folder / FOLDER: _read_card(folder / FOLDER) for folder in model_folders if cls.files(folder)}
        readers = cls()
        if folder := _shared(cards, "classifier", "tissue classes"):
            readers = replace(readers, tissue=TissueSource(classifiers.load_classifier(folder)))
        if (folder := _shared(cards, "tumour", "tumour regions")) and (tumour := cards[folder].tumour):
            network = stored_network(folder, tumour.network) if tumour.network else None
            source = TumourSource(network=network, from_map=tumour.from_map)
            readers = replace(readers, tumour=source, was_outlined=tumour.outlined)
        if (folder := _shared(cards, "nuclei", "nuclei")) and (nuclei := cards[folder].nuclei):
            weights = folder / f"nuclei{nuclei.suffix}" if nuclei.digest else None
            if weights and not (weights.is_file() and file_digest(weights) == nuclei.digest):
                raise _damaged(folder)
            readers = replace(readers, nuclei=NucleiSource(nuclei.kind, weights))
        if tumour_annotations:
            readers = readers._with_outlines(Outlines(given_folder(tumour_annotations)))
        return readers._with_maps(given_folder(pathfinder_maps)) if pathfinder_maps else readers

    @staticmethod
    def files(model_folder: Path) -> list[Path]:
        return sorted(file for file in (model_folder / FOLDER).glob("[!.]*") if file.is_file())

    def for_new_slides(self, needs: Set[Need], settings: Settings, donors: Sequence[Study]) -> Readers:
        """Stored readers, with the files that the new slides must bring: as given, or else as their study has them.

        Nothing that such a study was taught replaces what the model was trained with.
        """
        reads, readers = self.reads(needs), self
        parts: dict[Need, object] = {"tissue": self.tissue, "views": self.tumour, "graphs": self.nuclei}
        if any(part is None for need, part in parts.items() if need in reads):
            raise InputError(f"The model's folder lacks its `{FOLDER}` folder. Copy the model's whole folder again.")
        if self.tumour and self.was_outlined and not self.tumour.outlines:
            if outlines := chosen_tumour(donors).outlines:
                readers = readers._with_outlines(outlines)
            elif not self.tumour.is_automatic:
                raise _lacking("tumour outlines", "--tumour-annotations")
        if self.tissue and self._reads_maps and not self.tissue.maps_folder:
            if not ((theirs := chosen_tissue(donors)) and theirs.maps_folder):
                raise _lacking("PathFinder's maps", "--pathfinder-maps")
            readers = readers._with_maps(theirs.maps_folder)
        if self.nuclei and self.nuclei.kind == "imported":
            keys = donors[0].manifest() if donors and not settings.nuclei_json else dict(settings)
            if not keys.get("nuclei_json"):
                raise _lacking("another tool's nuclei", "--nuclei-json")
            nuclei = NucleiSource("imported", None, Path(keys["nuclei_json"]), keys.get("nuclei_json_mpp"))
            readers = replace(readers, nuclei=nuclei)
        elif settings.nuclei_json:
            raise _unwanted("another tool's nuclei", "--nuclei-json")
        return readers

    @property
    def _reads_maps(self) -> bool:
        return self.tissue is not None and self.tissue.classifier.card.source == "PathFinder maps"

    def _with_outlines(self, outlines: Outlines) -> Readers:
        if not (self.tumour and (self.was_outlined or self.tumour.is_automatic)):
            raise _unwanted("tumour regions", "--tumour-annotations")
        return replace(self, tumour=replace(self.tumour, outlines=outlines))

    def _with_maps(self, folder: Path) -> Readers:
        if not (self.tissue and self._reads_maps):
            raise _unwanted("PathFinder's maps", "--pathfinder-maps")
        return replace(self, tissue=replace(self.tissue, maps_folder=folder))


def given_folder(location: str | Path) -> Path:
    if not (folder := typed_path(location).resolve()).is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds a file for each slide.")
    return folder


def _read_card(folder: Path) -> _Card:
    try:
        card = _Card.model_validate_json((folder / CARD).read_bytes())
    except OSError, ValueError:
        raise _damaged(folder) from None
    if card.stain_target != TARGET:
        raise InputError(
            f"The model in {folder.parent} was trained with another stain target than this version of Hepascope has. "
            "Predict with the version that trained it."
        )
    return card


def _shared(cards: Mapping[Path, _Card], part: str, in_words: str) -> Path | None:
    """A folder that holds the part, if any does. One pass over the slides can serve only one of each."""
    folders = list({getattr(card, part): folder for folder, card in cards.items() if getattr(card, part)}.values())
    if len(folders) > 1:
        raise InputError(
            f"{folders[0].parent.name} and {folders[1].parent.name} were trained with different {in_words}. "
            "Predict with one at a time."
        )
    return folders[0] if folders else None


def _damaged(folder: Path) -> InputError:
    return InputError(f"{folder} is incomplete or damaged. Copy the model's whole folder again.")


def _lacking(files: str, flag: str) -> InputError:
    return InputError(f"The model was trained on {files}, so new slides need theirs. Give that folder with {flag} DIR.")


def _unwanted(files: str, flag: str) -> InputError:
    return InputError(f"The model was not trained on {files}. Leave out {flag}.")
