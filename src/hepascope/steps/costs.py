"""What extraction would cost: each step's work is counted on every slide, and timed for a moment on the largest."""

import time
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from hepascope.features import views
from hepascope.models.catalogue import Need
from hepascope.nuclei.windows import MARGIN_UM, plan
from hepascope.runtime.cores import MOST_THREADS, cpu_count
from hepascope.runtime.device import choose_device
from hepascope.runtime.inference import side_by_side
from hepascope.settings import Settings, TileSettings
from hepascope.slides.slide import Slide, open_slide
from hepascope.slides.stain import TARGET, normalise_stain
from hepascope.slides.survey import Survey, survey_slide
from hepascope.slides.tiling import read_tiles, tile_grid
from hepascope.slides.windows import WINDOW_UM, choose_windows, window_at
from hepascope.steps.readers import Readers
from hepascope.steps.sources import Entry
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.tissue_extractor import fine_tiles
from hepascope.tissue.pool import POOL_TILES
from hepascope.tissue.tumour import outlined_tumour

STEP_NAMES: dict[Need, str] = {
    "bag": "tiles",
    "tissue": "tissue",
    "fine map": "fine map",
    "views": "views",
    "graphs": "nuclei",
}
TRIAL_S = 1.5
_SHEETS_BYTES = 5_000_000  # a contact sheet for each class, however many slides there are
_PICTURE_BYTES, _POOL_BYTES_PER_PIXEL, _MAP_BYTES_PER_TILE, _NUCLEUS_BYTES = 250_000, 0.6, 25, 75


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Workload:
    """One slide's. A count is 0 if no step needs it."""

    entry: Entry
    steps: Set[Need]  # those still to do, where "bag" stands for the tile features
    survey_s: float
    tiles: int
    fine_tiles: int
    windows: int
    searched_um2: float  # for nuclei, with each patch's margin
    measures: Mapping[str, float]


def count_work(entry: Entry, steps: Set[Need], readers: Readers, tiles: TileSettings) -> Workload:
    """Tumour that a network or a map has yet to find is taken to be all tissue."""
    with open_slide(entry.path, entry.mpp) as slide:
        started = time.perf_counter()
        survey = survey_slide(slide)
        survey_s, counts = time.perf_counter() - started, {"tiles": 0, "windows": 0}
        if steps & {"bag", "tissue"}:
            counts["tiles"] = len(tile_grid(slide, survey, tiles))
        fine = len(tile_grid(slide, survey, fine_tiles(tiles))) if "fine map" in steps else 0
        xy_um = np.empty((0, 2))
        if steps & {"views", "graphs"}:
            outline = readers.tumour.outline_of(entry) if readers.tumour else None
            xy_um = choose_windows(survey, outlined_tumour(outline, slide) if outline else None)
            counts["windows"] = len(xy_um)
    patches = plan(survey.region, (0, 0), [window_at(*xy) for xy in xy_um.tolist() if "graphs" in steps])
    searched_um2 = sum(box.grown(MARGIN_UM).area_um2 for boxes in patches.values() for box in boxes)
    measures = survey.measures | {name: count for name, count in counts.items() if count}
    return Workload(entry, steps, survey_s, counts["tiles"], fine, len(xy_um), searched_um2, measures)


def estimate_costs(work: Sequence[Workload], readers: Readers, tiles: TileExtractor) -> dict[str, Cost]:
    """By step. Nuclei that are imported are not estimated."""
    largest = max(work, key=lambda each: each.measures["tissue_mm2"]).entry
    with open_slide(largest.path, largest.mpp) as slide:
        trial, costs = _Trial(slide, survey_slide(slide), readers, tiles), {}
        rates = {"bag": trial.tiles, "tissue": trial.tissue, "fine map": trial.fine_map, "views": trial.views}
        if readers.nuclei and readers.nuclei.weights:
            rates["graphs"] = trial.nuclei
        for need, name in STEP_NAMES.items():
            if need in rates and (own := [each for each in work if need in each.steps]):
                seconds, size_bytes = rates[need](own)
                costs[name] = Cost(seconds + sum(each.survey_s for each in own), size_bytes / 1e6)
    return costs


@dataclass
class _Trial:
    """Each step's method gives the seconds and bytes of some slides' work."""

    slide: Slide
    survey: Survey
    readers: Readers
    extractor: TileExtractor

    @property
    def settings(self) -> Settings:
        return self.extractor.settings

    def tiles(self, work: Sequence[Workload]) -> tuple[float, float]:
        tiles, (tile_s, row_bytes) = sum(each.tiles for each in work), self._rate(self.extractor.engine)
        return tiles * tile_s, tiles * (row_bytes + 16) + len(work) * _PICTURE_BYTES

    def tissue(self, work: Sequence[Workload]) -> tuple[float, float]:
        tiles, pooled = sum(each.tiles for each in work), sum(min(each.tiles, POOL_TILES) for each in work)
        seconds = pooled * self._rate(lambda pixels: normalise_stain(pixels, TARGET))[0]
        if engine := self._pasegnet():
            seconds += tiles * self._rate(engine)[0]
        pool_bytes = pooled * _POOL_BYTES_PER_PIXEL * self.settings.tiles.size_px**2
        return seconds, _SHEETS_BYTES + pool_bytes + tiles * _MAP_BYTES_PER_TILE + len(work) * _PICTURE_BYTES

    def fine_map(self, work: Sequence[Workload]) -> tuple[float, float]:
        tiles, pasegnet = sum(each.fine_tiles for each in work), self._pasegnet()
        rate = self._rate(pasegnet, fine_tiles(self.settings.tiles)) if pasegnet else self._rate(self.extractor.engine)
        return tiles * rate[0], tiles * _MAP_BYTES_PER_TILE

    def views(self, work: Sequence[Workload]) -> tuple[float, float]:
        windows = sum(each.windows for each in work)
        window_s, row_bytes = self._rate(views.view_encoder(self.extractor.engine), views.READ)
        if self.readers.tumour and (network := self.readers.tumour.network):
            from hepascope.tissue import deeplab

            window_s += self._rate(network.engine(choose_device(self.settings.device)), deeplab.READ)[0]
        return windows * window_s, windows * (row_bytes + 16) + len(work) * _PICTURE_BYTES

    def nuclei(self, work: Sequence[Workload]) -> tuple[float, float]:
        """On ever larger squares, until one takes long enough to tell. The first only warms the code up."""
        from hepascope.nuclei.segment import load_segmenter
        from hepascope.nuclei.slide import measure_windows

        segmenter, region = load_segmenter(self.settings.nuclei_network, self.settings.device), self.survey.region
        xy_um = choose_windows(self.survey, None)
        window = window_at(*xy_um[self.survey.tissue_in(xy_um + WINDOW_UM / 4, WINDOW_UM / 2).argmax()].tolist())
        for number, side_um in enumerate((48, 96, 256, WINDOW_UM)):
            patches = plan(region, window[:2], [window.grown((side_um - WINDOW_UM) / 2)])
            started = time.perf_counter()
            found = measure_windows(
                self.slide, region, patches, lambda rgb, _: segmenter(rgb, rgb.shape[:2]), segmenter.mpp
            )
            nuclei, seconds = sum(len(table) for _, table in found), time.perf_counter() - started
            if number and seconds > TRIAL_S:
                break
        tried_um2 = sum(box.grown(MARGIN_UM).area_um2 for boxes in patches.values() for box in boxes)
        scale = sum(each.searched_um2 for each in work) / tried_um2
        return scale * seconds, scale * nuclei * _NUCLEUS_BYTES

    def _pasegnet(self) -> Callable[[np.ndarray], np.ndarray] | None:
        tissue = self.readers.tissue
        is_used = tissue and tissue.classifier.card.source == "PaSegNet"
        return tissue.extractor(self.extractor).engine if tissue and is_used else None

    def _rate(self, work: Callable[[np.ndarray], np.ndarray], tiles: TileSettings | None = None) -> tuple[float, int]:
        """The seconds that reading and working on one tile take, and the bytes of its result as float16."""
        tiles = tiles or self.settings.tiles
        xy_level0 = tile_grid(self.slide, self.survey, tiles)
        row_bytes = 2 * work(self.slide.read(0, 0, tiles.size_px, tiles.mpp)[None]).size
        started, timed, threads = time.perf_counter(), 0, min(cpu_count(), MOST_THREADS)
        with (
            closing(read_tiles(self.slide, xy_level0, tiles)) as batches,
            closing(side_by_side(lambda batch: len(work(batch.pixels)), batches, threads)) as results,
        ):
            for done, result in enumerate(results, 1):
                timed, seconds = timed + result.result(), time.perf_counter() - started
                if seconds > TRIAL_S and done % threads == 0:  # no thread's batch is then half done
                    break
        return seconds / timed, row_bytes
