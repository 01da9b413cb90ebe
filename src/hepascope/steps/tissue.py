"""A study's tissue classes: which classifier it uses, and mapping its slides with that one."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hepascope.errors import InputError
from hepascope.features.files import open_features
from hepascope.runtime.progress import say
from hepascope.settings import Strict
from hepascope.steps.sources import Entry, usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.tissue_extractor import TissueExtractor
from hepascope.store.atomic import write_picture, write_text
from hepascope.store.study import Study
from hepascope.tissue.classes import PATTERNS
from hepascope.tissue.classifier import TissueClassifier, load_classifier
from hepascope.tissue.patterns import find_patterns
from hepascope.tissue.pictures import contact_sheet
from hepascope.tissue.pool import load_pool
from hepascope.tissue.sampling import example_tiles
from hepascope.tissue.teaching import write_names_template

CHOICE = "tissue/choice.json"
NAMES = "names.csv"


@dataclass(frozen=True)
class TissueSource:
    classifier: TissueClassifier
    maps_folder: Path | None = None  # of PathFinder's maps, if they stand in for a classifier
    taught_on: tuple[str, ...] = ()  # the identities of the slides that it was fitted on

    def extractor(self, tiles: TileExtractor) -> TissueExtractor:
        return TissueExtractor(self.classifier, tiles, self.maps_folder)


class _Choice(Strict):
    """Classifiers never change; this says which of them the study uses now."""

    classifier: str
    maps_folder: Path | None = None
    taught_on: tuple[str, ...] = ()
    patterns: str | None = None  # the latest patterns, which a table of names refers to
    patterns_found_on: tuple[str, ...] = ()


def chosen_tissue(studies: Sequence[Study]) -> TissueSource | None:
    """Of the first of the studies that has tissue classes."""
    for study in studies:
        if choice := _read_choice(study):
            return TissueSource(load_classifier(study.tissue(choice.classifier)), choice.maps_folder, choice.taught_on)
    return None


def latest_patterns(study: Study) -> TissueSource:
    choice = _read_choice(study)
    if not (choice and choice.patterns):
        raise InputError(
            f"{study.root} has no patterns to name yet. Find them with `hepascope extract --steps tissue`."
        )
    return TissueSource(load_classifier(study.tissue(choice.patterns)), taught_on=choice.patterns_found_on)


def choose(study: Study, source: TissueSource) -> None:
    classifier, earlier = source.classifier, _read_choice(study)
    patterns = earlier.model_dump(include={"patterns", "patterns_found_on"}) if earlier else {}
    if classifier.card.source == "patterns":
        patterns = {"patterns": classifier.id, "patterns_found_on": source.taught_on}
    classifier.save(study.tissue(classifier.id))
    choice = _Choice(classifier=classifier.id, maps_folder=source.maps_folder, taught_on=source.taught_on, **patterns)
    write_text(study.root / CHOICE, choice.model_dump_json(indent=1))


def cohort_patterns(entries: Sequence[Entry], seed: int, count: int = len(PATTERNS)) -> TissueSource:
    patterns = find_patterns([entry.files["features"] for entry in usable(entries)], count, seed)
    return TissueSource(patterns, taught_on=tuple(entry.identity for entry in usable(entries)))


def settle_tissue(entries: Sequence[Entry], studies: Sequence[Study], seed: int) -> TissueSource:
    """The classes for slides that have tile features. Patterns are found once; later slides are assigned to them."""
    with open_features(usable(entries)[0].files["features"]) as file:
        space = file.space
    for study in studies:
        if source := chosen_tissue([study]):
            card = source.classifier.card
            if not (difference := card.space and card.space.mismatch(space)):
                return source
            if card.source != "patterns":
                raise InputError(
                    f"The tissue classes of {study.root} were taught on other features ({difference}). "
                    "Run `hepascope teach` again, with --annotations or --patterns."
                )
    return cohort_patterns(entries, seed)


def map_tissue(
    entries: Sequence[Entry], source: TissueSource, study: Study, donors: Sequence[Study], tiles: TileExtractor
) -> list[Entry]:
    """Make `source` the study's own, map the slides with it, and show its classes."""
    choose(study, source)
    say(f"Tissue classes: {source.classifier.card.source} ({source.classifier.id}).")
    mapped = source.extractor(tiles).extract_missing(entries, study, donors)
    if usable(mapped):
        _show_classes(source.classifier, usable(mapped), study)
    return mapped


def sheet_file(study: Study, classifier: TissueClassifier, name: str) -> Path:
    """The contact sheet of one class."""
    return study.tissue(classifier.id) / "sheets" / f"{name.replace(' ', '-')}.jpg"


def _read_choice(study: Study) -> _Choice | None:
    path = study.root / CHOICE
    try:
        return _Choice.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValueError:
        raise InputError(f"{path} is damaged. Delete it and run `hepascope teach` again.") from None


def _show_classes(classifier: TissueClassifier, entries: Sequence[Entry], study: Study) -> None:
    folder = study.tissue(classifier.id)
    sheets = {name: sheet_file(study, classifier, name) for name in classifier.card.outputs}
    if missing := [name for name, sheet in sheets.items() if not sheet.exists()]:
        pools = [load_pool(entry.files["pool"]) for entry in entries]
        for name in missing:
            if len(examples := example_tiles(pools, name)):
                write_picture(sheets[name], contact_sheet(examples, name))
    say(f"Maps and contact sheets: {folder}")
    if classifier.card.source == "patterns":
        if not (folder / NAMES).exists():  # the user may have filled it in
            write_names_template(folder / NAMES, classifier)
        command = shlex.join(["hepascope", "teach", str(study.root), "--names", str(folder / NAMES)])
        say(f"The patterns have no names. To name them, look at the sheets, fill in the table and run:\n  {command}")
