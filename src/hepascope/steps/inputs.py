"""Extracting what a run's models need and no more, and handing it over as a case for each slide."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from hepascope.features.space import FeatureSpace
from hepascope.models.cases import Case
from hepascope.models.catalogue import Need
from hepascope.settings import Settings
from hepascope.steps.inspection import load_bags
from hepascope.steps.sources import Entry, Sources, usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.tissue import map_tissue, read_choice
from hepascope.store.study import Study
from hepascope.tissue.classes import TUMOUR
from hepascope.tissue.classifier import CARD, TissueClassifier, load_classifier
from hepascope.tissue.stored import SlideTissue


@dataclass(frozen=True)
class Readers:
    """What, beside the encoder, turned slides into a model's inputs. A stored model keeps a copy."""

    classifier: TissueClassifier | None = None

    @property
    def fingerprints(self) -> dict[Need, str]:
        return {"tissue": self.classifier.id} if self.classifier else {}

    def describe(self, needs: Set[Need]) -> list[str]:
        """Sentences for the report: which tissue the models saw, and what stood in for the paper's components."""
        return []

    def save(self, model_folder: Path, needs: Set[Need]) -> None:
        if self.classifier and "tissue" in needs:
            self.classifier.save(model_folder / "tissue")

    @classmethod
    def load(cls, model_folders: Sequence[Path]) -> "Readers":
        folders = [folder / "tissue" for folder in model_folders if (folder / "tissue" / CARD).is_file()]
        return cls(load_classifier(folders[0]) if folders else None)

    @staticmethod
    def files(model_folder: Path) -> list[Path]:
        return sorted(model_folder.glob("tissue/classifier.*"))


@dataclass(frozen=True)
class Inputs:
    entries: Sequence[Entry]
    slides: dict[str, Case]  # of the entries that are still usable
    readers: Readers


def available_inputs(sources: Sources, study: Study | None = None) -> set[Need]:
    """What these sources can feed, with what `study` and their donors have been taught."""
    if sources.kind == "features":
        return {"bag", "coordinates"} if all(entry.has_coordinates for entry in usable(sources.entries)) else {"bag"}
    classifier = _chosen([*filter(None, [study]), *sources.donors])
    named: set[Need] = {"tumour"} if classifier and classifier.finds(TUMOUR) else set()
    return {"bag", "coordinates", "tissue", *named}


def gather_inputs(
    sources: Sources,
    needs: Set[Need],
    study: Study,
    tiles: TileExtractor | None,
    settings: Settings,
    frozen: Readers | None = None,
    space: FeatureSpace | None = None,
) -> Inputs:
    """Extract into `study` whatever is missing. To feed a stored model, give its `frozen` readers and its `space`.

    Every case gets a bag, from `settings.bag`.
    """
    entries, donors, readers = sources.entries, sources.donors, frozen or Readers()
    if tiles:
        entries = tiles.extract_missing(entries, study, donors)
    if tiles and "tissue" in needs:
        entries = map_tissue(entries, study, donors, tiles)
        readers = Readers(_chosen([study]))
    entries, bags = load_bags(entries, space)
    slides = {
        entry.slide: Case(
            bags=(bags[entry.slide],),
            tissue=(SlideTissue(entry.files["map"], entry.files["pool"]),) if "map" in entry.files else (),
            slides=(entry.slide,),
        )
        for entry in usable(entries)
    }
    return Inputs(entries, slides, readers)


def _chosen(studies: Sequence[Study]) -> TissueClassifier | None:
    chosen = (study.tissue(choice.classifier) for study in studies if (choice := read_choice(study)))
    return next(map(load_classifier, chosen), None)
