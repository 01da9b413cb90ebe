"""Tissue classes from PathFinder (Liang et al., 2023): its PaSegNet checkpoint, or the maps that it wrote."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from hepascope.errors import InputError, SlideError
from hepascope.features.tiles import encode_tiles
from hepascope.runtime.weights import load_tensors
from hepascope.settings import TileSettings
from hepascope.slides.slide import Slide
from hepascope.slides.stain import StainProfile, normalise_stain
from hepascope.tissue.classes import CLASSES
from hepascope.tissue.classifier import ClassifierCard, TissueClassifier
from hepascope.tissue.maps import TissueMap, map_from_tiles

if TYPE_CHECKING:
    import torch

    from hepascope.runtime.inference import Engine

PATHFINDER_MAPS = TissueClassifier(ClassifierCard(source="PathFinder maps", outputs=CLASSES), {})
"""Stands for whatever network made imported maps. It cannot classify a new slide."""

_CELL_SIZES_LEVEL0 = (150, 300)  # the second is for a 40x scan that was read at 20x


def import_pasegnet(checkpoint: Path) -> TissueClassifier:
    import torch

    state = load_tensors(checkpoint)
    is_state = isinstance(state, Mapping) and all(isinstance(value, torch.Tensor) for value in state.values())
    tensors = {str(key).removeprefix("module."): value for key, value in state.items()} if is_state else {}
    with torch.device("meta"):
        expected = {key: value.shape for key, value in _resnext().state_dict().items() if value.is_floating_point()}
    shapes = {key: value.shape for key, value in tensors.items() if value.is_floating_point()}
    if wrong := [key for key in expected | shapes if expected.get(key) != shapes.get(key)]:
        raise InputError(
            f"{checkpoint} is not a PaSegNet checkpoint, which is the state of a ResNeXt-50 with eight outputs: "
            f"it differs at {wrong[0]}. PathFinder's MacroNet checkpoint is another network."
        )
    arrays = {key: tensors[key].detach().float().numpy() for key in expected}
    return TissueClassifier(ClassifierCard(source="PaSegNet", outputs=CLASSES), arrays)


def pasegnet_engine(classifier: TissueClassifier, device: torch.device) -> Engine:
    import torch
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    from hepascope.runtime.inference import Engine

    network = _resnext()
    network.load_state_dict({key: torch.tensor(array) for key, array in classifier.tensors.items()})
    standardise = torch.nn.BatchNorm2d(3, affine=False)
    standardise.running_mean = 255 * torch.tensor(IMAGENET_DEFAULT_MEAN)
    standardise.running_var = (255 * torch.tensor(IMAGENET_DEFAULT_STD)) ** 2
    return Engine(torch.nn.Sequential(standardise, network), device)


def map_from_pixels(
    classifier: TissueClassifier,
    engine: Engine,
    slide: Slide,
    xy_level0: np.ndarray,
    stain: StainProfile,
    tiles: TileSettings,
    on_share: Callable[[float], None] = lambda share: None,
) -> TissueMap:
    """PaSegNet's map from the normalised tiles of a grid. It was trained on 150 pixels, and DuXplore gives it 224."""
    scored = encode_tiles(slide, xy_level0, tiles, lambda pixels: engine(normalise_stain(pixels, stain)), on_share)
    probabilities = softmax(scored.features.astype(np.float32), axis=1)
    return map_from_tiles(classifier, probabilities, scored.xy_level0 * slide.mpp, tiles.size_um)


def import_map(path: Path, slide: Slide) -> TissueMap:
    """A map that PathFinder wrote for this slide: (rows, columns, 8) probabilities over the whole of level 0."""
    try:
        stored = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise SlideError(f"{path} is not a readable .npy file of numbers ({error}). Copy it again.") from None
    width, height = slide.dimensions
    sizes = {(height // size, width // size, len(CLASSES)): size for size in _CELL_SIZES_LEVEL0}
    if stored.shape not in sizes:
        raise SlideError(
            f"{path} has the shape {stored.shape}, but PathFinder's map of {slide.path.name} has {next(iter(sizes))}. "
            "Give the map that its inference.py wrote: one cut to a square no longer says where its cells lie."
        )
    if stored.dtype.kind not in "fiu" or not ((stored >= 0).all() and np.allclose(stored.sum(axis=2), 1, atol=0.01)):
        raise SlideError(
            f"{path} does not hold probabilities that add up to 1 in each cell. Give PathFinder's own map."
        )
    return TissueMap(np.array(stored, np.float16), CLASSES, CLASSES, sizes[stored.shape] * slide.mpp)


def _resnext() -> torch.nn.Module:
    import timm

    return timm.create_model("resnext50_32x4d", num_classes=len(CLASSES))
