"""The nuclei of a whole slide, found, measured and stored a window at a time."""

import ctypes
import math
import platform
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.nuclei.instances import Instances, Segmenter
from hepascope.nuclei.measure import measure, outlines
from hepascope.nuclei.segment import COARSEST_MPP
from hepascope.nuclei.storage import write_nuclei
from hepascope.nuclei.windows import MARGIN_UM, READ_GRID_UM, SEAM_UM, Window, plan
from hepascope.runtime.inference import side_by_side
from hepascope.slides.regions import Box, Region
from hepascope.slides.slide import Slide
from hepascope.slides.survey import MAX_UNREADABLE_SHARE, Survey

STEP_VERSION = 1
# Each patch holds about 0.3 GB. More cores work inside the network.
MOST_AT_ONCE = 2

# From a patch's image and its place on the slide, to its nuclei.
Finder = Callable[[np.ndarray, Box], Instances]
OnShare = Callable[[float], None]


def segment_slide(
    slide: Slide,
    where: Survey | Region,
    segmenter: Segmenter,
    path: Path,
    fingerprint: str,
    on_share: OnShare = lambda share: None,
    *,
    grid_origin_um: tuple[float, float] = (0.0, 0.0),
    within: Sequence[Box] | None = None,
    on_unreadable: OnShare = lambda share: None,
) -> dict[str, int]:
    """Store the nuclei of a survey's tissue or of a region at `path`, and return how many there are of each type.

    `on_share` is told of each further share of the work; the shares add up to 1. `on_unreadable` is told of those
    that were passed over. With `within`, only those boxes are searched.
    """
    if slide.mpp > COARSEST_MPP:
        raise UnsuitableSlideError(
            f"{slide.path.name} is scanned at {slide.mpp:.3g} µm/px, too coarse for nuclei, which need "
            f"{COARSEST_MPP} or finer. Scan it at 20x or 40x."
        )
    region = where if isinstance(where, Region) else where.region
    patches = plan(region, grid_origin_um, within)
    windows = measure_windows(
        slide, region, patches, lambda rgb, _: segmenter(rgb, rgb.shape[:2]), segmenter.mpp, on_share, on_unreadable
    )
    with closing(windows):
        return write_nuclei(
            path, windows, fingerprint=fingerprint, grid_origin_um=grid_origin_um, tells_tumour=segmenter.tells_tumour
        )


def measure_windows(
    slide: Slide,
    region: Region,
    patches: dict[Window, list[Box]],
    find: Finder,
    mpp: float,
    on_share: OnShare = lambda share: None,
    on_unreadable: OnShare = lambda share: None,
) -> Generator[tuple[Window, pd.DataFrame]]:
    """Each window's nuclei with their measures and outlines, in microns from the level-0 origin."""
    boxes = [box for own in patches.values() for box in own]
    total_um2, unreadable_um2 = sum(box.area_um2 for box in boxes), 0.0
    seams = _Seams()
    measured = side_by_side(lambda box: _measure_patch(slide, region, find, mpp, box), boxes, MOST_AT_ONCE, depth=8)
    with closing(measured) as results:
        for window, own in patches.items():
            tables = []
            for box in own:
                try:
                    tables.append(seams.without_repeats(next(results).result(), box))
                except SlideError:
                    unreadable_um2 += box.area_um2
                    if unreadable_um2 > MAX_UNREADABLE_SHARE * total_um2:
                        raise
                    on_unreadable(box.area_um2 / total_um2)
                on_share(box.area_um2 / total_um2)
            if tables := [table for table in tables if len(table)]:
                yield window, pd.concat(tables, ignore_index=True)
            _release_freed_memory()


def _measure_patch(slide: Slide, region: Region, find: Finder, mpp: float, box: Box) -> pd.DataFrame:
    seen = box.grown(MARGIN_UM)
    left, top = (math.floor(edge / READ_GRID_UM) * READ_GRID_UM for edge in seen[:2])
    right, bottom = (math.ceil(edge / READ_GRID_UM) * READ_GRID_UM for edge in seen[2:])
    rgb = slide.read(left, top, (round((right - left) / mpp), round((bottom - top) / mpp)), mpp)
    found = find(rgb, Box(left, top, right, bottom))
    xy_um = found.centres_px() * mpp + (left, top)
    nuclei = found.select(box.grown(SEAM_UM).holds(xy_um) & region.holds(xy_um))
    table = measure(rgb, nuclei, mpp)
    table[["x_um", "y_um"]] += np.array([left, top])
    table["outline"] = pd.Series([corners + np.array([left, top]) for corners in outlines(nuclei, mpp)], dtype=object)
    return table


class _Seams:
    """Two patches may place one nucleus a little apart. Both claim it, so that it is never lost; the first keeps it."""

    def __init__(self) -> None:
        self._claimed_xy_um = np.empty((0, 2))

    def without_repeats(self, table: pd.DataFrame, box: Box) -> pd.DataFrame:
        xy_um = table[["x_um", "y_um"]].to_numpy()
        nearby = self._claimed_xy_um[box.grown(3 * SEAM_UM).holds(self._claimed_xy_um)]
        is_new = KDTree(nearby).query(xy_um)[0] > 2 * SEAM_UM
        on_seam = is_new & ~box.grown(-3 * SEAM_UM).holds(xy_um)
        self._claimed_xy_um = np.concatenate([self._claimed_xy_um, xy_um[on_seam]])
        return table[is_new]


def _release_freed_memory() -> None:
    """Patches of many sizes leave holes in glibc's heap, which otherwise grow past half a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
