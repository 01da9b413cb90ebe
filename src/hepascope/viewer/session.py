"""What the viewer holds between requests: the study as last read, and the few slides that are open."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from hepascope.slides.slide import Slide
from hepascope.slides.survey import Survey, survey_slide
from hepascope.steps.setup import Location
from hepascope.steps.stored import StoredSlide, StoredStudy
from hepascope.store.fingerprint import fingerprint

_OPEN_SLIDES = 6


def once[Result](make: Callable[[], Result]) -> Callable[[], Result]:
    """A screenful of tiles asks at the same moment, and all but the first wait for its answer."""
    lock, cached = threading.Lock(), cache(make)

    def shared() -> Result:
        with lock:
            return cached()

    return shared


@dataclass(frozen=True, eq=False)
class Shown:
    results: StoredSlide
    slide: Slide
    survey: Callable[[], Survey]


class Session:
    def __init__(self, folder: Location) -> None:
        self.stored = StoredStudy.at(folder)
        self.key = fingerprint(str(self.stored.study.root))
        self.writing = threading.Lock()
        self._shown: dict[str, Shown] = {}  # the one used last is last
        self._opening = threading.Lock()

    def refresh(self) -> None:
        self.stored = StoredStudy.at(self.stored.study.root)

    def shown(self, name: str) -> Shown:
        with self._opening:
            shown = self._shown.get(name)
            if shown is None or shown.results.of is not self.stored:
                shown = self._opened(self.stored.slide(name), self._shown.pop(name, None))
            self._shown.pop(name, None)
            self._shown[name] = shown
            if len(self._shown) > _OPEN_SLIDES:
                self._shown.pop(next(iter(self._shown))).slide.close()
            return shown

    def close(self) -> None:
        while self._shown:
            self._shown.popitem()[1].slide.close()

    @staticmethod
    def _opened(results: StoredSlide, earlier: Shown | None) -> Shown:
        """New results on an unchanged slide keep its open file and its survey."""
        if earlier and earlier.results.entry == results.entry and results.entry.path.exists():
            return Shown(results, earlier.slide, earlier.survey)
        if earlier:
            earlier.slide.close()
        slide = results.open()
        return Shown(results, slide, once(lambda: survey_slide(slide)))
