"""Nuclei that HoVer-Net or CellViT already found, measured on the slide and stored like our own."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from hepascope.errors import SlideError
from hepascope.nuclei.instances import FROM_PANNUKE, TYPES, Instances
from hepascope.nuclei.slide import OnShare, measure_windows
from hepascope.nuclei.storage import write_nuclei
from hepascope.nuclei.windows import plan
from hepascope.slides.regions import Box
from hepascope.slides.slide import Slide
from hepascope.slides.survey import Survey

MPP = 0.25
MAX_FILE_BYTES = 2 * 1024**3
MIN_SHARE_ON_TISSUE = 0.5

_CELLVIT_TYPES = {
    "background": "untyped",
    "neoplastic": "tumour",
    "inflammatory": "inflammatory",
    "connective": "stromal",
    "dead": "dead",
    "epithelial": "epithelial",
}
_SUBPIXEL_BITS = 4
_MAX_COORDINATE = 1e7


@dataclass(frozen=True)
class Polygons:
    corners_um: list[np.ndarray]
    centres_um: np.ndarray
    types: np.ndarray

    def draw(self, rgb: np.ndarray, box: Box) -> Instances:
        chosen = np.flatnonzero(box.holds(self.centres_um))
        labels = np.zeros(rgb.shape[:2], np.int32)
        for label, index in enumerate(chosen, 1):
            corners_px = (self.corners_um[index] - box[:2]) / MPP - 0.5
            corners = (corners_px * 2**_SUBPIXEL_BITS).round().astype(np.int32)
            cv2.fillPoly(labels, [corners], (label,), shift=_SUBPIXEL_BITS)
        return Instances.present(labels, self.types[chosen])


def import_nuclei(
    slide: Slide,
    survey: Survey,
    source: Path,
    path: Path,
    fingerprint: str,
    on_share: OnShare = lambda share: None,
    *,
    source_mpp: float | None = None,
    within: Sequence[Box] | None = None,
    on_unreadable: OnShare = lambda share: None,
) -> dict[str, int]:
    """Store the nuclei of a HoVer-Net or CellViT JSON file that lie on tissue, and return how many of each type.

    `source_mpp` is the size of the file's pixels. By default it follows from the slide and the file's magnification.
    The other arguments are those of `segment_slide`.
    """
    polygons = read_polygons(source, slide.mpp, source_mpp)
    tissue = survey.region
    if len(polygons.types) and (share := tissue.holds(polygons.centres_um).mean()) < MIN_SHARE_ON_TISSUE:
        raise SlideError(
            f"Only {share:.0%} of the nuclei in {source.name} lie on the tissue of {slide.path.name}. Check that the "
            "file belongs to this slide, and give its pixel size if it was made at another magnification."
        )
    patches = plan(tissue, (0.0, 0.0), within)
    with closing(measure_windows(slide, tissue, patches, polygons.draw, MPP, on_share, on_unreadable)) as windows:
        tells_tumour = bool(TYPES.index("tumour") in polygons.types)
        return write_nuclei(
            path, windows, fingerprint=fingerprint, grid_origin_um=(0.0, 0.0), tells_tumour=tells_tumour
        )


def read_polygons(source: Path, slide_mpp: float, source_mpp: float | None) -> Polygons:
    try:
        if source.stat().st_size > MAX_FILE_BYTES:
            raise SlideError(f"{source.name} is over 2 GB, too large to import. Use the bundled network instead.")
        content = json.loads(source.read_bytes(), object_hook=_compacted)
        if "cells" in content:
            cells, mpp = content["cells"], slide_mpp
            codes = _cellvit_codes(content["type_map"], source)
        else:
            cells, mpp = list(content["nuc"].values()), _processing_mpp(content.get("mag"), slide_mpp)
            codes = {None: TYPES.index("untyped"), **dict(enumerate(FROM_PANNUKE))}
        if unknown := {cell["type"] for cell in cells} - codes.keys():
            raise SlideError(f"{source.name} has the type {unknown.pop()!r}, which is not one of PanNuke's.")
        corners_um = [(cell["contour"] + 0.5) * (source_mpp or mpp) for cell in cells]
        centres_um = np.reshape([corners.mean(axis=0) for corners in corners_um], (-1, 2))
        return Polygons(corners_um, centres_um, np.array([codes[cell["type"]] for cell in cells], int))
    except SlideError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise SlideError(
            f"{source.name} cannot be read as HoVer-Net's JSON or CellViT's cells.json "
            f"({type(error).__name__}: {error}). Give the file that holds the contours, uncompressed."
        ) from None


def _compacted(entry: dict[str, Any]) -> dict[str, Any]:
    """As Python lists, a million contours would take several gigabytes."""
    if "contour" not in entry:
        return entry
    corners = np.array(entry["contour"], float).reshape(max(1, len(entry["contour"])), 2)
    if not np.abs(corners).max() < _MAX_COORDINATE:
        raise ValueError("a contour has corners that cannot be pixels of a slide")
    return {"contour": corners.astype(np.float32), "type": entry.get("type")}


def _cellvit_codes(type_map: dict[str, str], source: Path) -> dict[int | None, int]:
    if others := [name for name in type_map.values() if name.lower() not in _CELLVIT_TYPES]:
        raise SlideError(f"{source.name} has the type {others[0]!r}. Run CellViT with its PanNuke types.")
    codes: dict[int | None, int] = {0: TYPES.index("untyped")}
    return codes | {int(code): TYPES.index(_CELLVIT_TYPES[name.lower()]) for code, name in type_map.items()}


def _processing_mpp(magnification: float | None, slide_mpp: float) -> float:
    """HoVer-Net counts pixels at its own magnification, a power of two from the scan's. 40x is about 0.25 µm/px."""
    if magnification and not 1 <= magnification <= 200:
        raise ValueError(f"{magnification} is no magnification")
    return slide_mpp * 2 ** round(math.log2(10 / magnification / slide_mpp)) if magnification else slide_mpp
