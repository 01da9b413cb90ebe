"""`hepascope teach`: give a study's tissue its names, or tell it where the tumour is."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hepascope.cohort.table import write_table
from hepascope.errors import InputError, UnsuitableSlideError
from hepascope.runtime.progress import progress, say
from hepascope.settings import Settings, typed_path
from hepascope.slides.slide import open_slide
from hepascope.steps.enrolment import Enrolment, announce_losses, enrol
from hepascope.steps.readers import given_folder
from hepascope.steps.results import TeachResult
from hepascope.steps.setup import Location, existing_study, pinned_encoder, settle
from hepascope.steps.sources import Entry, usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.tissue import TissueSource, cohort_patterns, latest_patterns, map_tissue
from hepascope.steps.tumour import Outlines, TumourSource, choose_tumour, chosen_tumour, network_folder
from hepascope.store.study import Study
from hepascope.tissue.classes import TUMOUR
from hepascope.tissue.pathfinder import PATHFINDER_MAPS, import_pasegnet
from hepascope.tissue.teaching import annotated_tiles, fit_head, name_patterns
from hepascope.tissue.tumour import outlined_classes


def teach(
    study: Location,
    *,
    annotations: Location | None = None,
    names: Location | None = None,
    pasegnet: Location | None = None,
    pathfinder_maps: Location | None = None,
    patterns: int | None = None,
    tumour_annotations: Location | None = None,
    deeplab: Location | None = None,
    deeplab_backbone: Location | None = None,
    patient_pattern: str | None = None,
    table_encoding: str | None = None,
    device: str | None = None,
) -> TeachResult:
    """From one source, make a new tissue classifier and map the slides with it, or settle where the tumour is.

    Earlier classifiers and networks are kept.
    """
    sources = annotations, names, pasegnet, pathfinder_maps, patterns, tumour_annotations, deeplab
    if sum(source is not None for source in sources) != 1:
        raise InputError(
            "Give one of --annotations, --names, --pasegnet, --pathfinder-maps, --patterns, --tumour-annotations "
            "and --deeplab."
        )
    if deeplab_backbone is not None and not (deeplab and typed_path(deeplab).is_dir()):
        raise InputError("--deeplab-backbone is only for training. Give it with --deeplab and a folder of annotations.")
    target = existing_study(study)
    manifest = target.manifest()
    if manifest.get("kind") != "study" or "pinned_encoder" not in manifest:
        raise InputError(
            f"{target.root} is not a study with tile features or views. Run `hepascope extract` on the slides first."
        )
    flags = {"patient_pattern": patient_pattern, "table_encoding": table_encoding, "device": device}
    settings = settle(study, target, None, flags | {"seed": manifest.get("seed")})
    enrolled = enrol(settings)
    if tumour_annotations is not None or deeplab is not None:
        return _teach_tumour(target, enrolled, settings, tumour_annotations, deeplab, deeplab_backbone)

    encoder, donors = pinned_encoder(settings, target), enrolled.sources.donors
    assert encoder
    tiles = TileExtractor(encoder, settings)
    lacking = UnsuitableSlideError("It has no tile features. Add them with `hepascope extract --steps tiles`.")
    stored = tiles.with_stored(enrolled.entries, donors)
    encoded = enrolled.updated([e.stopped_by(lacking) if e.status == "ok" and not e.files else e for e in stored])
    encoded.require_a_slide()
    accuracy = None
    with target.locked():
        if annotations is not None:
            outlines = Outlines(given_folder(annotations))
            source, accuracy = outlined_source(target, outlines, encoded.entries, encoded.patient_of_slide().to_dict())
            _show(accuracy, "Share of each class's tiles that are classed right when their patient is held out:")
        elif names is not None:
            source = named_source(target, typed_path(names), settings.table_encoding)
        elif pasegnet is not None:
            source = TissueSource(import_pasegnet(typed_path(pasegnet)))
        elif patterns is not None:
            source = cohort_patterns(encoded.entries, settings.seed, patterns)
        elif pathfinder_maps is not None:
            source = TissueSource(PATHFINDER_MAPS, given_folder(pathfinder_maps))
        mapped = encoded.updated(map_tissue(encoded.entries, source, target, donors, tiles))
    mapped.require_a_slide()
    announce_losses([], mapped.entries)
    return TeachResult(mapped.table(), target.tissue(source.classifier.id), accuracy)


def outlined_source(
    study: Study, outlines: Outlines, entries: Sequence[Entry], patient_of: Mapping[str, str]
) -> tuple[TissueSource, pd.DataFrame]:
    """The classifier that the outlines teach, and its accuracy by class, which is stored too."""
    pairs, slides = outlines.paired(entries), []
    announce_losses([], [entry for entry in entries if outlines.files_of(entry)])
    for entry, file in pairs:
        with open_slide(entry.path, entry.mpp) as slide:
            slides.append(annotated_tiles(entry.files["features"], file, slide.bounds[:2]))
    classifier, accuracy = fit_head(slides, [patient_of[entry.slide] for entry, _ in pairs])
    write_table(accuracy, study.tissue(classifier.id) / "accuracy.csv")
    return TissueSource(classifier, taught_on=tuple(entry.identity for entry, _ in pairs)), accuracy


def named_source(study: Study, names: Path, encoding: str = "utf-8-sig") -> TissueSource:
    patterns = latest_patterns(study)
    return replace(patterns, classifier=name_patterns(patterns.classifier, names, encoding))


def _teach_tumour(
    study: Study,
    enrolled: Enrolment,
    settings: Settings,
    outlines: Location | None,
    deeplab: Location | None,
    backbone: Location | None,
) -> TeachResult:
    """Outlines and a network go together: each replaces only its own kind."""
    enrolled.require_a_slide()
    announce_losses([], enrolled.entries)
    accuracy = None
    with study.locked():
        source = chosen_tumour(enrolled.sources.donors)
        if outlines is not None:
            source = replace(source, outlines=_checked(Outlines(given_folder(outlines)), enrolled))
        elif deeplab is not None and (path := typed_path(deeplab).resolve()).is_dir():
            trained, accuracy = _network_from(_checked(Outlines(path), enrolled), enrolled, settings, backbone)
            source = replace(trained, outlines=source.outlines)
        else:
            from hepascope.tissue.deeplab import load_tumour_network  # slow to import

            source = TumourSource(source.outlines, load_tumour_network(path))
        choose_tumour(study, source)
        folder = network_folder(study, source.network.id if source.network and outlines is None else "")
        if accuracy is not None:
            write_table(accuracy, folder / "accuracy.csv")
            _show(accuracy, "Agreement with each slide's outlines, over its tissue, when its patient is held out:")
    command = shlex.join(["hepascope", "extract", str(study.root), "--out", str(study.root), "--steps", "views"])
    say(f"Windows will be chosen from the tumour. To see them in {study.root / 'overlays' / 'windows'}, run:")
    say(f"  {command}")
    return TeachResult(enrolled.table(), folder, accuracy)


def _checked(outlines: Outlines, enrolled: Enrolment) -> Outlines:
    pairs = outlines.paired(enrolled.entries)
    with_tumour = sum(TUMOUR in outlined_classes(file, (0, 0)) for _, file in pairs)
    if not with_tumour:
        raise InputError(f"No file in {outlines.folder} outlines tumour. Give those regions the class Tumor.")
    say(f"Annotations: {len(pairs)} of {len(usable(enrolled.entries))} slides, {with_tumour} of them with tumour.")
    return outlines


def _network_from(
    outlines: Outlines, enrolled: Enrolment, settings: Settings, backbone: Location | None
) -> tuple[TumourSource, pd.DataFrame]:
    from hepascope.runtime.device import choose_device
    from hepascope.tissue.deeplab_training import TumourTeacher

    pairs, patient_of = outlines.paired(enrolled.entries), enrolled.patient_of_slide()
    weights = typed_path(backbone) if backbone else None
    teacher = TumourTeacher(weights, len(pairs), choose_device(settings.device), settings.seed)
    with progress("Reading outlined slides", len(pairs)) as advance:
        for entry, file in pairs:
            with open_slide(entry.path, entry.mpp) as slide:
                teacher.add(slide, file, entry.slide, patient_of[entry.slide])
            advance(1)
    with progress("Training DeepLabv3", 1) as advance:
        network, accuracy = teacher.fit(advance)
    return TumourSource(network=network, taught_on=tuple(entry.identity for entry, _ in pairs)), accuracy


def _show(accuracy: pd.DataFrame, title: str) -> None:
    say(title)
    say(accuracy.round(2).to_string(index=False, na_rep="–"))
