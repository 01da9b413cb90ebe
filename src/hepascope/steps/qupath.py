"""`hepascope export --format qupath`: tissue regions, scored tiles and nuclei as GeoJSON that QuPath imports."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import shapely

from hepascope.errors import InputError
from hepascope.explain.composition import NUCLEUS_COLOURS, shown_types
from hepascope.nuclei.columns import MEASURES
from hepascope.nuclei.storage import NucleiFile
from hepascope.nuclei.windows import window_box
from hepascope.report.wording import counted
from hepascope.runtime.progress import say
from hepascope.slides.annotations import qupath_feature, write_geojson
from hepascope.slides.regions import Box, Region
from hepascope.slides.slide import Slide
from hepascope.steps.enrolment import announce_losses
from hepascope.steps.inspection import each_usable
from hepascope.steps.results import ExtractResult
from hepascope.steps.setup import Location
from hepascope.steps.sources import Entry, usable
from hepascope.steps.stored import StoredSlide, StoredStudy
from hepascope.store.study import Study, file_stem
from hepascope.tissue.classes import COLOURS, EMPTY

Features = Iterator[dict[str, Any]]


def export_qupath(study: Location, out: Location, slides: Sequence[str], overwrite: bool) -> ExtractResult:
    """Write KIND/SLIDE.geojson for the named slides, or else for all that have results."""
    stored, target = StoredStudy.at(study), Study.at(out)
    if target.exists() or target.root.is_file():
        raise InputError(f"--out {target.root} is a file, a study or a bundle. Give a folder of its own.")
    chosen = {name: stored.slide(name) for name in slides or stored.entries}
    entries = [each.entry for each in chosen.values() if slides or each.tiles or each.windows or each.nuclei]
    if not entries:
        raise InputError(f"{stored.study.root} has no results on slides. Run `hepascope extract` on the slides first.")
    paths = {
        (entry.slide, kind): target.root / kind / f"{file_stem(entry.slide)}.geojson"
        for entry in entries
        for kind in _KINDS
    }
    # Someone may have corrected these in QuPath.
    if not overwrite and (taken := next((path for path in paths.values() if path.exists()), None)):
        raise InputError(f"{taken} exists. Give a new --out, or replace such files with --overwrite.")

    def write(entry: Entry) -> Entry:
        results = chosen.pop(entry.slide)
        with results.open() as slide:
            for kind, features_of in _KINDS.items():
                features = features_of(results, slide)
                if first := next(features, None):
                    write_geojson(paths[entry.slide, kind], chain([first], features))
        return entry

    entries = each_usable("Exporting", entries, write, threads=1)
    announce_losses([], entries)
    say(f"GeoJSON of {counted(len(usable(entries)), 'slide')}: {target.root}")
    say("In QuPath, open a slide and drag its files onto it.")
    table = pd.DataFrame([entry.model_dump(include={"slide", "status", "reason"}) for entry in entries])
    return ExtractResult(table, target.root)


def _tissue(results: StoredSlide, slide: Slide) -> Features:
    """An annotation for each class."""
    if tissue_map := results.tissue_map:
        for name in tissue_map.classes:
            if name != EMPTY and (mask := tissue_map.mask(name)).any():
                area = _area_level0(Region(mask, tissue_map.cell_um, tissue_map.origin_um), slide.mpp)
                yield qupath_feature(area, slide.bounds[:2], "annotation", (name, COLOURS[name]))


def _tiles(results: StoredSlide, slide: Slide) -> Features:
    """Each tile, or else window, with the class, probabilities and heat at its centre."""
    if not (squares := results.tiles or results.windows):
        return
    xy_um, side_um = squares
    centres_um, names = xy_um + side_um / 2, np.full(len(xy_um), "", object)
    scores = {heat.kind: _at(centres_um, heat.values, heat.cell_um, heat.origin_um) for heat in results.heats}
    table = pd.DataFrame(scores, range(len(xy_um)))
    if found := results.tissue_map:
        probabilities = _at(centres_um, found.probabilities, found.cell_um, found.origin_um)
        names = np.where(np.isnan(probabilities[:, 0]), "", np.take(found.classes, probabilities.argmax(axis=1)))
        table = table.assign(**{f"p_{name}": probabilities[:, found.classes.index(name)] for name in found.findable})
    boxes = shapely.box(*np.hstack([xy_um, xy_um + side_um]).T / slide.mpp)
    for box, name, row in zip(boxes, names.tolist(), table.to_numpy().round(5).tolist(), strict=True):
        measurements = dict(zip(table.columns, row, strict=True))
        yield qupath_feature(box, slide.bounds[:2], "tile", (name, COLOURS[name]) if name else None, measurements)


def _nuclei(results: StoredSlide, slide: Slide) -> Features:
    if not (file := results.nuclei):
        return
    names = shown_types(file.tells_tumour)
    for table in _strips(file):
        rows = table[list(MEASURES)].to_numpy(float).round(4).tolist()
        for outline_um, kind, row in zip(table["outline"], table["type"], rows, strict=True):
            name, shape = names.get(kind, kind), _nucleus(outline_um.astype(float) / slide.mpp)
            measurements = dict(zip(MEASURES, row, strict=True))
            yield qupath_feature(shape, slide.bounds[:2], "detection", (name, NUCLEUS_COLOURS[name]), measurements)


_KINDS = {"tissue": _tissue, "tiles": _tiles, "nuclei": _nuclei}


def _area_level0(region: Region, mpp: float) -> shapely.Geometry:
    """The union of each row's runs of cells, joined on whole numbers so that no sliver is left between them."""
    rows, columns = np.nonzero(np.diff(region.mask, prepend=False, append=False))
    area = shapely.union_all(shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)).simplify(0)
    return shapely.transform(area, lambda cells: (cells * region.mpp + region.origin_um) / mpp)


def _strips(file: NucleiFile) -> Iterator[pd.DataFrame]:
    """A row of windows at a time. A rim of one window holds the nuclei whose centres lie just over a seam."""
    if file.windows:
        (left, top), (right, bottom) = np.min(file.windows, axis=0) - 1, np.max(file.windows, axis=0) + 1
        for row in range(top, bottom + 1):
            first, last = (window_box(window, file.grid_origin_um) for window in ((left, row), (right, row + 1)))
            yield file.read(Box(first.left, first.top, last.right, last.top), outlines=True)


def _nucleus(corners_level0: np.ndarray) -> shapely.Geometry:
    """QuPath cannot measure a shape that touches itself or has no area, as the outline of a tiny nucleus may."""
    corners = corners_level0.round(2)
    if len(corners) > 2 and (shape := shapely.polygons(corners)).is_valid:
        return shape
    return shapely.multipoints(corners).convex_hull.buffer(0.25, quad_segs=1)


def _at(xy_um: np.ndarray, grid: np.ndarray, cell_um: float, origin_um: tuple[float, float]) -> np.ndarray:
    """The cell of `grid` (rows, columns, ...) under each point, or NaN."""
    inside = Region(np.ones(grid.shape[:2], bool), cell_um, origin_um).holds(xy_um)
    columns, rows = np.floor((xy_um[inside] - origin_um) / cell_um).astype(int).T
    values = np.full((len(xy_um), *grid.shape[2:]), np.nan)
    values[inside] = grid[rows, columns]
    return values
