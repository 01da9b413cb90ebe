"""The `nuclei` step: each slide's nuclei, found by a network or taken from another tool's JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hepascope.errors import InputError, SlideError
from hepascope.nuclei import slide as nuclei_step
from hepascope.nuclei.imported import import_nuclei
from hepascope.nuclei.instances import Segmenter
from hepascope.nuclei.segment import load_segmenter
from hepascope.nuclei.stored import SlideWindows
from hepascope.settings import Settings
from hepascope.slides import tiling
from hepascope.slides.regions import Box
from hepascope.slides.slide import open_slide
from hepascope.slides.survey import survey_slide
from hepascope.steps.extraction import Extractor, OnShare
from hepascope.steps.sources import Entry
from hepascope.steps.view_extractor import ViewExtractor
from hepascope.store.fingerprint import content_identity, fingerprint
from hepascope.store.study import Study

# Where HoVer-Net and CellViT leave a slide's nuclei, below their output folder.
JSON_NAMES = ("{}.json", "json/{}.json", "{}_cells.json", "{}/cells.json", "{}/cell_detection/cells.json")


@dataclass(frozen=True)
class NucleiExtractor(Extractor):
    settings: Settings
    step = "nuclei"
    title = "Nuclei"
    counted_as = "nuclei"
    cores_beside_a_gpu = nuclei_step.MOST_AT_ONCE

    def __post_init__(self) -> None:
        """A wrong folder or checkpoint is refused before any other step's long work."""
        if self.settings.nuclei_json is None:
            self.prepare()
        elif not self.settings.nuclei_json.is_dir():
            raise InputError(f"--nuclei-json {self.settings.nuclei_json} is not a folder. Give the one with the files.")

    @cached_property
    def segmenter(self) -> Segmenter:
        return load_segmenter(self.settings.nuclei_network, self.settings.device)

    def fingerprint(self, entry: Entry) -> str:
        source: object = (
            (content_identity(self._json_files(entry)[:1]), self.settings.nuclei_json_mpp)
            if self.settings.nuclei_json
            else self.segmenter.digest
        )
        return fingerprint(entry.identity, entry.mpp, source, tiling.STEP_VERSION, nuclei_step.STEP_VERSION)

    def files(self, slide: str, study: Study) -> dict[str, Path]:
        return {"nuclei": study.nuclei(slide)}

    def prepare(self) -> None:
        if self.settings.nuclei_json is None:
            _ = self.segmenter

    def write(self, entry: Entry, files: dict[str, Path], on_share: OnShare) -> dict[str, float]:
        folder, sources = self.settings.nuclei_json, self._json_files(entry)
        if folder and not sources:
            raise SlideError(f"{folder} has none of {', '.join(name.format(entry.slide) for name in JSON_NAMES)}.")
        unreadable: list[float] = []
        output = files["nuclei"], self.fingerprint(entry), on_share
        options: dict[str, Any] = {"within": self.boxes(entry), "on_unreadable": unreadable.append}
        with open_slide(entry.path, entry.mpp) as slide:
            survey = survey_slide(slide)
            if folder:
                source_mpp = self.settings.nuclei_json_mpp
                counts = import_nuclei(slide, survey, sources[0], *output, source_mpp=source_mpp, **options)
            else:
                counts = nuclei_step.segment_slide(slide, survey, self.segmenter, *output, **options)
        return {**survey.measures, self.counted_as: sum(counts.values()), "nuclei_unreadable_share": sum(unreadable)}

    def boxes(self, entry: Entry) -> list[Box] | None:
        """Where to search, or None for all tissue."""
        return None

    def _json_files(self, entry: Entry) -> list[Path]:
        folder = self.settings.nuclei_json
        return [path for name in JSON_NAMES if folder and (path := folder / name.format(entry.slide)).is_file()]


@dataclass(frozen=True)
class WindowNucleiExtractor(NucleiExtractor):
    """Only the nuclei in ARGUS's windows. They have their own files, which never pass for those of all tissue."""

    views: ViewExtractor
    step = "window-nuclei"
    title = "Nuclei in windows"
    counted_as = "window_nuclei"

    def fingerprint(self, entry: Entry) -> str:
        return fingerprint(super().fingerprint(entry), self.views.windows_fingerprint(entry))

    def files(self, slide: str, study: Study) -> dict[str, Path]:
        whole = study.nuclei(slide)
        return {"nuclei": whole.parent / "windows" / whole.name}

    def boxes(self, entry: Entry) -> list[Box]:
        windows = SlideWindows(entry.files["views"])
        return [windows.box(window) for window in range(len(windows.xy_um))]

    def done(self, entries: Sequence[Entry], studies: Sequence[Study]) -> dict[str, Entry]:
        """The nuclei of all tissue serve any windows."""
        return NucleiExtractor(self.settings).done(entries, studies) | super().done(entries, studies)
