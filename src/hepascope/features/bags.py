"""A slide's tile features as models use them: summarised once, and read from disk unless they are kept in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hepascope.errors import InputError, SlideError, UnsuitableSlideError
from hepascope.features.files import open_features
from hepascope.features.space import FeatureSpace

CHUNK_TILES = 8192


@dataclass(frozen=True)
class Block:
    """Where an HDF5 file holds an array uncompressed. Mapped from there, a sample of rows is read ten times as fast."""

    path: Path
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: Any) -> Block | None:
        if not isinstance(array, h5py.Dataset) or array.id.get_type() != h5py.h5t.py_create(array.dtype):
            return None
        offset = array.id.get_offset()
        return None if offset is None else cls(Path(array.file.filename).absolute(), array.dtype, offset, array.shape)

    def mapped(self) -> np.ndarray:
        try:
            return np.asarray(np.memmap(self.path, self.dtype, "c", self.offset, self.shape))
        except (OSError, ValueError) as error:
            raise SlideError(f"{self.path} can no longer be read ({error}). Extract or copy it again.") from None


@dataclass(frozen=True, eq=False)
class Bag:
    path: Path
    space: FeatureSpace
    tiles: int
    mean: np.ndarray
    variance: np.ndarray
    kept: np.ndarray | None
    columns: slice
    block: Block | None = None

    def read(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(rows, width) float32. Row numbers must ascend."""
        if self.kept is not None:
            return self.kept[rows]
        if self.block:
            return _as_float32(self.block.mapped()[rows, self.columns])
        with open_features(self.path) as file:
            return _as_float32(file.features[rows, self.columns])

    def coordinates(self) -> np.ndarray:
        """(tiles, 2) float64: each tile's x and y in the file's own unit, which in ours is the level-0 pixel."""
        with open_features(self.path) as file:
            xy = None if file.coords is None else np.array(file.coords, dtype=np.float64)
        if xy is None or not np.isfinite(xy).all() or (len(xy) > 1 and not np.ptp(xy, axis=0).any()):
            raise InputError(f"{self.path.name} lacks the position of its tiles. Give .h5 files with `coords`.")
        return xy


def read_bag(path: Path, spare_bytes: int = 0, columns: slice = slice(None)) -> Bag:
    """Check and summarise `columns` of a feature file, and keep them in memory if they fit in `spare_bytes`."""
    with open_features(path) as file:
        tiles, width = len(file.features), len(range(file.features.shape[1])[columns])
        if not tiles or not width:
            raise UnsuitableSlideError(f"{path.name} holds no tiles.")
        keep = 4 * tiles * width <= spare_bytes
        total, squares, chunks = np.zeros(width), np.zeros(width), []
        for start in range(0, tiles, CHUNK_TILES):
            chunk = np.array(file.features[start : start + CHUNK_TILES, columns], dtype=np.float32)
            if not np.isfinite(chunk).all():
                raise SlideError(f"{path.name} holds NaN or infinite values. Extract its features again.")
            total += chunk.sum(0, dtype=np.float64)
            squares += np.einsum("td,td->d", chunk, chunk, dtype=np.float64)
            if keep:
                chunks.append(chunk)
        mean = total / tiles
        variance = np.maximum(squares / tiles - mean**2, 0)
        kept = np.concatenate(chunks) if keep else None
        space = file.space.model_copy(update={"width": width})
        return Bag(path, space, tiles, mean, variance, kept, columns, Block.of(file.features))


def _as_float32(values: np.ndarray) -> np.ndarray:
    """Always a copy, so that no file stays mapped."""
    if values.dtype != np.float16:
        return np.array(values, dtype=np.float32)
    import torch  # it converts three times as fast as NumPy

    return torch.from_numpy(np.require(values, requirements=["W", "A"])).float().numpy()
