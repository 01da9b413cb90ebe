"""HoVer-Net (Graham et al., 2019) in its fast mode, laid out so that the official PanNuke checkpoint loads by name."""

from collections import OrderedDict
from itertools import batched

import cv2
import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import watershed
from torch import nn
from torch.nn import functional as F

from hepascope.nuclei.instances import FROM_PANNUKE, Instances
from hepascope.runtime.inference import Engine

HUB_REPOSITORY = "TIACentre/TIAToolbox_pretrained_weights"
HUB_FILE = "hovernet_fast-pannuke.pth"
INPUT_PX = 256
OUTPUT_PX = 164
MIN_AREA_PX = 10

Layers = list[tuple[str, nn.Module]]


def _named(layers: Layers) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)


def _activation(prefix: str, channels: int) -> Layers:
    return [(f"{prefix}bn", nn.BatchNorm2d(channels)), (f"{prefix}relu", nn.ReLU(inplace=True))]


def _centre(x: torch.Tensor, size: int) -> torch.Tensor:
    start = (x.shape[-1] - size) // 2
    return x[..., start : start + size, start : start + size]


class ResidualStage(nn.Module):
    def __init__(self, inputs: int, width: int, units: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * width
        later = [self._unit(_activation("preact/", outputs), outputs, width, 1) for _ in range(units - 1)]
        self.units = nn.ModuleList([self._unit([], inputs, width, stride), *later])
        self.shortcut = _conv(inputs, outputs, 1, stride)
        self.blk_bna = _named(_activation("", outputs))

    @staticmethod
    def _unit(start: Layers, inputs: int, width: int, stride: int) -> nn.Sequential:
        # The weights come from TensorFlow, which pads a strided convolution below and to the right only.
        pad: Layers = [("conv2/pad", nn.ZeroPad2d((0, 1, 0, 1)))] if stride == 2 else []
        return _named(
            [
                *start,
                ("conv1", _conv(inputs, width, 1)),
                *_activation("conv1/", width),
                *pad,
                ("conv2", _conv(width, width, 3, stride, padding=0 if pad else 1)),
                *_activation("conv2/", width),
                ("conv3", _conv(width, 4 * width, 1)),
            ]
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total = self.shortcut(x)
        for unit in self.units:
            x = total = unit(x) + total
        return self.blk_bna(total)


class DenseStage(nn.Module):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.units = nn.ModuleList(self._unit(inputs + 32 * unit) for unit in range(units))
        self.blk_bna = _named(_activation("", inputs + 32 * units))

    @staticmethod
    def _unit(inputs: int) -> nn.Sequential:
        first, second = _conv(inputs, 128, 1), _conv(128, 32, 3, groups=4)
        return _named(
            [*_activation("preact_bna/", inputs), ("conv1", first), *_activation("conv1/", 128), ("conv2", second)]
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for unit in self.units:
            new = unit(x)
            x = torch.cat([_centre(x, new.shape[-1]), new], dim=1)
        return self.blk_bna(x)


class Decoder(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.u3 = _named([("conva", _conv(1024, 256, 3)), ("dense", DenseStage(256, 8)), ("convf", _conv(512, 512, 1))])
        self.u2 = _named([("conva", _conv(512, 128, 3)), ("dense", DenseStage(128, 4)), ("convf", _conv(256, 256, 1))])
        self.u1 = _named([("conva", _conv(256, 64, 3, padding=1))])
        self.u0 = _named([*_activation("", 64), ("conv", nn.Conv2d(64, outputs, 1))])

    def forward(self, x: torch.Tensor, skipped: list[torch.Tensor]) -> torch.Tensor:
        for stage, features in zip([self.u3, self.u2, self.u1], skipped, strict=True):
            x = stage(F.interpolate(x, scale_factor=2) + _centre(features, 2 * x.shape[-1]))
        return self.u0(x)


class HoverNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv0 = _named([("/", _conv(3, 64, 7, padding=3)), *_activation("", 64)])
        self.d0 = ResidualStage(64, 64, 3, stride=1)
        self.d1 = ResidualStage(256, 128, 4, stride=2)
        self.d2 = ResidualStage(512, 256, 6, stride=2)
        self.d3 = ResidualStage(1024, 512, 3, stride=2)
        self.conv_bot = _conv(2048, 1024, 1)
        self.decoder = nn.ModuleDict({"np": Decoder(2), "hv": Decoder(2), "tp": Decoder(len(FROM_PANNUKE))})

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        """(N, 3, 256, 256) from 0 to 255 in. (N, 10, 164, 164) out: 2 nucleus logits, 2 offsets, 6 type logits."""
        d0 = self.d0(self.conv0(rgb / 255))
        d1 = self.d1(d0)
        d2 = self.d2(d1)
        bottom = self.conv_bot(self.d3(d2))
        return torch.cat([branch(bottom, [d2, d1, d0]) for branch in self.decoder.values()], dim=1)


class HoverNetSegmenter:
    mpp = 0.25
    tells_tumour = True

    def __init__(self, weights: dict[str, torch.Tensor], digest: str, device: torch.device) -> None:
        network = HoverNet()
        network.load_state_dict({name: value for name, value in weights.items() if name != "upsample2x.unpool_mat"})
        self.digest = digest
        self._engine = Engine(network, device)
        self._batch_size = 1 if device.type == "cpu" else 8

    def __call__(self, rgb: np.ndarray, shape: tuple[int, int]) -> Instances:
        found = split_at_edges(self.maps(rgb))
        labels = cv2.resize(found.labels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return Instances.present(labels, found.types)

    def maps(self, rgb: np.ndarray) -> np.ndarray:
        """(10, H, W), stitched from the centres of overlapping tiles."""
        height, width = rgb.shape[:2]
        halo = (INPUT_PX - OUTPUT_PX) // 2
        extra_y, extra_x = -height % OUTPUT_PX, -width % OUTPUT_PX
        padded = np.pad(rgb, ((halo, halo + extra_y), (halo, halo + extra_x), (0, 0)), mode="reflect")
        corners = [(y, x) for y in range(0, height, OUTPUT_PX) for x in range(0, width, OUTPUT_PX)]
        maps = np.empty((10, height + extra_y, width + extra_x), np.float32)
        for batch in batched(corners, self._batch_size, strict=False):
            outputs = self._engine(np.stack([padded[y : y + INPUT_PX, x : x + INPUT_PX] for y, x in batch]))
            for (y, x), output in zip(batch, outputs, strict=True):
                maps[:, y : y + OUTPUT_PX, x : x + OUTPUT_PX] = output
        return maps[:, :height, :width]


def split_at_edges(maps: np.ndarray) -> Instances:
    """The paper's watershed, which cuts the nucleus mask where the offsets jump from one centre's to the next's."""
    mask = _large_pieces(maps[1] >= maps[0]) > 0
    along_x = cv2.Sobel(_stretch(maps[2]), cv2.CV_64F, 1, 0, ksize=21)
    along_y = cv2.Sobel(_stretch(maps[3]), cv2.CV_64F, 0, 1, ksize=21)
    edge = np.maximum(1 - _stretch(along_x), 1 - _stretch(along_y)).astype(float)
    relief = -cv2.GaussianBlur((1 - edge) * mask, (3, 3), 0)
    cores = ndimage.binary_fill_holes(mask & (edge < 0.4)).astype(np.uint8)
    cores = cv2.morphologyEx(cores, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    labels = watershed(relief, _large_pieces(cores), mask=mask)

    inside = labels > 0
    votes = np.zeros((labels.max(), len(FROM_PANNUKE)))
    np.add.at(votes, (labels[inside] - 1, maps[4:, inside].argmax(axis=0)), 1)
    votes[:, 0] = 0.5  # The background wins only where no pixel has a type.
    return Instances.present(labels, FROM_PANNUKE[votes.argmax(axis=1)])


def _stretch(values: np.ndarray) -> np.ndarray:
    return cv2.normalize(values, np.empty(0), 0, 1, cv2.NORM_MINMAX, cv2.CV_32F)


def _large_pieces(mask: np.ndarray) -> np.ndarray:
    pieces = ndimage.label(mask)[0]
    return pieces * (np.bincount(pieces.ravel()) >= MIN_AREA_PX)[pieces]
