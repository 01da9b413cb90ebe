"""The regions drawn in the viewer, kept as QuPath's GeoJSON in a folder that `hepascope teach` takes.

A request changes one outline, so two tabs never undo each other's work, and a repeated request changes nothing.
"""

import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from hepascope.errors import InputError
from hepascope.slides.annotations import MALFORMED, geojson_regions, mended, qupath_feature, tile_classes, write_geojson
from hepascope.store.study import Study, file_stem
from hepascope.tissue.classes import COLOURS, tissue_class
from hepascope.viewer.session import Shown


class EmptyOutlineError(InputError):
    """The one refusal after which the page need not keep an outline."""


def outlines_folder(study: Study) -> Path:
    return study.root / "outlines"


def outlines_of(shown: Shown) -> list[dict[str, Any]]:
    """Each with its `id`, class `name`, `polygons` of rings of x and y in µm, and the count of `tiles` in it."""
    assert shown.results.tiles
    xy_um, side_um = shown.results.tiles
    return [
        {
            "id": key,
            "name": name,
            "polygons": [
                [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(part)]
                for part in shapely.get_parts(area_um)
            ],
            "tiles": int(np.count_nonzero(tile_classes([area_um], xy_um, side_um) == 0)),
        }
        for key, name, area_um in outlined_areas(shown)
    ]


def outlined_areas(shown: Shown) -> list[tuple[str, str, shapely.Geometry]]:
    """Id, class and area in µm."""
    slide, path = shown.slide, _path(shown)
    return [
        (key, tissue_class(name, path), shapely.transform(area, lambda xy: xy * slide.mpp))
        for key, feature in _features(path).items()
        for name, shape in geojson_regions(feature, slide.bounds[:2])
        if not name.endswith("*") and not (area := mended(shape)).is_empty
    ]


def save_outline(shown: Shown, key: str, name: str, polygons_um: Sequence[Sequence[Sequence[Sequence[float]]]]) -> None:
    slide, path = shown.slide, _path(shown)
    drawn = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in polygons_um])
    area = mended(shapely.transform(drawn, lambda xy: xy / slide.mpp))
    # On the grid that the file is rounded to, lest rounding make an outline cross itself.
    if (area := shapely.set_precision(area, 0.01)).is_empty:
        raise EmptyOutlineError("That outline encloses nothing. Drag all the way around a region.")
    feature = {"id": key, **qupath_feature(area, slide.bounds[:2], "annotation", (name, COLOURS[name]))}
    write_geojson(path, (_features(path) | {key: feature}).values())


def delete_outline(shown: Shown, key: str) -> None:
    path = _path(shown)
    if kept := [feature for own, feature in _features(path).items() if own != key]:
        write_geojson(path, kept)
    else:
        path.unlink(missing_ok=True)  # `teach` would refuse a file without regions


def _path(shown: Shown) -> Path:
    return outlines_folder(shown.results.of.study) / f"{file_stem(shown.results.entry.slide)}.geojson"


def _features(path: Path) -> dict[str, Any]:
    """By id. The file may also be one that the user exported from QuPath and put here."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_bytes())
        features = content.get("features", [content]) if isinstance(content, dict) else content
        list(geojson_regions(features, (0, 0)))  # to fail here, and not when they are drawn
        return {_id(feature): feature for feature in features}
    except MALFORMED:
        raise InputError(f"{path} is not valid GeoJSON, and is left as it is. Mend it, or move it away.") from None


def _id(feature: dict[str, Any]) -> str:
    try:
        return str(uuid.UUID(str(feature.get("id"))))
    except ValueError:  # older versions of QuPath give every annotation the same id
        return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(feature)))
