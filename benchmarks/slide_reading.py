"""Reading a slide's tissue as 224 px tiles at 0.5 µm/px, for speed.py. Each rate is the best of five turns."""

import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import openslide

from hepascope.settings import TileSettings
from hepascope.slides.slide import open_slide
from hepascope.slides.survey import survey_slide
from hepascope.slides.tiling import read_tiles, tile_grid

TILES = TileSettings()
RUNS = 5


def openslide_with_pillow(path: Path, xy_level0: np.ndarray) -> None:
    with openslide.OpenSlide(path) as slide:
        mpp = float(slide.properties["openslide.mpp-x"])
        level = slide.get_best_level_for_downsample(TILES.mpp / mpp)
        side = round(TILES.size_um / mpp / slide.level_downsamples[level])
        for corner in xy_level0.tolist():
            np.asarray(slide.read_region(corner, level, (side, side)).convert("RGB").resize((TILES.size_px,) * 2))


def slide_read(path: Path, xy_level0: np.ndarray) -> None:
    with open_slide(path) as slide:
        for x_um, y_um in (xy_level0 * slide.mpp).tolist():
            slide.read(x_um, y_um, TILES.size_px, TILES.mpp)


def read_tiles_with_verdicts(path: Path, xy_level0: np.ndarray) -> None:
    with open_slide(path) as slide:
        for _ in read_tiles(slide, xy_level0, TILES):
            pass


def seconds(reader: Callable[[Path, np.ndarray], None], path: Path, xy_level0: np.ndarray) -> float:
    start = time.perf_counter()
    reader(path, xy_level0)
    return time.perf_counter() - start


def rates(path: Path) -> list[float]:
    """Tiles a second: of OpenSlide with Pillow and of ours, on one thread, and of ours as an extraction reads."""
    cv2.setNumThreads(1)
    with open_slide(path) as slide:
        xy_level0 = tile_grid(slide, survey_slide(slide), TILES)
    readers = (openslide_with_pillow, slide_read, read_tiles_with_verdicts)
    best = np.min([[seconds(reader, path, xy_level0) for reader in readers] for _ in range(RUNS)], axis=0)
    return (len(xy_level0) / best).tolist()
