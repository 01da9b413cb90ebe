"""The bundled network: a small U-Net that works at 0.5 µm/px and has no layer at full resolution."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

MPP = 0.5
STRIDE_PX = 16
TYPES = ("epithelial", "inflammatory", "stromal", "dead")
TYPE_STRIDE_PX = 4


class Conv(nn.Sequential):
    """A convolution and its batch normalisation."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first = Conv(inputs, outputs, stride=stride)
        self.second = Conv(outputs, outputs)
        self.shortcut = nn.Identity() if stride == 1 else Conv(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class Up(nn.Module):
    """Doubles the resolution and adds the encoder's features."""

    def __init__(self, inputs: int, skipped: int, outputs: int) -> None:
        super().__init__()
        self.narrow = Conv(inputs, outputs, 1)
        self.skip = Conv(skipped, outputs, 1)
        self.mix = Conv(outputs, outputs)

    def forward(self, x: torch.Tensor, skipped: torch.Tensor) -> torch.Tensor:
        return self.mix(self.skip(skipped).add_(F.interpolate(self.narrow(x), scale_factor=2)).relu_()).relu_()


class CompactNet(nn.Module):
    """Predicts, for each pixel, whether it is in a nucleus, the direction to that nucleus's centre, and its type.

    The first three stages have ResNet-18's shapes, so that training can start from its ImageNet weights.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = Conv(3, 64, 7, stride=2)
        self.down4 = nn.Sequential(nn.MaxPool2d(3, 2, 1), Residual(64, 64), Residual(64, 64))
        self.down8 = Residual(64, 128, stride=2)
        self.down16 = Residual(128, 128, stride=2)
        self.up8 = Up(128, 128, 64)
        self.up4 = Up(64, 64, 64)
        self.up2 = Up(64, 64, 32)
        self.refine = Conv(32, 32)
        self.shape_head = nn.Sequential(nn.Conv2d(32, 3 * 2 * 2, 1), nn.PixelShuffle(2))
        self.type_head = nn.Sequential(Conv(64 + 64, 48, 1), nn.ReLU(), nn.Conv2d(48, len(TYPES), 1))

    def heads(self, rgb: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """(N, 3, H, W) from 0 to 255 in. Out: the nucleus logit and the x and y flow, and type logits at stride 4."""
        at2 = self.stem((rgb - 160) / 58).relu_()
        at4 = self.down4(at2)
        at8 = self.down8(at4)
        context = self.up8(self.down16(at8), at8)
        cells = self.up4(context, at4)
        edges = self.refine(self.up2(cells, at2)).relu_()
        types = self.type_head(torch.cat([cells, F.interpolate(context, scale_factor=2)], dim=1))
        return self.shape_head(edges), types

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        """(N, 7, H, W): the nucleus logit, the x and y flow, and a logit for each of `TYPES`."""
        shape, types = self.heads(rgb)
        return torch.cat([shape, F.interpolate(types, scale_factor=TYPE_STRIDE_PX)], dim=1)

    def fold_normalisation(self) -> CompactNet:
        """Merge each batch normalisation into its convolution, which saves a pass over memory. For inference only."""
        for layer in [module for module in self.eval().modules() if isinstance(module, Conv)]:
            layer[0] = fuse_conv_bn_eval(layer[0], layer.pop(1))  # type: ignore[type-var, arg-type]
        return self
