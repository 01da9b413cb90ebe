"""The networks of both branches, at the paper's size and at the compact one."""

import torch
from torch import nn
from torch.nn import functional

EMBEDDING = 32

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    """A batch of inputs in, (batch, `width`) out."""

    width: int


class BranchNetwork(nn.Module):
    """An encoder, the projection to 32 values, and a linear head."""

    def __init__(self, encoder: Encoder, outputs: int) -> None:
        super().__init__()
        projection = nn.Linear(encoder.width, EMBEDDING), nn.BatchNorm1d(EMBEDDING), nn.ReLU()
        self.embed = nn.Sequential(encoder, *projection)
        self.head = silent(nn.Linear(EMBEDDING, outputs))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.embed(inputs))


def silent(layer: nn.Linear) -> nn.Linear:
    """`layer` with zero weights, so that a network that learns nothing says nothing."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Backbone(Encoder):
    """One of timm's networks, untrained, with only its first convolution changed and its classifier removed."""

    width = 2048

    def __init__(self, name: str, channels: int) -> None:
        import timm

        super().__init__()
        # With its residual branches starting at zero, as timm has them, it would see only every 32nd pixel at first.
        self.network = timm.create_model(name, in_chans=channels, num_classes=0, zero_init_last=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images.float())


class StackBackbone(Backbone):
    """ResNeXt-50 on (batch, 3N, size, size) stacks of uint8 tiles."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, channels: int) -> None:
        super().__init__("resnext50_32x4d", channels)
        for name, values in (("mean", _IMAGENET_MEAN), ("std", _IMAGENET_STD)):
            self.register_buffer(name, 255 * torch.tensor(values).repeat(channels // 3)[:, None, None])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return super().forward((images - self.mean).div_(self.std))


class SymmetricConvolution(nn.Module):
    """A convolution whose kernel is its own mirror image, so that a flipped or turned map gets the same score.

    Nothing is learnt eight times over: a kernel of 3 × 3, or of 4 × 4, which halves the map, has three weights.
    """

    ring: torch.Tensor

    def __init__(self, channels: int, width: int, size: int, groups: int = 1) -> None:
        super().__init__()
        is_rim = torch.tensor([1, *[0] * (size - 2), 1])
        self.register_buffer("ring", is_rim[:, None] + is_rim, persistent=False)
        self.stride, self.groups = size - 2, groups
        self.weight = nn.Parameter(torch.randn(width, channels // groups, 3) * (channels // groups) ** -0.5)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        kernel = (self.weight / self.ring.ravel().bincount())[..., self.ring]
        return functional.conv2d(maps, kernel, self.bias, self.stride, padding=1, groups=self.groups)


class MapEncoder(Encoder):
    """A residual network on (batch, classes, side, side) class shares, pooled over the tissue at each of its scales."""

    is_tissue: torch.Tensor
    CHANNELS, STAGES = 16, 2

    def __init__(self, classes: int, groups: int = 1) -> None:
        super().__init__()
        self.register_buffer("is_tissue", torch.ones(classes))
        self.stem = SymmetricConvolution(classes, self.CHANNELS, 4)
        self.stages = nn.ModuleList(
            SymmetricConvolution(self.CHANNELS, self.CHANNELS, 3, groups) for _ in range(self.STAGES)
        )
        self.width = classes + self.CHANNELS * (1 + self.STAGES)
        self.finish = _standardise(self.width)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        # How much glass surrounds the tissue says nothing about the patient, so glass counts as padding.
        maps = maps * self.is_tissue[:, None, None]
        shares, tissue = maps.sum((2, 3)), functional.avg_pool2d(maps.sum(1, keepdim=True), 2)
        pooled = [shares / shares.sum(1, keepdim=True).clamp(min=1e-6)]
        features = self.stem(4 * maps.contiguous(memory_format=torch.channels_last)).relu()
        pooled.append(_mean_over(features, tissue))
        for index, stage in enumerate(self.stages):
            if index:
                features, tissue = functional.avg_pool2d(features, 2), functional.avg_pool2d(tissue, 2)
            change = stage(features).relu()
            pooled.append(_mean_over(change, tissue))
            features = features + change
        return self.finish(torch.cat(pooled, dim=1))


class StackEncoder(Encoder):
    """On the stem's (batch, tiles, filters): a layer that all tiles share, then their mean and attended means."""

    centre: torch.Tensor
    scale: torch.Tensor
    CHANNELS, HEADS = 32, 2

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(filters))
        self.register_buffer("scale", torch.ones(filters))
        self.tile = nn.Sequential(nn.Linear(filters, self.CHANNELS), nn.ReLU())
        self.attention = nn.Linear(filters, self.HEADS)
        self.width = self.CHANNELS * (1 + self.HEADS)
        self.finish = _standardise(self.width)

    def forward(self, stacks: torch.Tensor) -> torch.Tensor:
        stacks = ((stacks - self.centre) * self.scale).clamp(-5, 5)
        tiles = self.tile(stacks)
        attended = self.attention(stacks).transpose(1, 2).softmax(dim=2) @ tiles
        return self.finish(torch.cat([tiles.mean(1), attended.flatten(1)], dim=1))


def _standardise(width: int) -> nn.Module:
    """Bounded, so that tissue unlike any seen in training cannot send a score to an extreme."""
    return nn.Sequential(nn.BatchNorm1d(width, eps=1e-4, affine=False), nn.Hardtanh(-4, 4), nn.Dropout(0.1))


def _mean_over(features: torch.Tensor, tissue: torch.Tensor) -> torch.Tensor:
    weights = tissue.flatten(2) / tissue.sum((2, 3))[..., None].clamp(min=1e-6)
    return (weights @ features.flatten(2).transpose(1, 2))[:, 0]
