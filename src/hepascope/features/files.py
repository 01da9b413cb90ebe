"""Feature files: ours, which follow TRIDENT's layout, and those of TRIDENT, CLAM, STAMP and NumPy."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hepascope.errors import InputError, SlideError
from hepascope.features.catalogue import Encoder
from hepascope.features.space import FeatureSpace, encoder_identity
from hepascope.runtime.weights import load_tensors
from hepascope.settings import TileSettings
from hepascope.slides.regions import Region
from hepascope.store.atomic import replacing
from hepascope.store.hdf5 import stored_hdf5

# Where one slide has several, as in a CLAM folder, the earlier kind is used: it has the coordinates.
SUFFIXES = (".h5", ".hdf5", ".pt", ".npy")
FEATURE_NAMES = ("features", "feats", "patch_embeddings")
MAX_TILES = 5_000_000
MAX_WIDTH = 65_536


@dataclass(frozen=True)
class FeatureFile:
    """An open file. `features` is (tiles, width) and is read when indexed; `coords` is (tiles, 2) or None."""

    features: Any
    coords: Any = None
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def space(self) -> FeatureSpace:
        def stated(*keys: str) -> Any:
            # TRIDENT writes a missing value as the text "None".
            return next((self.facts[key] for key in keys if str(self.facts.get(key)) != "None"), None)

        return FeatureSpace(
            width=self.features.shape[1],
            encoder=stated("encoder", "extractor"),
            identity=stated("encoder_identity"),
            tile_px=stated("patch_size", "tile_size_px"),
            tile_um=stated("tile_size_um", "tile_size"),
            magnification=stated("target_magnification"),
            bag=stated("hepascope_bag") or "tiles",
            normalised=bool(stated("hepascope_normalised")),
        )


@contextmanager
def open_features(path: Path) -> Iterator[FeatureFile]:
    try:
        if path.suffix.lower() == ".npy":
            yield _checked(path, np.load(path, mmap_mode="r", allow_pickle=False))
        elif path.suffix.lower() == ".pt":
            yield _from_torch(path)
        else:
            with h5py.File(path, "r", locking=False) as file:
                features, coords = _named(path, file), file.get("coords")
                facts = {**file.attrs, **features.attrs, **({} if coords is None else coords.attrs)}
                yield _checked(path, features, coords, facts)
    except SlideError:
        raise
    except InputError as error:
        raise SlideError(str(error)) from None
    except Exception as error:  # HDF5, NumPy and PyTorch each have error types of their own
        raise SlideError(f"{path} is not a readable feature file ({error}). Extract or copy it again.") from None


def holds_only_coordinates(path: Path) -> bool:
    """CLAM and TRIDENT keep such files in a `patches` folder beside the features."""
    if path.parent.name != "patches":
        return False
    try:
        with h5py.File(path, "r", locking=False) as file:
            return not any(name in file for name in FEATURE_NAMES)
    except OSError:  # of another kind or damaged, which opening it as features will report
        return False


def write_features(
    path: Path,
    features: np.ndarray,
    xy_level0: np.ndarray,
    encoder: Encoder,
    tiles: TileSettings,
    tumour: Region | None = None,
    **facts: Any,
) -> None:
    """`facts` holds the slide's `name`, `mpp`, `level0_width` and `level0_height`."""
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file.create_dataset("features", data=features).attrs.update(
            name=facts["name"],
            encoder=encoder.name,
            encoder_identity=encoder_identity(encoder),
            weights_digest=encoder.weights_digest,
            pooling=encoder.pooling,
            mean=encoder.mean,
            std=encoder.std,
        )
        file.create_dataset("coords", data=xy_level0.astype(np.int64)).attrs.update(
            unit="level-0 pixels",
            patch_size=tiles.size_px,
            patch_size_level0=round(tiles.size_um / facts["mpp"]),
            tile_size_um=tiles.size_um,
            tile_mpp=tiles.mpp,
            level0_magnification=10 / facts["mpp"],
            target_magnification=10 / tiles.mpp,
            overlap=0,
            hepascope_normalised=tiles.normalise_stain,
            **facts,
        )
        if tumour is not None:
            stored = file.create_dataset("tumour", data=tumour.mask, compression="gzip")
            stored.attrs.update(mpp=tumour.mpp, origin_um=tumour.origin_um)


def read_tumour(path: Path) -> Region | None:
    """The region that the windows of a file of views were chosen from, unless that was all tissue."""
    with stored_hdf5(path, "file of views") as file:
        if "tumour" not in file:
            return None
        stored = file["tumour"]  # `get` would take a damaged one for none
        return Region(stored[:], float(stored.attrs["mpp"]), tuple(stored.attrs["origin_um"].tolist()))


def _named(path: Path, arrays: Mapping[str, Any]) -> Any:
    for name in FEATURE_NAMES:
        if name in arrays:
            return arrays[name]
    raise SlideError(
        f"{path} holds {', '.join(map(str, arrays)) or 'nothing'}, and none of {', '.join(FEATURE_NAMES)}."
    )


def _from_torch(path: Path) -> FeatureFile:
    import torch

    def as_array(value: Any) -> np.ndarray:
        if isinstance(value, torch.Tensor):  # NumPy has no bfloat16; other types stay mapped from the disk
            return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()
        return np.asarray(value)

    loaded = load_tensors(path)
    if not isinstance(loaded, Mapping):
        return _checked(path, as_array(loaded))
    return _checked(path, as_array(_named(path, loaded)), as_array(loaded["coords"]) if "coords" in loaded else None)


def _checked(path: Path, features: Any, coords: Any = None, facts: Mapping[str, Any] | None = None) -> FeatureFile:
    if not hasattr(features, "shape") or features.dtype.kind not in "fiu":
        raise SlideError(f"{path} does not hold its features as one array of numbers.")
    # A file of a few kilobytes can declare any shape, and HDF5 would fill it with zeros.
    if math.prod(features.shape[:-1]) > MAX_TILES or math.prod(features.shape[-1:]) > MAX_WIDTH:
        raise SlideError(
            f"{path} holds an array of shape {features.shape}, past the limit of {MAX_TILES:,} tiles of "
            f"{MAX_WIDTH:,} values. Check that it holds one slide's tile features."
        )
    if features.ndim == 1:  # one vector for the whole slide is a bag of one
        features, coords = features[:].reshape(min(len(features), 1), len(features)), None
    elif features.ndim == 3 and len(features) == 1:
        features, coords = features[0], None if coords is None else np.reshape(coords, (-1, 2))
    if features.ndim != 2:
        raise SlideError(f"{path} holds an array of shape {features.shape}, where tiles × features is expected.")
    if coords is not None and len(features) and coords.shape != (len(features), 2):
        raise SlideError(f"{path} has {len(features)} tiles, but coordinates of shape {coords.shape}.")
    return FeatureFile(features, coords, facts or {})
