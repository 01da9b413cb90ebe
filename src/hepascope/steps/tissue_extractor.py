"""The `tissue` step: each slide's tissue map, its picture, and its pool of normalised tiles."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hepascope.features.files import open_features
from hepascope.features.tiles import encode_tiles
from hepascope.settings import Settings, TileSettings
from hepascope.slides import stain
from hepascope.slides.slide import open_slide
from hepascope.slides.survey import survey_slide
from hepascope.slides.tiling import tile_grid
from hepascope.steps.extraction import Extractor, OnShare
from hepascope.steps.sources import Entry
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.store.atomic import write_picture
from hepascope.store.fingerprint import content_identity, fingerprint
from hepascope.store.study import Study, file_stem
from hepascope.tissue import maps, pathfinder
from hepascope.tissue.classifier import TissueClassifier
from hepascope.tissue.pictures import draw_map
from hepascope.tissue.pool import write_pool

if TYPE_CHECKING:
    from hepascope.runtime.inference import Engine

FINE_TILE_PX = 150


@dataclass(frozen=True)
class TissueExtractor(Extractor):
    classifier: TissueClassifier
    tiles: TileExtractor
    maps_folder: Path | None  # of PathFinder's maps, if they stand in for a classifier
    step = "tissue"
    title = "Tissue maps"

    @property
    def settings(self) -> Settings:
        return self.tiles.settings

    @cached_property
    def engine(self) -> Engine:
        from hepascope.runtime.device import choose_device

        return pathfinder.pasegnet_engine(self.classifier, choose_device(self.settings.device))

    def fingerprint(self, entry: Entry) -> str:
        imported = content_identity(path for path in self._imported(entry) if path.is_file())
        return fingerprint(
            self.tiles.fingerprint(entry), self.classifier.id, imported, maps.STEP_VERSION, stain.STEP_VERSION
        )

    def files(self, slide: str, study: Study) -> dict[str, Path]:
        folder, stem = study.tissue(self.classifier.id), file_stem(slide)
        names = {"map": f"maps/{stem}.h5", "map_picture": f"maps/{stem}.jpg", "pool": f"pools/{stem}.h5"}
        return {role: folder / name for role, name in names.items()}

    def prepare(self) -> None:
        if self.classifier.card.source == "PaSegNet":
            _ = self.engine

    def write(self, entry: Entry, files: dict[str, Path], on_share: OnShare) -> dict[str, float]:
        tiles = self.settings.tiles
        with open_slide(entry.path, entry.mpp) as slide, open_features(entry.files["features"]) as file:
            xy_level0 = file.coords[:]
            profile = stain.fit_slide_stain(slide, xy_level0, tiles)
            if self.maps_folder:
                tissue_map = pathfinder.import_map(self._imported(entry)[0], slide)
            elif self.classifier.card.source == "PaSegNet":
                tissue_map = pathfinder.map_from_pixels(
                    self.classifier, self.engine, slide, xy_level0, profile, tiles, on_share
                )
            else:
                tissue_map = maps.map_from_features(self.classifier, entry.files["features"])
            write_pool(files["pool"], slide, tissue_map, profile, tiles)
            tissue_map.save(files["map"])
            write_picture(files["map_picture"], draw_map(tissue_map, survey_slide(slide)))
        return {}

    def _imported(self, entry: Entry) -> list[Path]:
        return [self.maps_folder / f"{entry.slide}.npy"] if self.maps_folder else []


@dataclass(frozen=True)
class FineMapExtractor(Extractor):
    """A second map of each slide, by the same classifier, from tiles of 150 pixels at the same pixel size."""

    tissue: TissueExtractor
    step = "fine-map"
    title = "Fine tissue maps"

    @property
    def settings(self) -> Settings:
        return self.tissue.settings

    def fingerprint(self, entry: Entry) -> str:
        return fingerprint(self.tissue.fingerprint(entry), FINE_TILE_PX)

    def files(self, slide: str, study: Study) -> dict[str, Path]:
        return {"fine_map": study.tissue(self.tissue.classifier.id) / "fine-maps" / f"{file_stem(slide)}.h5"}

    def prepare(self) -> None:
        (self.tissue.tiles if self.tissue.classifier.card.space else self.tissue).prepare()

    def write(self, entry: Entry, files: dict[str, Path], on_share: OnShare) -> dict[str, float]:
        classifier, tiles = self.tissue.classifier, self.settings.tiles
        fine = fine_tiles(tiles)
        with open_slide(entry.path, entry.mpp) as slide:
            xy_level0 = tile_grid(slide, survey_slide(slide), fine)
            profile = stain.fit_slide_stain(slide, xy_level0, fine)

            def classify(pixels: np.ndarray) -> np.ndarray:
                seen = stain.normalise_stain(pixels, profile) if tiles.normalise_stain else pixels
                return classifier.classify(self.tissue.tiles.engine(mirrored_to(seen, tiles.size_px)))

            if classifier.card.space:
                scored = encode_tiles(slide, xy_level0, fine, classify, on_share)
                found = maps.map_from_tiles(classifier, scored.features, scored.xy_level0 * slide.mpp, fine.size_um)
            else:
                engine = self.tissue.engine
                found = pathfinder.map_from_pixels(classifier, engine, slide, xy_level0, profile, fine, on_share)
        maps.require_tissue(found)
        found.save(files["fine_map"])
        return {}


def fine_tiles(tiles: TileSettings) -> TileSettings:
    return tiles.model_copy(update={"size_px": FINE_TILE_PX})


def mirrored_to(tiles: np.ndarray, side_px: int) -> np.ndarray:
    """Tiles (N, side, side, 3) mirrored outwards, or cut down, about their centres.

    The encoder then sees the size and the scale that the classifier was fitted on, and no neighbour's pixels.
    """
    pixels = np.pad(np.arange(tiles.shape[1]), side_px, mode="symmetric")
    pixels = pixels[(len(pixels) - side_px) // 2 :][:side_px]
    return np.ascontiguousarray(tiles[:, pixels[:, None], pixels])
