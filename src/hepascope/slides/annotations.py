"""Regions drawn in QuPath or ASAP, or given as plain GeoJSON, as shapes by class in level-0 pixels, and back."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import ParseError

import numpy as np
import shapely
import shapely.geometry
from defusedxml import DefusedXmlException, ElementTree
from shapely.errors import ShapelyError
from shapely.geometry.base import BaseGeometry

from hepascope.errors import InputError
from hepascope.store.atomic import replacing

SUFFIXES = (".geojson", ".json", ".xml")
MAX_BYTES = 50_000_000
MAX_REGIONS = 20_000
NO_CLASS = -1
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, ShapelyError)

_MAX_COORDINATE = 1e8
_PROBES_PER_SIDE = 5
_CLASS_KEYS = ("classification", "class", "class_name", "classname", "label", "name")
_QUPATH_KEYS = ("objecttype", "object_type", "classification")
_NOT_REGIONS = re.compile(r"(path)?(detection|cell|tma_?core)(object)?", re.IGNORECASE)
_ASAP_AREAS = ("polygon", "spline", "rectangle")
_ASAP_UNNAMED = re.compile(r"None|Annotation \d+|")
_EXPORT = "Export it again, from QuPath with File > Export objects as GeoJSON, or from ASAP as XML."

Outline = tuple[str, BaseGeometry]  # a class and a shape


def read_annotations(path: Path, bounds_origin: Sequence[int] = (0, 0)) -> dict[str, BaseGeometry]:
    """The area of each class, under the name that the file gives it. Where outlines overlap, the smaller one wins.

    QuPath counts pixels from the corner of the slide's bounds, so `bounds_origin` (x, y) is added to what it wrote.
    Points, lines, detected cells and outlines without a class or a name are passed over.
    """
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is not a .geojson, .json or .xml file. {_EXPORT}")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        content = path.read_bytes()
        is_xml = path.suffix.lower() == ".xml"
        found = _asap_regions(path, content) if is_xml else geojson_regions(json.loads(content), bounds_origin)
        regions = list(islice(found, MAX_REGIONS + 1))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which are never expanded. {_EXPORT}") from None
    except (*MALFORMED, ParseError) as error:
        raise InputError(f"{path} is not valid GeoJSON or ASAP XML ({str(error)[:200]}). {_EXPORT}") from None
    if len(regions) > MAX_REGIONS:
        raise _too_large(path)
    if not (np.abs(shapely.get_coordinates([shape for _, shape in regions])) < _MAX_COORDINATE).all():
        raise InputError(f"{path} has coordinates that cannot be pixels of a slide. {_EXPORT}")
    regions = [(name, area) for name, shape in regions if not (area := mended(shape)).is_empty]
    if not regions:
        raise InputError(
            f"{path} holds no outlined region with a class. Points, lines and detections do not count. "
            "Outline the regions and set their class (in ASAP, their group)."
        )
    return _disjoint(regions)


def qupath_feature(
    shape_level0: BaseGeometry,
    bounds_origin: Sequence[int],
    kind: Literal["annotation", "tile", "detection"],
    class_and_colour: tuple[str, str] | None,
    measurements: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """The GeoJSON that QuPath puts at this shape, and that `read_annotations` turns back into it."""
    geometry = shapely.geometry.mapping(shapely.transform(shape_level0, lambda xy: (xy - bounds_origin).round(2)))
    properties: dict[str, Any] = {"objectType": kind}
    if class_and_colour:
        name, colour = class_and_colour
        properties["classification"] = {"name": name, "color": list(bytes.fromhex(colour[1:]))}
    if measurements:
        properties["measurements"] = {key: value for key, value in measurements.items() if math.isfinite(value)}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_geojson(path: Path, features: Iterable[Mapping[str, Any]]) -> None:
    """A feature at a time, since a slide can have a million."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for number, feature in enumerate(features):
            file.write((",\n" if number else "\n") + json.dumps(feature, separators=(",", ":"), allow_nan=False))
        file.write("\n]}\n")


def tile_classes(shapes: Sequence[BaseGeometry], xy_level0: np.ndarray, size_level0: float) -> np.ndarray:
    """For each tile (N,), the position of the shape that covers more than half of it, or NO_CLASS."""
    steps = (np.arange(_PROBES_PER_SIDE) + 0.5) / _PROBES_PER_SIDE * size_level0
    x, y = np.reshape(xy_level0, (-1, 2)).T[..., None, None]
    classes = np.full(len(x), NO_CLASS)
    for position, shape in enumerate(shapes):
        shapely.prepare(shape)
        classes[shapely.intersects_xy(shape, x + steps, y + steps[:, None]).mean(axis=(1, 2)) > 0.5] = position
    return classes


def geojson_regions(node: Any, bounds_origin: Sequence[int]) -> Iterator[Outline]:
    """Each feature's class and its shape in level-0 pixels, as drawn."""
    if isinstance(node, list):
        for member in node:
            yield from geojson_regions(member, bounds_origin)
    elif not isinstance(node, dict) or node.get("type") not in ("Feature", "FeatureCollection"):
        raise ValueError("it holds something other than features, which alone can carry a class")
    elif node["type"] == "FeatureCollection":
        yield from geojson_regions(node["features"], bounds_origin)
    else:
        properties = {key.lower(): value for key, value in (node.get("properties") or {}).items()}
        legacy_kind = str(node.get("id")) if re.fullmatch(r"Path\w+Object", str(node.get("id"))) else ""
        kind = properties.get("objecttype") or properties.get("object_type") or legacy_kind
        if node.get("geometry") and not _NOT_REGIONS.fullmatch(kind) and (name := _class_name(properties)):
            from_qupath = legacy_kind or any(key in properties for key in _QUPATH_KEYS)
            shift = np.array(bounds_origin if from_qupath else (0, 0))
            with np.errstate(invalid="ignore"):  # NaN is refused with the other impossible coordinates
                shape = shapely.transform(shapely.geometry.shape(node["geometry"]), lambda xy: xy + shift)
            yield name, shape
        yield from geojson_regions(properties.get("childobjects") or [], bounds_origin)


def _class_name(properties: Mapping[str, Any]) -> str:
    for key in _CLASS_KEYS:
        value = properties.get(key)
        if isinstance(value, dict):
            value = value.get("name") or value.get("names")
        if isinstance(value, list):  # QuPath's derived classes
            value = ": ".join(value)
        if value is not None and (name := str(value).strip()):
            return name
    return ""


def _asap_regions(path: Path, content: bytes) -> Iterator[Outline]:
    root = ElementTree.fromstring(content)
    if root.tag != "ASAP_Annotations":
        raise InputError(f"{path} is XML, but not ASAP's: it begins with <{root.tag[:80]}>. {_EXPORT}")
    for annotation in root.iter("Annotation"):
        names = (annotation.get(key, "").strip() for key in ("PartOfGroup", "Name"))
        name = next((name for name in names if not _ASAP_UNNAMED.fullmatch(name)), "")
        corners = sorted(annotation.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        if name and annotation.get("Type", "").lower() in _ASAP_AREAS and len(corners) > 2:
            # ASAP writes a decimal comma on computers that are set to one.
            points = [[float(corner.attrib[axis].replace(",", ".")) for axis in "XY"] for corner in corners]
            with np.errstate(invalid="ignore"):
                shape = shapely.Polygon(points)
            yield name, shape


def mended(shape: BaseGeometry) -> BaseGeometry:
    """The area that an outline encloses, even if it was drawn across itself."""
    parts = shapely.get_parts(shapely.make_valid(shape, method="structure", keep_collapsed=False))
    return shapely.union_all(parts[shapely.area(parts) > 0])


def _disjoint(regions: list[Outline]) -> dict[str, BaseGeometry]:
    """Necrosis is often outlined inside a tumour without being cut out of it."""
    names, shapes = map(np.array, zip(*sorted(regions, key=lambda region: region[1].area), strict=True))
    tree, pieces = shapely.STRtree(shapes), defaultdict(list)
    for position, (name, shape) in enumerate(zip(names.tolist(), shapes, strict=True)):
        near = tree.query(shape)
        smaller = near[(near < position) & (names[near] != name)]
        pieces[name].append(shape.difference(shapely.union_all(shapes[smaller])) if len(smaller) else shape)
    return {name: shapely.union_all(pieces[name]) for name in sorted(pieces)}


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} is past the limit for annotations: {MAX_BYTES // 10**6} MB and {MAX_REGIONS:,} regions. "
        "Export the annotations alone, without detections."
    )
