"""The simulator's true regions, as a pathologist would hand them over from QuPath."""

import json
from pathlib import Path

import numpy as np
import shapely

from hepascope.demo.cohort import SimulatedCohort
from hepascope.demo.layout import Tissue
from hepascope.demo.slide import true_classes
from hepascope.store.atomic import write_text


def outline_slides(cohort: SimulatedCohort, count: int) -> Path:
    """Write GeoJSON for the slides that come first by name, and return the folder."""
    folder = cohort.slides.with_name("simulated-annotations")
    for earlier in folder.glob("SIM-*.geojson"):
        earlier.unlink()
    for path, drawn in list(cohort.drawn_with.items())[:count]:
        classes = true_classes(
            drawn["seed"], side_um=drawn["side_um"], core_um=drawn["core_um"], traits=drawn["traits"]
        )
        cell_px = drawn["side_um"] / drawn["mpp"] / classes.shape[1]
        features = [
            {
                "type": "Feature",
                "geometry": shapely.geometry.mapping(_area(classes == kind, cell_px)),
                "properties": {"objectType": "annotation", "classification": {"name": kind.name.capitalize()}},
            }
            for kind in Tissue
            if kind != Tissue.EMPTY and (classes == kind).any()
        ]
        write_text(folder / f"{path.stem}.geojson", json.dumps({"type": "FeatureCollection", "features": features}))
    return folder


def _area(mask: np.ndarray, cell_px: float) -> shapely.Geometry:
    """The union of each row's runs of cells, with the steps smoothed away."""
    rows, columns = np.nonzero(np.diff(mask, prepend=False, append=False))
    left, top, right = columns[::2], rows[::2], columns[1::2]
    return shapely.union_all(shapely.box(*cell_px * np.array([left, top, right, top + 1]))).simplify(cell_px)
