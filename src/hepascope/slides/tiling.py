"""The grid of tissue tiles, and reading it in batches with a verdict on each tile."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.runtime.cores import MOST_THREADS, ahead, cpu_count
from hepascope.settings import TileSettings
from hepascope.slides import quality
from hepascope.slides.backend import GLASS
from hepascope.slides.regions import grid_corners
from hepascope.slides.slide import Slide
from hepascope.slides.survey import MAX_UNREADABLE_SHARE, Survey

STEP_VERSION = 1
"""Raised whenever a change in this package alters which tiles are chosen or their pixels."""

MAX_INK = 0.02
_MAX_ENLARGEMENT = 4.5
_BATCH_TILES = 32
_BATCH_PIXELS = 8_000_000
_REFERENCE_TILES = 24
_CORRUPT_BLOCK_TILES = 9  # one corrupt block of the file can touch this many tiles, and must not fail a small slide


class Verdict(IntEnum):
    OK = 0
    BLURRED = 1
    FOLDED = 2
    UNREADABLE = 3


@dataclass(frozen=True)
class TileBatch:
    index: np.ndarray
    """(n,) rows of `xy_level0`."""
    pixels: np.ndarray
    """(n, size, size, 3) uint8 RGB; white where unreadable."""
    verdict: np.ndarray
    """(n,) uint8 values of `Verdict`."""
    reading_s: float


def require_resolution(slide: Slide, tiles: TileSettings) -> None:
    if slide.mpp > _MAX_ENLARGEMENT * tiles.mpp:
        raise UnsuitableSlideError(
            f"{slide.path.name} has {slide.mpp:.3g} µm/px, too coarse for tiles at {tiles.mpp:g} µm/px. "
            "Use the full-resolution scan, or correct the pixel size with --slide-mpp."
        )


def tile_grid(slide: Slide, survey: Survey, tiles: TileSettings) -> np.ndarray:
    """Top-left corners (N, 2) int64, as x and y in level-0 pixels and in raster order, of the tiles on clean tissue.

    Tile (column, row) starts at that multiple of `tiles.size_um` from the level-0 origin, to the nearest stored pixel.
    """
    require_resolution(slide, tiles)
    size_um, origin_um = tiles.size_um, np.array(survey.origin_um)
    grid_um = grid_corners(survey.region.extent, size_um)
    xy_um = grid_um.reshape(-1, 2)
    tissue = survey.tissue_in(xy_um, size_um) * (survey.ink_in(xy_um, size_um) <= MAX_INK)
    if not tissue.any():
        raise UnsuitableSlideError(f"{slide.path.name} has no tile of tissue that is free of ink.")
    keep = tissue >= tiles.min_tissue - 1e-9

    # A fragment that would fill enough of a tile is not lost just because grid lines cut it up.
    _, _, stats, _ = cv2.connectedComponentsWithStats(survey.tissue.view(np.uint8))
    first, numbers = np.floor(origin_um / size_um), np.arange(len(xy_um)).reshape(grid_um.shape[:2])
    for x, y, width, height, area in stats[1:]:
        if area * survey.mpp**2 >= tiles.min_tissue * size_um**2:
            corners_um = origin_um + np.array([[x + 0.5, y + 0.5], [x + width - 0.5, y + height - 0.5]]) * survey.mpp
            (left, top), (right, bottom) = (corners_um // size_um - first).astype(int)
            touched = numbers[top : bottom + 1, left : right + 1].ravel()
            best = touched[tissue[touched].argmax()]
            keep[best] = tissue[best] > 0
    keep[tissue.argmax()] = True

    downsample = np.array(slide.downsample_for(tiles.mpp))
    return np.rint(np.rint(xy_um[keep] / slide.mpp / downsample) * downsample).astype(np.int64)


def read_tiles(
    slide: Slide, xy_level0: np.ndarray, tiles: TileSettings, among: np.ndarray | None = None
) -> Generator[TileBatch]:
    """Every tile once, in raster order, read a few batches ahead of the caller.

    In that order neighbours find the blocks they share still decoded. Raises SlideError once more than
    MAX_UNREADABLE_SHARE of the tiles have proved unreadable. Tiles picked from `among`, a larger grid in raster
    order, are judged as they would be there.
    """
    xy_um = np.reshape(xy_level0, (-1, 2)) * slide.mpp
    order = np.lexsort(xy_um.T)
    if not len(order):
        return
    grid_um = xy_um[order] if among is None else among * slide.mpp
    stain = _typical_stain(slide, grid_um, tiles)
    batch_size = int(np.clip(_BATCH_PIXELS // tiles.size_px**2, 1, _BATCH_TILES))
    allowed = max(MAX_UNREADABLE_SHARE * len(grid_um), min(_CORRUPT_BLOCK_TILES, len(grid_um) // 4))
    unreadable = 0
    batches = np.split(order, range(batch_size, len(order), batch_size))
    threads = min(MOST_THREADS, cpu_count())
    with closing(ahead(lambda index: _read_batch(slide, xy_um, index, tiles, stain), batches, threads)) as reads:
        for read in reads:
            batch = read.result()
            unreadable += int(np.count_nonzero(batch.verdict == Verdict.UNREADABLE))
            if unreadable > allowed:
                raise SlideError(
                    f"{slide.path.name} is damaged: more than {MAX_UNREADABLE_SHARE:.0%} of its {len(order)} tiles "
                    "cannot be read. Copy or export the slide again."
                )
            yield batch


def _typical_stain(slide: Slide, xy_um: np.ndarray, tiles: TileSettings) -> np.ndarray:
    sample = []
    for x_um, y_um in xy_um[:: -(-len(xy_um) // _REFERENCE_TILES)].tolist():
        with suppress(SlideError):
            sample.append(slide.read(x_um, y_um, tiles.size_px, tiles.mpp))
    return quality.typical_stain(sample, tiles.mpp)


def _read_batch(
    slide: Slide, xy_um: np.ndarray, index: np.ndarray, tiles: TileSettings, stain: np.ndarray
) -> TileBatch:
    started = time.perf_counter()
    pixels = np.empty((len(index), tiles.size_px, tiles.size_px, 3), np.uint8)
    verdict = np.full(len(index), Verdict.OK, np.uint8)
    for row, (x_um, y_um) in enumerate(xy_um[index].tolist()):
        try:
            pixels[row] = slide.read(x_um, y_um, tiles.size_px, tiles.mpp)
        except SlideError:
            pixels[row], verdict[row] = GLASS, Verdict.UNREADABLE
            continue
        if quality.fold_share(pixels[row], tiles.mpp, stain) > quality.MAX_FOLD_SHARE:
            verdict[row] = Verdict.FOLDED
        elif quality.sharpness(pixels[row], tiles.mpp, slide.mpp) < quality.MIN_SHARPNESS:
            verdict[row] = Verdict.BLURRED
    return TileBatch(index, pixels, verdict, time.perf_counter() - started)
