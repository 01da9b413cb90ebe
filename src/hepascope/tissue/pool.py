"""A stored pool of each slide's normalised tiles, so that training never reopens a slide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
import simplejpeg

from hepascope.settings import TileSettings
from hepascope.slides.slide import Slide
from hepascope.slides.stain import StainProfile, normalise_stain
from hepascope.store.atomic import replacing
from hepascope.store.hdf5 import stored_hdf5
from hepascope.tissue import stem
from hepascope.tissue.classes import TUMOUR
from hepascope.tissue.maps import TissueMap, require_tissue

POOL_TILES = 256
_LEAST_PER_CLASS = 8
_LEAST_TUMOUR = 64  # enough to vary a tumour-only stack when the tumour is a small part of the slide
_JPEG_QUALITY = 90


@dataclass(frozen=True, eq=False)
class TilePool:
    """The index of a pool. Pixels stay on disk until they are read."""

    path: Path
    classes: tuple[str, ...]
    counts: np.ndarray
    """(classes,) tissue tiles on the whole slide, of which the pool holds a part."""
    labels: np.ndarray
    """(pooled,) positions in `classes`."""
    xy_um: np.ndarray
    """(pooled, 2) top-left corners."""

    @cached_property
    def responses(self) -> np.ndarray:
        """(pooled, filters) of the compact Micro-Net's stem: some 60 kB."""
        with stored_hdf5(self.path, "tile pool") as file:
            return file["responses"][:]

    def read(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """(rows, size, size, 3) uint8 RGB, normalised."""
        distinct, places = np.unique(rows, return_inverse=True)
        with stored_hdf5(self.path, "tile pool") as file:
            return np.stack([simplejpeg.decode_jpeg(jpeg) for jpeg in file["jpeg"][distinct]])[places]

    def save(self, jpegs: Sequence[bytes], **facts: float | str) -> None:
        responses = np.array([stem.responses(simplejpeg.decode_jpeg(jpeg)) for jpeg in jpegs])
        with replacing(self.path) as scratch, h5py.File(scratch, "w") as file:
            file.update(counts=self.counts, labels=self.labels, xy_um=self.xy_um, responses=responses)
            file.attrs.update(classes=self.classes, **facts)
            stored = file.create_dataset("jpeg", len(jpegs), h5py.vlen_dtype(np.uint8))
            for row, jpeg in enumerate(jpegs):
                stored[row] = np.frombuffer(jpeg, np.uint8)


def write_pool(path: Path, slide: Slide, tissue_map: TissueMap, stain: StainProfile, tiles: TileSettings) -> None:
    """Store a seeded sample of every tissue class, as tiles of the size `tiles` centred on the map's cells."""
    require_tissue(tissue_map)
    rng, labels = np.random.default_rng(0), tissue_map.labels.ravel()
    sizes = enumerate(_pool_sizes(tissue_map))
    cells = np.sort(np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:size] for label, size in sizes]))
    rows, columns = np.unravel_index(cells, tissue_map.labels.shape)
    xy_um = tissue_map.origin_um + (np.column_stack([columns, rows]) + 0.5) * tissue_map.cell_um - tiles.size_um / 2
    # On whole stored pixels, like the tiles that were classified, a read needs no interpolation.
    pixel_um = slide.mpp * np.array(slide.downsample_for(tiles.mpp))
    xy_um = np.rint(xy_um / pixel_um) * pixel_um
    jpegs = []
    for x_um, y_um in xy_um.tolist():
        pixels = normalise_stain(slide.read(x_um, y_um, tiles.size_px, tiles.mpp), stain)
        jpegs.append(encode_tile(pixels))
    pool = TilePool(path, tissue_map.classes, tissue_map.counts, labels[cells], xy_um)
    pool.save(jpegs, tile_mpp=tiles.mpp, stain=stain.model_dump_json())


def encode_tile(pixels: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colorsubsampling="444")


def load_pool(path: Path) -> TilePool:
    with stored_hdf5(path, "tile pool") as file:
        return TilePool(path, tuple(file.attrs["classes"]), file["counts"][:], file["labels"][:], file["xy_um"][:])


def _pool_sizes(tissue_map: TissueMap) -> np.ndarray:
    """Each class's share of the pool, but a few tiles of even the rarest."""
    counts = tissue_map.counts
    least = [_LEAST_TUMOUR if name == TUMOUR else _LEAST_PER_CLASS for name in tissue_map.classes]
    return np.minimum(counts, np.maximum(POOL_TILES * counts // counts.sum(), least))
