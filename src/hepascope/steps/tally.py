"""Progress through slides, which workers on any machine report through the study folder."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study

NOTE_EVERY_S = 1.0


@dataclass
class ShareNotes:
    """A file for each slide in flight, with the share of it that is done. Losing one only stalls the bar."""

    study: Study
    written_at: float = field(default_factory=time.monotonic)

    @property
    def folder(self) -> Path:
        return self.study.root / "records"

    def path(self, slide: str) -> Path:
        return self.folder / f".partial-share-{fingerprint(slide)}"

    def write(self, slide: str, share: float) -> None:
        if time.monotonic() - self.written_at > NOTE_EVERY_S:
            self.written_at = time.monotonic()
            with suppress(OSError):
                self.folder.mkdir(exist_ok=True)
                self.path(slide).write_text(str(share))


class Tally:
    """Moves a bar on which each slide counts by its size."""

    def __init__(self, study: Study, sizes: Mapping[str, int], advance: Callable[[float], None]) -> None:
        self._notes, self._sizes, self._advance = ShareNotes(study), sizes, advance
        self._reached = dict.fromkeys(sizes, 0.0)
        self._slide_of = {self._notes.path(slide): slide for slide in sizes}

    def reach(self, slide: str, share: float) -> None:
        self._advance(max(0, share - self._reached[slide]) * self._sizes[slide])
        self._reached[slide] = max(share, self._reached[slide])

    def read_notes(self) -> None:
        for path in self._slide_of.keys() & self._notes.folder.glob(".partial-share-*"):
            with suppress(OSError, ValueError):
                self.reach(self._slide_of[path], float(path.read_text()))

    def finish(self, slide: str) -> None:
        self.reach(slide, 1)
        self._notes.path(slide).unlink(missing_ok=True)
