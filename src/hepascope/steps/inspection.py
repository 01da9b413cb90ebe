"""A quick look at every source, so that what cannot be used is known before any long work."""

import faulthandler
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from hepascope.errors import InputError, PixelSizeError, SlideError, UnsuitableSlideError
from hepascope.features.bags import Bag, read_bag
from hepascope.features.files import open_features
from hepascope.features.space import FeatureSpace
from hepascope.runtime.cores import MOST_THREADS, cpu_count
from hepascope.runtime.executor import Executor
from hepascope.runtime.progress import progress
from hepascope.settings import BagSource
from hepascope.slides.discover import slide_files
from hepascope.slides.slide import Slide, open_slide
from hepascope.steps.extraction import CRASHED
from hepascope.steps.sources import Entry, Sources, usable
from hepascope.store.fingerprint import content_identity

RISKY_SUFFIXES = (".scn", ".mrxs", ".ndpi", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".h5", ".hdf5")
OPENING_S = 60
BAG_MEMORY_BYTES = 2**30  # in each worker
# More odd files than this share are two extractions mixed up, not a few bad files.
MOST_ODD_SHARE = 0.1


def each_usable(
    description: str, entries: Sequence[Entry], work: Callable[[Entry], Entry], threads: int
) -> list[Entry]:
    """Apply `work` to the usable entries."""

    def counted(entry: Entry) -> Entry:
        if entry.status != "ok":
            return entry
        entry = _attempted(work, entry)
        advance(1)
        return entry

    with progress(description, len(usable(entries))) as advance, ThreadPoolExecutor(threads) as pool:
        return list(pool.map(counted, entries))


def inspect_sources(sources: Sources, slide_mpp: float | None, known_mpp: Mapping[str, float]) -> Sources:
    """On damaged metadata OpenSlide can crash and HDF5 can loop for ever, so workers open their formats."""
    inspect = partial(_inspect, replace(sources, entries=()), slide_mpp, known_mpp)
    risky = [each for each in usable(sources.entries) if each.path.suffix.lower() in RISKY_SUFFIXES]
    executor = Executor(Path(Path.cwd().anchor), None, "cpu", min(cpu_count(), MOST_THREADS, 1 + len(risky) // 20), 1)
    attempt, opened = partial(_attempted, inspect), {}
    work = attempt if executor.is_this_process else partial(_or_end_the_worker, OPENING_S, attempt)
    with progress("Opening files", len(risky)) as advance:
        for entry, result in executor.map(work, risky):
            opened[entry.slide] = result if isinstance(result, Entry) else entry.stopped_by(SlideError(CRASHED))
            advance(1)
    threads = cpu_count() if sources.kind == "slides" else 1
    entries = each_usable(
        "Opening files", sources.entries, lambda each: opened.get(each.slide) or inspect(each), threads
    )
    return replace(sources, entries=entries)


def load_bags(
    entries: Sequence[Entry], wanted: FeatureSpace | None = None, source: BagSource = "tiles"
) -> tuple[list[Entry], dict[str, Bag]]:
    """Read every usable entry's features. Those unlike `wanted`, or else unlike the commonest kind, fail."""
    bags: dict[str, Bag] = {}
    spare_bytes = BAG_MEMORY_BYTES

    def load(entry: Entry) -> Entry:
        nonlocal spare_bytes
        bag = bags[entry.slide] = _read_bag(entry, source, spare_bytes)
        spare_bytes -= 0 if bag.kept is None else bag.kept.nbytes
        return entry.with_(measures=entry.measures | {"tiles" if source == "tiles" else "windows": bag.tiles})

    entries = each_usable("Reading features", entries, load, threads=1)
    if not bags:
        return entries, bags
    space = wanted or common_space(bags.values())
    odd = {slide: words for slide, bag in bags.items() if (words := space.mismatch(bag.space))}
    against = "the model's" if wanted else "the other slides'"
    if len(odd) > MOST_ODD_SHARE * len(bags) and (not wanted or len(odd) == len(bags)):
        slide, words = next(iter(odd.items()))
        raise InputError(
            f"The features of {len(odd)} of {len(bags)} slides do not match {against}: {slide} has {words}. "
            "Give features that were all made in one way."
        )
    reasons = {slide: SlideError(f"Its features do not match {against}: {words}.") for slide, words in odd.items()}
    entries = [entry.stopped_by(reasons[entry.slide]) if entry.slide in odd else entry for entry in entries]
    return entries, {slide: bag for slide, bag in bags.items() if slide not in odd}


def common_space(bags: Iterable[Bag]) -> FeatureSpace:
    return Counter(bag.space for bag in bags).most_common(1)[0][0]


def refuse_copies(entries: Sequence[Entry]) -> None:
    """A slide stored twice could be trained on under one name and tested under the other."""
    seen: dict[str, Entry] = {}
    for entry in usable(entries):
        first = seen.setdefault(entry.identity, entry)
        if first is not entry:
            raise InputError(
                f"{first.slide} and {entry.slide} have the same content ({first.path}, {entry.path}). "
                "Remove one, or list it in an --exclude file."
            )


def _attempted(work: Callable[[Entry], Entry], entry: Entry) -> Entry:
    """Whatever goes wrong with one slide becomes its status, and no more."""
    try:
        return work(entry)
    except Exception as error:  # decoders raise errors of every kind
        return entry.stopped_by(error)


def _or_end_the_worker(seconds: float, work: Callable[[Entry], Entry], entry: Entry) -> Entry:
    """faulthandler's timer needs no turn from the interpreter, which a looping library never gives back."""
    with Path(os.devnull).open("w") as nowhere:
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            return work(entry)
        finally:
            faulthandler.cancel_dump_traceback_later()


def _inspect(sources: Sources, slide_mpp: float | None, known_mpp: Mapping[str, float], entry: Entry) -> Entry:
    if not entry.path.exists():
        if sources.donors and sources.kind == "slides" and entry.identity:
            return entry  # the donors' results stand in for a slide that has gone
        raise SlideError(f"{entry.path} does not exist.")
    if sources.kind == "features":
        return _inspect_features(entry)
    identity = content_identity(slide_files(entry.path))
    with _open(entry, slide_mpp or known_mpp.get(identity)) as slide:
        return entry.with_(identity=identity, mpp=slide.mpp, simulated=slide.simulated)


def _read_bag(entry: Entry, source: BagSource, spare_bytes: int) -> Bag:
    if source == "tiles":
        return read_bag(entry.files.get("features", entry.path), spare_bytes)
    with open_features(entry.files["views"]) as file:
        first_column = file.features.shape[1] // 2 if source == "meso" else 0
    bag = read_bag(entry.files["views"], spare_bytes, slice(first_column, None))
    return replace(bag, space=bag.space.model_copy(update={"bag": source}))


def _open(entry: Entry, slide_mpp: float | None) -> Slide:
    """--slide-mpp fills in for files that state no pixel size. It must not overrule a 40x scan among 20x ones."""
    try:
        return open_slide(entry.path, entry.given_mpp)
    except PixelSizeError:
        if slide_mpp is None:
            raise
        return open_slide(entry.path, slide_mpp)


def _inspect_features(entry: Entry) -> Entry:
    with open_features(entry.path) as file:
        if not len(file.features):
            raise UnsuitableSlideError(f"{entry.path.name} holds no tiles.")
        file_identity = content_identity([entry.path])
        return entry.with_(
            identity=str(file.facts.get("slide_identity", file_identity)),
            file_identity=file_identity,
            mpp=float(file.facts["mpp"]) if "mpp" in file.facts else None,
            simulated=bool(file.facts.get("simulated")),
            measures={"tiles": len(file.features)},
            has_coordinates=file.coords is not None,
        )
