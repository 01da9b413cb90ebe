"""Extracting what a run's models need and no more, and handing it over as a case for each slide."""

import shlex
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from hepascope.features.bags import Bag
from hepascope.features.files import read_tumour
from hepascope.features.space import FeatureSpace
from hepascope.models.cases import Case
from hepascope.models.catalogue import Need
from hepascope.nuclei.stored import SlideWindows
from hepascope.runtime.progress import say
from hepascope.settings import Settings
from hepascope.steps.extraction import Extractor
from hepascope.steps.inspection import load_bags
from hepascope.steps.readers import NucleiSource, Readers
from hepascope.steps.sources import Entry, Sources, usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.tissue import chosen_tissue, map_tissue, settle_tissue
from hepascope.steps.tissue_extractor import FineMapExtractor
from hepascope.steps.tumour import chosen_tumour
from hepascope.steps.view_extractor import ViewExtractor
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.tissue.classes import TUMOUR
from hepascope.tissue.stored import SlideTissue

# The steps whose stored results can stand in for a slide that has gone.
_STEPS: dict[Need, tuple[str, ...]] = {
    "tissue": ("tissue",),
    "fine map": ("fine-map",),
    "views": ("views",),
    "graphs": ("nuclei", "window-nuclei"),
}


@dataclass(frozen=True)
class Inputs:
    entries: Sequence[Entry]
    slides: dict[str, Case]  # of the entries that are still usable
    readers: Readers


def available_inputs(sources: Sources, study: Study | None = None) -> set[Need]:
    """What these sources can feed, with what `study` and their donors have been taught."""
    entries, studies = usable(sources.entries), [*filter(None, [study]), *sources.donors]
    if sources.kind == "features":
        return {"bag", "coordinates"} if all(entry.has_coordinates for entry in entries) else {"bag"}

    def can_have(steps: Sequence[str], entry: Entry) -> bool:
        records = (each.record(step, entry.slide) for each in studies for step in steps)
        return entry.path.exists() or any(record.is_file() for record in records)

    available: set[Need] = {"bag", "coordinates"}
    available |= {need for need, steps in _STEPS.items() if any(can_have(steps, entry) for entry in entries)}
    if tissue := chosen_tissue(studies):
        if tissue.classifier.finds(TUMOUR):
            available.add("tumour")
        if tissue.maps_folder:
            available.discard("fine map")
    return available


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
    entries, readers, bag = sources.entries, Readers(), settings.bag or "tiles"
    if tiles:
        wanted: set[Need] = {"bag", *needs}
        if frozen:
            readers = replace(frozen, bag=bag).for_new_slides(needs, settings, sources.donors)
            settings = readers.nuclei.applied_to(settings) if readers.nuclei else settings
        else:
            readers = taught_readers(wanted, [study, *sources.donors], settings)
        entries, readers = extract_inputs(sources, wanted, readers, study, tiles, settings, frozen=bool(frozen))
        if not frozen and readers.region(needs) == "all tissue":
            _say_how_to_teach(readers, study)
    entries, bags = load_bags(entries, space, readers.bag)
    return Inputs(entries, {entry.slide: _case(entry, bags[entry.slide]) for entry in usable(entries)}, readers)


def step_needs(steps: Sequence[str]) -> set[Need]:
    """What the steps of `extract` provide. Its nuclei are those of all tissue, which no model needs."""
    provided: dict[str, Need] = {"tiles": "bag", "tissue": "tissue", "views": "views"}
    return {provided[step] for step in steps if step in provided}


def taught_readers(needs: Set[Need], studies: Sequence[Study], settings: Settings) -> Readers:
    """As the studies have been taught so far. Patterns may have yet to be found."""
    readers = Readers(bag=settings.bag or "tiles")
    if not readers.reads(needs) & {"tissue", "views"}:
        return readers
    tissue = chosen_tissue(studies)
    if "views" in readers.reads(needs):
        tumour = chosen_tumour(studies)
        from_map = not tumour.network and tissue is not None and tissue.classifier.finds(TUMOUR)
        readers = replace(readers, tumour=replace(tumour, from_map=from_map))
    return replace(
        readers,
        tissue=tissue if "tissue" in readers.reads(needs) else None,
        nuclei=_nuclei_source(settings) if "graphs" in needs else None,
    )


def planned_extractors(
    needs: Set[Need], readers: Readers, tiles: TileExtractor, settings: Settings
) -> dict[Need, Extractor]:
    """What follows the tile features, in order. The tissue is left out while it has no classes."""
    reads, extractors = readers.reads(needs), dict[Need, Extractor]()
    tissue = readers.tissue.extractor(tiles) if readers.tissue else None
    if tissue and "tissue" in reads:
        extractors["tissue"] = tissue
    if tissue and "fine map" in reads:
        extractors["fine map"] = FineMapExtractor(tissue)
    if readers.tumour and "views" in reads:
        extractors["views"] = views = ViewExtractor(tiles, readers.tumour, tissue)
        if "graphs" in reads:
            from hepascope.steps.nuclei_extractor import WindowNucleiExtractor  # slow to import

            extractors["graphs"] = WindowNucleiExtractor(settings, views)
    return extractors


def reads_tiles(needs: Set[Need], readers: Readers) -> bool:
    return "tissue" in readers.reads(needs) or ("bag" in needs and readers.bag == "tiles")


def extract_inputs(
    sources: Sources,
    needs: Set[Need],
    readers: Readers,
    study: Study,
    tiles: TileExtractor,
    settings: Settings,
    *,
    frozen: bool = False,
) -> tuple[Sequence[Entry], Readers]:
    """The entries with their files, and the readers that made them. Unless `frozen`, patterns are found if need be."""
    entries, donors = sources.entries, sources.donors
    outlined = {e.identity for e in usable(entries) if readers.tumour and readers.tumour.outline_of(e)}
    if reads_tiles(needs, readers):
        entries = tiles.extract_missing(entries, study, donors)
    if "tissue" in readers.reads(needs) and not frozen and usable(entries):
        readers = replace(readers, tissue=settle_tissue(entries, [study, *donors], settings.seed))
    extractors = planned_extractors(needs, readers, tiles, settings)
    for need, extractor in extractors.items():
        if need == "views":
            say(f"Windows: {_region_in_words(readers, len(outlined))}.")
        if need == "tissue" and readers.tissue and not frozen:
            entries = map_tissue(entries, readers.tissue, study, donors, tiles)
        else:
            entries = extractor.extract_missing(entries, study, donors)

    kept = usable(entries)
    fingerprints = {need: fingerprint(sorted(map(each.fingerprint, kept))) for need, each in extractors.items()}
    if readers.bag != "tiles":
        fingerprints["bag"] = fingerprints["views"]
    cohort = {entry.identity: entry.identity in outlined for entry in kept}
    entries = [_with_overlay(entry) for entry in entries]
    return entries, replace(readers, encoder=tiles.encoder.name, cohort=cohort, fingerprints=fingerprints)


def _nuclei_source(settings: Settings) -> NucleiSource:
    """A wrong folder or checkpoint is refused here, before any long work."""
    from hepascope.nuclei.segment import weights_file
    from hepascope.steps.nuclei_extractor import NucleiExtractor

    extractor = NucleiExtractor(settings)
    if settings.nuclei_json:
        return NucleiSource("imported", None, settings.nuclei_json, settings.nuclei_json_mpp)
    return NucleiSource(
        "HoVer-Net" if extractor.segmenter.tells_tumour else "compact", weights_file(settings.nuclei_network)
    )


def _with_overlay(entry: Entry) -> Entry:
    """Where no tiles were extracted, the picture of the windows shows the tissue."""
    picture = entry.files.get("windows_overlay")
    return entry.with_(files={"overlay": picture} | entry.files) if picture else entry


def _case(entry: Entry, bag: Bag) -> Case:
    files, views = entry.files, entry.files.get("views")
    return Case(
        bags=(bag,),
        tissue=(SlideTissue(files["map"], files["pool"], files.get("fine_map")),) if "map" in files else (),
        windows=(SlideWindows(views, files.get("nuclei"), read_tumour(views)),) if views else (),
        slides=(entry.slide,),
    )


def _region_in_words(readers: Readers, outlined: int) -> str:
    assert readers.tumour
    sources = [f"outlines on {outlined} of the slides"] if readers.tumour.outlines else []
    if readers.tumour.is_automatic:
        sources.append(f"DeepLabv3 ({readers.tumour.network.id})" if readers.tumour.network else "the tissue maps")
    return f"tumour, from {', else from '.join(sources)}" if sources else "all tissue"


def _say_how_to_teach(readers: Readers, study: Study) -> None:
    teach = shlex.join(["hepascope", "teach", str(study.root)])
    say('Nothing is named tumour, so results will be labelled "all tissue".')
    if readers.tissue and not readers.tissue.classifier.finds(TUMOUR):
        say(f"To name tissue, outline each kind on a few slides, in DIR, and run:\n  {teach} --annotations DIR")
    if readers.tumour and not readers.tumour.is_known:
        say(f"To find the tumour, outline it on a few slides, in DIR, and run:\n  {teach} --deeplab DIR")
    say("Then repeat this run with --overwrite.")
