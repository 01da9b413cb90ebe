"""Running one kind of extraction on the slides that lack it, so that a killed run loses at most one slide."""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.report.wording import counted
from hepascope.runtime.progress import progress, say
from hepascope.settings import Settings, Strict
from hepascope.slides.discover import slide_files
from hepascope.steps.sources import Entry, usable
from hepascope.steps.tally import ShareNotes, Tally
from hepascope.store.atomic import write_text
from hepascope.store.study import Study

OnShare = Callable[[float], None]
# The errors of writing, which no slide is to blame for: no space, over quota, read-only, and not allowed.
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
FULL_DISK_BYTES = 100 * 2**20
CRASHED = "It crashed its worker, or hung, each time: it is damaged, or needs more memory. Copy or export it again."


class Record(Strict):
    """Written after a step's files for a slide, which it vouches for. A failure leaves none, and so is tried again."""

    fingerprint: str
    identity: str
    skipped_because: str = ""
    measures: dict[str, float] = {}
    sizes: dict[str, int] = {}  # of the files, by which one that was lost or cut short is made again


class Extractor(ABC):
    step: ClassVar[str]
    title: ClassVar[str]
    cores_beside_a_gpu: ClassVar[int] = 4  # that one slide's reading and measuring can keep busy

    if TYPE_CHECKING:  # a field of some extractors, and a property of others

        @property
        def settings(self) -> Settings: ...

    def __getstate__(self) -> dict[str, object]:
        """A worker gets the extractor's fields, and loads its own networks."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    @abstractmethod
    def fingerprint(self, entry: Entry) -> str: ...

    @abstractmethod
    def files(self, slide: str, study: Study) -> dict[str, Path]:
        """What the step writes for a slide, by the name under which an entry lists it."""

    @abstractmethod
    def prepare(self) -> None:
        """Load what all slides share. An error here is the run's, and not each slide's."""

    @abstractmethod
    def write(self, entry: Entry, files: dict[str, Path], on_share: OnShare) -> dict[str, float]:
        """Make the slide's files, and return its measures for slides.csv."""

    def remark(self, extracted: Sequence[Entry]) -> str | None:
        """What to say of the slides that were just done."""
        return None

    def extract_missing(self, entries: Sequence[Entry], study: Study, donors: Sequence[Study]) -> list[Entry]:
        done = self.done(entries, (study, *donors))
        sizes = {entry.slide: _size_bytes(entry.path) for entry in usable(entries) if entry.slide not in done}
        say(f"{self.title}: {counted(len(done), 'slide')} already done, {len(sizes)} to do.")
        if to_do := [entry for entry in entries if entry.slide in sizes]:
            from hepascope.steps.sharing import for_slides  # it asks PyTorch, which is slow to import, for the device

            executor = for_slides(self.settings, study, len(to_do), len(usable(entries)), self.cores_beside_a_gpu)
            with progress(self.title, sum(sizes.values())) as advance:
                tally = Tally(study, sizes, advance)
                task = _SlideTask(self, study, tally.reach if executor.is_this_process else None)
                for entry, result in executor.map(task, to_do, tally.read_notes):
                    done[entry.slide] = result if isinstance(result, Entry) else entry.stopped_by(SlideError(CRASHED))
                    tally.finish(entry.slide)
            if remark := self.remark([done[slide] for slide in sizes]):
                say(remark)
        return [done.get(entry.slide, entry) for entry in entries]

    def with_stored(self, entries: Sequence[Entry], studies: Sequence[Study]) -> list[Entry]:
        """The entries with whatever results are stored. Nothing is extracted."""
        done = self.done(entries, studies)
        return [done.get(entry.slide, entry) for entry in entries]

    def done(self, entries: Sequence[Entry], studies: Sequence[Study]) -> dict[str, Entry]:
        """By slide, the entries whose results are stored."""
        # Reversed, so that the first study that holds a slide's results has the last word.
        found = (self._stored(entry, study) for study in reversed(studies) for entry in usable(entries))
        return {entry.slide: entry for entry in found if entry}

    def _stored(self, entry: Entry, study: Study) -> Entry | None:
        """The entry with its results, if `study` holds them for this very slide and these settings."""
        record, files = read_record(study.record(self.step, entry.slide)), self.files(entry.slide, study)
        if record is None or record.fingerprint != self.fingerprint(entry):
            return None
        if record.skipped_because:
            return entry.stopped_by(UnsuitableSlideError(record.skipped_because))
        if record.sizes != _file_sizes(files):
            return None
        return entry.with_(measures=entry.measures | record.measures, files=entry.files | files)

    def extract(self, entry: Entry, study: Study, on_share: OnShare) -> Entry:
        if not entry.path.exists():  # what was once made from it may be all that is left of it
            return entry.stopped_by(SlideError(f"{entry.path} does not exist. Give the folder that it is in now."))
        record_path, files = study.record(self.step, entry.slide), self.files(entry.slide, study)
        for outdated in (record_path, *files.values()):
            outdated.unlink(missing_ok=True)
        record = Record(fingerprint=self.fingerprint(entry), identity=entry.identity)
        try:
            measures = self.write(entry, files, on_share)
            record = record.model_copy(update={"measures": measures, "sizes": _file_sizes(files)})
        except UnsuitableSlideError as error:
            record = record.model_copy(update={"skipped_because": str(error)})
        except Exception as error:  # decoders raise errors of every kind
            _raise_if_disk_error(error, study)
            return entry.stopped_by(error)
        write_text(record_path, record.model_dump_json())
        return self._stored(entry, study) or entry


@dataclass(frozen=True)
class _SlideTask:
    extractor: Extractor
    study: Study
    tell: Callable[[str, float], None] | None  # in a worker, progress is told through a note in the study

    def __call__(self, entry: Entry) -> Entry:
        self.extractor.prepare()
        reached, tell = 0.0, self.tell or ShareNotes(self.study).write

        def on_share(share: float) -> None:
            nonlocal reached
            tell(entry.slide, reached := reached + share)

        return self.extractor.extract(entry, self.study, on_share)


def with_earlier_measures(entries: Sequence[Entry], study: Study) -> list[Entry]:
    """Add what other steps measured on the same slides, so that slides.csv does not forget it."""
    steps = [folder.name for folder in study.root.glob("records/*/")]
    completed = []
    for entry in entries:
        records = filter(None, (read_record(study.record(step, entry.slide)) for step in steps))
        earlier = {
            key: value for each in records if each.identity == entry.identity for key, value in each.measures.items()
        }
        completed.append(entry.with_(measures=earlier | entry.measures))
    return completed


def _raise_if_disk_error(error: BaseException, study: Study) -> None:
    """A run that blamed the slide would go on to train without it."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in DISK_ERRORS:
            raise cause
        cause = cause.__context__
    if shutil.disk_usage(study.root).free < FULL_DISK_BYTES:  # not every library passes the error's number on
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(study.root)) from error


def _file_sizes(files: dict[str, Path]) -> dict[str, int]:
    return {role: path.stat().st_size for role, path in files.items() if path.is_file()}


def read_record(path: Path) -> Record | None:
    try:
        return Record.model_validate_json(path.read_bytes())
    except OSError, ValueError:
        return None


def _size_bytes(path: Path) -> int:
    """A slide's weight in the bar: compressed size follows the amount of tissue."""
    return sum(file.stat().st_size for file in slide_files(path)) if path.exists() else 1
