"""A slide's tissue map, and the MTOP that Macro-Net takes from it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import h5py
import numpy as np

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.features.bags import CHUNK_TILES
from hepascope.features.files import FeatureFile, open_features
from hepascope.store.atomic import replacing
from hepascope.store.hdf5 import stored_hdf5
from hepascope.tissue.classes import EMPTY
from hepascope.tissue.classifier import TissueClassifier

STEP_VERSION = 2
"""Raised whenever a change in this package alters stored maps or pools."""

_BORDER_CELLS = 4


@dataclass(frozen=True, eq=False)
class TissueMap:
    """Square cells of `cell_um`, the first with its top-left corner at `origin_um` (x, y) from the level-0 origin."""

    probabilities: np.ndarray
    """(rows, columns, classes) float16. Glass, and tiles left out as blurred, folded or inked, are wholly "empty"."""
    classes: tuple[str, ...]
    findable: tuple[str, ...]
    """The classes that its classifier can give. The absence of any other says nothing about the slide."""
    cell_um: float
    origin_um: tuple[float, float] = (0.0, 0.0)

    @cached_property
    def labels(self) -> np.ndarray:
        """(rows, columns) uint8 positions in `classes`."""
        return self.probabilities.astype(np.float32).argmax(axis=2).astype(np.uint8)

    @property
    def tissue(self) -> np.ndarray:
        return ~self.mask(EMPTY)

    @property
    def counts(self) -> np.ndarray:
        """(classes,) tissue cells of each class, so 0 for "empty"."""
        return np.bincount(self.labels[self.tissue], minlength=len(self.classes))

    def mask(self, name: str) -> np.ndarray:
        return self.labels == self.classes.index(name)

    def save(self, path: Path) -> None:
        facts = {key: getattr(self, key) for key in ("classes", "findable", "cell_um", "origin_um")}
        with replacing(path) as scratch, h5py.File(scratch, "w") as file:
            file.create_dataset("probabilities", data=self.probabilities, compression="gzip")
            file.create_dataset("labels", data=self.labels, compression="gzip")
            file.attrs["facts"] = json.dumps(facts)


def load_map(path: Path) -> TissueMap:
    with stored_hdf5(path, "tissue map") as file:
        facts = json.loads(file.attrs["facts"])
        classes, findable, origin_um = (tuple(facts[key]) for key in ("classes", "findable", "origin_um"))
        return TissueMap(file["probabilities"][:], classes, findable, facts["cell_um"], origin_um)


def map_from_features(classifier: TissueClassifier, features: Path) -> TissueMap:
    """The map of the slide whose tile features are in this file. No other slide has a say in it."""
    if classifier.card.space is None:
        raise ValueError(f"{classifier.card.source} does not work on features")
    with open_features(features) as file:
        if difference := classifier.card.space.mismatch(file.space):
            raise SlideError(f"{features.name} does not suit the tissue classifier: {difference}. Extract it again.")
        xy_level0, mpp, tile_um = tile_geometry(features, file)
        chunks = (file.features[start : start + CHUNK_TILES] for start in range(0, len(xy_level0), CHUNK_TILES))
        probabilities = np.concatenate([classifier.classify(chunk) for chunk in chunks])
    return map_from_tiles(classifier, probabilities, xy_level0 * mpp, tile_um)


def tile_geometry(path: Path, file: FeatureFile) -> tuple[np.ndarray, float, float]:
    """The tiles' corners in level-0 pixels, the size of those pixels in µm, and the tiles' side in µm."""
    facts = file.facts
    if file.coords is None or not {"mpp", "tile_size_um"} <= facts.keys():
        raise SlideError(
            f"{path.name} does not say where its tiles lie in microns, which a tissue map needs. "
            "Give the slides instead of another tool's features."
        )
    return file.coords[:], float(facts["mpp"]), float(facts["tile_size_um"])


def map_from_tiles(
    classifier: TissueClassifier, probabilities: np.ndarray, xy_um: np.ndarray, tile_um: float
) -> TissueMap:
    """Lay the probabilities (N, classes) of tiles with corners `xy_um` (N, 2) on their grid."""
    if not np.isfinite(probabilities).all():
        raise SlideError("The tissue classifier gave NaN for some tiles. Extract the slide again.")
    cells = np.rint(xy_um / tile_um).astype(int)
    first = cells.min(axis=0)
    columns, rows = (cells - first).T
    grid = np.zeros((rows.max() + 1, columns.max() + 1, len(classifier.classes)), np.float16)
    grid[..., classifier.classes.index(EMPTY)] = 1
    grid[rows, columns] = probabilities
    findable = tuple(filter(classifier.finds, classifier.classes))
    return TissueMap(grid, classifier.classes, findable, tile_um, tuple((first * tile_um).tolist()))


def mtop(tissue_map: TissueMap, side: int = 256, soft: bool = False) -> np.ndarray:
    """(classes, side, side) float32, one-hot unless `soft`: the tissue's box, centred in a square of zeros."""
    (top, left, height, width), (square_top, square_left, cells) = _frame(tissue_map)
    nearest = (2 * np.arange(side) + 1) * cells // (2 * side)
    rows, columns = nearest + square_top, nearest + square_left
    in_rows, in_columns = (rows >= top) & (rows < top + height), (columns >= left) & (columns < left + width)
    chosen = np.ix_(rows[in_rows], columns[in_columns])
    if not tissue_map.tissue[chosen].any():
        raise UnsuitableSlideError(f"The tissue is too thin to show in a map of {side} × {side}. Use a larger side.")
    result = np.zeros((len(tissue_map.classes), side, side), np.float32)
    result[:, np.flatnonzero(in_rows)[:, None], np.flatnonzero(in_columns)] = (
        tissue_map.probabilities[chosen].transpose(2, 0, 1)
        if soft
        else tissue_map.labels[chosen] == np.arange(len(result))[:, None, None]
    )
    return result


def mtop_shares(tissue_map: TissueMap, side: int, soft: bool = False) -> np.ndarray:
    """The MTOP with each class's share of every pixel, so that a small side loses no thin capsule."""
    _, (_, _, cells) = _frame(tissue_map)
    whole = mtop(tissue_map, cells, soft)
    return np.stack([cv2.resize(channel, (side, side), interpolation=cv2.INTER_AREA) for channel in whole])


def mtop_square_um(tissue_map: TissueMap) -> tuple[float, float, float]:
    """The x and y of the MTOP's top-left corner on the slide, and its side: where to draw what is computed on it."""
    _, (top, left, cells) = _frame(tissue_map)
    (x_um, y_um), cell_um = tissue_map.origin_um, tissue_map.cell_um
    return x_um + left * cell_um, y_um + top * cell_um, cells * cell_um


def require_tissue(tissue_map: TissueMap) -> None:
    if not tissue_map.tissue.any():
        raise UnsuitableSlideError("The tissue classifier calls every tile of this slide empty.")


def _frame(tissue_map: TissueMap) -> tuple[tuple[int, int, int, int], tuple[int, int, int]]:
    """In cells: the tissue's box (top, left, height, width) and the square around it (top, left, side)."""
    require_tissue(tissue_map)
    occupied = np.argwhere(tissue_map.tissue)
    (top, left), (height, width) = occupied.min(axis=0).tolist(), (np.ptp(occupied, axis=0) + 1).tolist()
    side = max(height, width) + 2 * _BORDER_CELLS
    return (top, left, height, width), (top - (side - height) // 2, left - (side - width) // 2, side)
