"""The first pass over a slide: find the tissue, judge each tile and encode the good ones."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.runtime.cores import MOST_THREADS
from hepascope.settings import TileSettings
from hepascope.slides.overlay import draw_overlay
from hepascope.slides.slide import Slide
from hepascope.slides.stain import fit_slide_stain, normalise_stain
from hepascope.slides.survey import Survey
from hepascope.slides.tiling import TileBatch, Verdict, read_tiles, tile_grid

STEP_VERSION = 1

Encode = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class EncodedTiles:
    features: np.ndarray  # (usable tiles, width) float16
    xy_level0: np.ndarray  # (usable tiles, 2)
    verdicts: np.ndarray  # (tiles asked for,)
    seconds: dict[str, float]  # of reading and of encoding, summed over threads


@dataclass(frozen=True, eq=False)
class EncodedSlide(EncodedTiles):
    overlay: np.ndarray
    measures: dict[str, float]


def encode_slide(
    slide: Slide, survey: Survey, encode: Encode, tiles: TileSettings, on_share: Callable[[float], None]
) -> EncodedSlide:
    """`on_share` is told what share of the slide each batch was."""
    xy_level0 = tile_grid(slide, survey, tiles)
    stain = fit_slide_stain(slide, xy_level0, tiles) if tiles.normalise_stain else None
    encoded = encode_tiles(
        slide, xy_level0, tiles, lambda pixels: encode(normalise_stain(pixels, stain) if stain else pixels), on_share
    )
    left_out = (kind for kind in Verdict if kind != Verdict.OK)
    shares = {f"{kind.name.lower()}_share": float(np.mean(encoded.verdicts == kind)) for kind in left_out}
    return EncodedSlide(
        **vars(encoded),
        overlay=draw_overlay(survey, xy_level0, encoded.verdicts, tiles.size_um, slide.mpp),
        measures={**survey.measures, "tiles": len(encoded.features), **shares, **encoded.seconds},
    )


def encode_tiles(
    slide: Slide, xy_level0: np.ndarray, tiles: TileSettings, encode: Encode, on_share: Callable[[float], None]
) -> EncodedTiles:
    """Those of the tiles at `xy_level0` that are sharp, flat and readable, in the order given."""
    from hepascope.runtime.inference import side_by_side  # slow to import

    def encoded(batch: TileBatch) -> tuple[TileBatch, np.ndarray | None, float]:
        started, good = time.perf_counter(), batch.verdict == Verdict.OK
        return batch, _compact(encode(batch.pixels[good])) if good.any() else None, time.perf_counter() - started

    verdicts = np.empty(len(xy_level0), dtype=np.uint8)
    rows, features, seconds = [], [], {"reading_s": 0.0, "encoding_s": 0.0}
    with (
        closing(read_tiles(slide, xy_level0, tiles)) as batches,
        closing(side_by_side(encoded, batches, MOST_THREADS)) as results,
    ):
        for batch, own, encoding_s in (result.result() for result in results):
            seconds["reading_s"] += batch.reading_s
            seconds["encoding_s"] += encoding_s
            verdicts[batch.index] = batch.verdict
            if own is not None:
                rows.append(batch.index[batch.verdict == Verdict.OK])
                features.append(own)
            on_share(len(batch.index) / len(xy_level0))
    if not rows:
        raise UnsuitableSlideError("No tile is usable: its tissue is all blurred, folded or under ink.")
    order = np.argsort(np.concatenate(rows))
    return EncodedTiles(np.concatenate(features)[order], xy_level0[verdicts == Verdict.OK], verdicts, seconds)


def _compact(features: np.ndarray) -> np.ndarray:
    if not np.abs(features).max() <= np.finfo(np.float16).max:
        raise SlideError("The encoder gave NaN or huge values for some tiles.")
    return features.astype(np.float16)
