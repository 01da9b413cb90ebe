"""ARGUS's tumour segmenter: a DeepLabv3 that sees each window at 256 pixels.

It is either torchvision's ResNet-50 model, as in WSI_Segmenter, which ARGUS's code names, or a small one that
`hepascope.tissue.deeplab_training` fits. Both take RGB from 0 to 1, and give one score, which is positive on tumour.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional
from torchvision import models, transforms
from torchvision.models.segmentation.deeplabv3 import ASPP, DeepLabV3

from hepascope.errors import InputError
from hepascope.features.catalogue import ENCODERS
from hepascope.runtime.inference import Engine
from hepascope.runtime.weights import load_tensors
from hepascope.settings import TileSettings
from hepascope.slides.regions import Region, grid_corners
from hepascope.slides.slide import Slide
from hepascope.slides.survey import Survey
from hepascope.slides.tiling import read_tiles
from hepascope.slides.windows import WINDOW_UM
from hepascope.store.atomic import replacing
from hepascope.tissue.tumour import CELL_UM, CELLS_PER_WINDOW

READ = TileSettings(size_px=256, mpp=WINDOW_UM / 256)
BACKBONE = ENCODERS["resnet18"]


@dataclass(frozen=True, eq=False)
class TumourNetwork:
    """It never changes, and its id follows from its weights."""

    state: Mapping[str, torch.Tensor]

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self._stored()).hexdigest()[:12]

    @property
    def is_small(self) -> bool:
        return not any(key.startswith("backbone.layer4.") for key in self.state)

    def architecture(self) -> nn.Module:
        if self.is_small:
            return DeepLabV3(SmallBackbone(), small_head())
        return models.segmentation.deeplabv3_resnet50(num_classes=1, weights_backbone=None)

    def engine(self, device: torch.device) -> Engine:
        """From windows (N, 256, 256, 3) to the share of tumour in each of their cells (N, 16, 16)."""
        network = self.architecture()
        network.load_state_dict(self.state)
        return Engine(_CellShares(network), device)

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_bytes(self._stored())

    def _stored(self) -> bytes:
        return safetensors.torch.save(dict(self.state))


class SmallBackbone(nn.Sequential):
    """ResNet-18 up to its third stage, which has a feature vector for each cell of a window."""

    def __init__(self) -> None:
        stages = list(models.resnet18().named_children())[:7]
        super().__init__(OrderedDict([("standardise", transforms.Normalize(BACKBONE.mean, BACKBONE.std)), *stages]))

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"out": super().forward(images)}


def small_head() -> nn.Module:
    """DeepLab's usual rates of 12 to 36 would reach only padding, on a map of 16 cells."""
    return nn.Sequential(ASPP(256, (1, 2, 4), out_channels=128), nn.Conv2d(128, 1, 1))


def load_tumour_network(checkpoint: Path) -> TumourNetwork:
    stored = load_tensors(checkpoint)
    named = stored.items() if isinstance(stored, Mapping) else ()
    tensors = {str(key).removeprefix("module."): value for key, value in named if isinstance(value, torch.Tensor)}
    with torch.device("meta"):
        expected = TumourNetwork(tensors).architecture().state_dict()
    if wrong := [key for key, value in expected.items() if key not in tensors or tensors[key].shape != value.shape]:
        raise InputError(
            f"{checkpoint} is neither the state of torchvision's deeplabv3_resnet50(num_classes=1) nor a network that "
            f"`teach --deeplab` made: it differs at {wrong[0]}."
        )
    return TumourNetwork({key: tensors[key].detach().to(like.dtype).contiguous() for key, like in expected.items()})


def tissue_windows(survey: Survey) -> np.ndarray:
    """Top-left corners (N, 2) in µm of the grid's windows that touch any tissue."""
    xy_um = grid_corners(survey.region.extent, WINDOW_UM).reshape(-1, 2)
    return xy_um[survey.tissue_in(xy_um, WINDOW_UM) > 1e-6]


def read_windows(slide: Slide, xy_um: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of corners and of what the network sees there."""
    return ((xy_um[batch.index], batch.pixels) for batch in read_tiles(slide, xy_um / slide.mpp, READ))


def segment_tumour(engine: Callable[[np.ndarray], np.ndarray], slide: Slide, survey: Survey) -> Region:
    xy_um = tissue_windows(survey)
    origin_um = xy_um.min(axis=0)
    columns, rows = np.rint(np.ptp(xy_um, axis=0) / WINDOW_UM).astype(int) + 1
    cells = np.zeros((rows, CELLS_PER_WINDOW, columns, CELLS_PER_WINDOW), bool)
    for corners_um, pixels in read_windows(slide, xy_um):
        column, row = np.rint((corners_um - origin_um) / WINDOW_UM).astype(int).T
        cells[row, :, column] = engine(pixels) > 0.5
    return Region(cells.reshape(rows * CELLS_PER_WINDOW, -1), CELL_UM, tuple(origin_um.tolist()))


class _CellShares(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        is_tumour = self.network(pixels / 255)["out"][:, 0] > 0
        return functional.adaptive_avg_pool2d(is_tumour.float(), CELLS_PER_WINDOW)
