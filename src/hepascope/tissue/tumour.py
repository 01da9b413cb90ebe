"""A slide's tumour as a region, from outlines drawn on it or from its tissue map."""

from collections.abc import Sequence
from pathlib import Path

import shapely

from hepascope.slides.annotations import read_annotations
from hepascope.slides.frames import slide_box
from hepascope.slides.regions import Region, grid_corners
from hepascope.slides.slide import Slide
from hepascope.slides.windows import WINDOW_UM
from hepascope.tissue.classes import TUMOUR, tissue_class
from hepascope.tissue.maps import TissueMap

CELLS_PER_WINDOW = 16
CELL_UM = WINDOW_UM / CELLS_PER_WINDOW


def outlined_classes(annotations: Path, bounds_origin: Sequence[int]) -> dict[str, shapely.Geometry]:
    """The area of each tissue class that a file outlines, in level-0 pixels."""
    areas: dict[str, shapely.Geometry] = {}
    for written, area in read_annotations(annotations, bounds_origin).items():
        if not written.endswith("*"):  # QuPath's mark for a class that is to be ignored
            name = tissue_class(written, annotations)
            areas[name] = shapely.union_all([areas.get(name), area])
    return areas


def outlined_tumour(annotations: Path, slide: Slide) -> Region:
    """What the file calls tumour, less any other class that is outlined inside it."""
    area = outlined_classes(annotations, slide.bounds[:2]).get(TUMOUR)
    corners_um = grid_corners(slide_box(slide), CELL_UM)
    x_level0, y_level0 = (corners_um + CELL_UM / 2).transpose(2, 0, 1) / slide.mpp
    shapely.prepare(area)
    return Region(shapely.contains_xy(area, x_level0, y_level0), CELL_UM, tuple(corners_um[0, 0].tolist()))


def mapped_tumour(tissue_map: TissueMap) -> Region:
    return Region(tissue_map.mask(TUMOUR), tissue_map.cell_um, tissue_map.origin_um)
