"""What a study or a folder of predictions holds for each slide. Nothing here extracts or trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np

from hepascope.errors import InputError, SlideError
from hepascope.explain.heat import Heat, Kind, load_heat
from hepascope.features.files import open_features
from hepascope.nuclei.storage import NucleiFile
from hepascope.slides.discover import slide_files
from hepascope.slides.slide import Slide, open_slide
from hepascope.steps.extraction import read_record
from hepascope.steps.setup import Location, existing_study
from hepascope.steps.sources import Entry, Sources, stored_list
from hepascope.steps.tissue import TissueSource, chosen_tissue
from hepascope.store.fingerprint import content_identity
from hepascope.store.study import Study, file_stem
from hepascope.tissue.maps import TissueMap, load_map, map_from_features, tile_geometry


class MovedSlideError(SlideError):
    """The slide's file is no longer where the study found it."""


@dataclass(frozen=True, eq=False)
class StoredStudy:
    study: Study
    kind: str  # "study" or "predictions"
    sources: Sources

    @classmethod
    def at(cls, folder: Location) -> StoredStudy:
        study = existing_study(folder)
        kind, listed = study.manifest().get("kind"), stored_list(study)
        if kind not in ("study", "predictions") or listed is None:
            raise InputError(f"{study.root} holds no slides' results. Give the --out of `extract`, `run` or `predict`.")
        return cls(study, kind, Sources(listed.kind, listed.entries, listed.donors_of(study)))

    @property
    def homes(self) -> Sequence[Study]:
        return [self.study, *self.sources.donors]

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {entry.slide: entry for entry in self.sources.entries}

    @cached_property
    def tissue(self) -> TissueSource | None:
        """The classes in use. Those of predictions are the model's, whatever the slides' own study was taught."""
        return chosen_tissue(self.homes) if self.kind == "study" else None

    def slide(self, name: str) -> StoredSlide:
        if name not in self.entries:
            raise InputError(f"{self.study.root} has no slide called {name}.")
        return StoredSlide(self, self.entries[name])


@dataclass(frozen=True, eq=False)
class StoredSlide:
    """A result that the study lacks is None."""

    of: StoredStudy
    entry: Entry

    def open(self) -> Slide:
        """Only the very slide that the results came from."""
        entry = self.entry
        if self.of.sources.kind == "features":
            raise SlideError("This study was made from feature files, so it has no slides to show.")
        if not entry.identity:
            raise SlideError(f"{entry.path.name} was not used. slides.csv says why.")
        if not entry.path.exists():
            raise MovedSlideError(f"The slide is no longer at {entry.path}.")
        if content_identity(slide_files(entry.path)) != entry.identity:
            raise MovedSlideError(f"The file at {entry.path} is no longer the slide that was studied.")
        return open_slide(entry.path, entry.mpp)

    @cached_property
    def features_path(self) -> Path | None:
        return self._made_by("tiles", lambda home: home.tiles(self.entry.slide))

    @cached_property
    def tiles(self) -> tuple[np.ndarray, float] | None:
        """Top-left corners (N, 2) and the side, in µm."""
        return _squares(self.features_path)

    @cached_property
    def windows(self) -> tuple[np.ndarray, float] | None:
        """As `tiles`, of ARGUS's windows."""
        return _squares(self._made_by("views", lambda home: home.views(self.entry.slide)))

    @cached_property
    def tissue_map(self) -> TissueMap | None:
        """Classes taught in the viewer have no stored maps until the next run, and are mapped on the spot."""
        source, name = self.of.tissue, f"{file_stem(self.entry.slide)}.h5"

        def stored(home: Study) -> Path | None:
            folders = home.root.glob(f"tissue/{source.classifier.id if source else '*'}/maps")
            paths = [folder / name for folder in folders if (folder / name).is_file()]
            return max(paths, key=lambda path: path.stat().st_mtime, default=None)

        if path := self._made_by("tissue", stored):
            return load_map(path)
        if source and source.classifier.card.space and self.features_path:
            return map_from_features(source.classifier, self.features_path)
        return None

    @cached_property
    def heats(self) -> list[Heat]:
        found = (load_heat(self.of.study.explanations, kind, self.entry.slide) for kind in get_args(Kind))
        return list(filter(None, found))

    @cached_property
    def nuclei(self) -> NucleiFile | None:
        """Of all tissue, or else of ARGUS's windows."""
        slide = self.entry.slide
        path = self._made_by("nuclei", lambda home: home.nuclei(slide)) or self._made_by(
            "window-nuclei", lambda home: home.root / "nuclei" / "windows" / home.nuclei(slide).name
        )
        return NucleiFile(path) if path else None

    def _made_by(self, step: str, path_in: Callable[[Study], Path | None]) -> Path | None:
        """A file that was made from this slide, and not from an earlier one of its name."""
        for home in self.of.homes:
            record = read_record(home.record(step, self.entry.slide))
            if record and record.identity == self.entry.identity and (path := path_in(home)) and path.is_file():
                return path
        return None


def patient_page(predictions: Study, patient: str) -> Path:
    return predictions.root / "patients" / f"{file_stem(patient)}.html"


def _squares(features: Path | None) -> tuple[np.ndarray, float] | None:
    if features is None:
        return None
    with open_features(features) as file:
        xy_level0, mpp, side_um = tile_geometry(features, file)
    return xy_level0 * mpp, side_um
