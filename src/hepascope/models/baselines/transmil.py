"""TransMIL: two Nyström attention layers, with a convolution over the tiles between them (Shao et al., 2021)."""

import math

import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import BagModel, BagNetwork, published
from hepascope.models.batches import Batch
from hepascope.models.layers import dense

SIZES = {"compact": (64, 2, 16), "paper": (512, 8, 256)}  # width, heads, landmarks
DROPOUT = 0.1
VALUE_FILTER = 33
INVERSE_ITERATIONS = 6
KERNELS = (7, 5, 3)


def pseudo_inverse(matrices: torch.Tensor) -> torch.Tensor:
    """Of (bags, heads, n, n) matrices whose rows are softmaxes. The first guess is scaled within each bag."""
    inverse = (matrices.mT / matrices.sum(-2, keepdim=True).amax((1, 3), keepdim=True)).flatten(0, 1)
    stacked = matrices.flatten(0, 1)
    for _ in range(INVERSE_ITERATIONS):
        # Z (13 I - AZ (15 I - AZ (7 I - AZ))) / 4, multiplied out from the left so that each step is one operation.
        product = stacked.bmm(inverse)
        inner = product.baddbmm(product, product, beta=7, alpha=-1)
        inner = product.baddbmm(product, inner, beta=15, alpha=-1)
        inverse = inverse.baddbmm(inverse, inner, beta=13 / 4, alpha=-1 / 4)
    return inverse.view_as(matrices)


class NystromLayer(nn.Module):
    """(bags, tokens, width) in and out. It has no feed-forward block."""

    def __init__(self, width: int, heads: int, landmarks: int) -> None:
        super().__init__()
        self.heads, self.landmarks = heads, landmarks
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.value_filter = nn.Conv1d(heads, heads, VALUE_FILTER, groups=heads, bias=False)
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(DROPOUT))

    def forward(self, tokens: torch.Tensor, wanted: int | None = None) -> torch.Tensor:
        """Only the first `wanted` tokens are returned, if it is given. They attend to all the others."""
        wanted, front = wanted or tokens.shape[1], -tokens.shape[1] % self.landmarks
        projected = self.project(functional.pad(self.norm(tokens), (0, 0, front, 0)))
        queries, keys, values = projected.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mean_queries, mean_keys = (each.unflatten(2, (self.landmarks, -1)).mean(3) for each in (queries, keys))
        among_landmarks = (mean_queries @ mean_keys.mT / keys.shape[-1] ** 0.5).softmax(-1)
        gathered = pseudo_inverse(among_landmarks) @ functional.scaled_dot_product_attention(mean_queries, keys, values)
        attended = functional.scaled_dot_product_attention(queries[:, :, front : front + wanted], mean_keys, gathered)
        mixed = attended + self._filtered(values[:, :, front : front + wanted + VALUE_FILTER // 2], wanted)
        return tokens[:, :wanted] + self.out(mixed.transpose(1, 2).flatten(2))

    def _filtered(self, values: torch.Tensor, wanted: int) -> torch.Tensor:
        weights = self.value_filter.weight[..., None]
        return functional.conv2d(values, weights, padding=(VALUE_FILTER // 2, 0), groups=self.heads)[:, :, :wanted]


class PositionEncoder(nn.Module):
    """PPEG: the tiles, folded row by row into a square, plus three depthwise convolutions of that square."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.filters = nn.ModuleList(nn.Conv2d(width, width, size, groups=width) for size in KERNELS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        first, tiles = tokens.tensor_split([1], dim=1)
        square = tiles.unflatten(1, (math.isqrt(tiles.shape[1]), -1)).permute(0, 3, 1, 2)
        # The sum of the convolutions is one convolution, by the sum of their kernels.
        kernels = [
            functional.pad(each.get_parameter("weight"), 4 * [(max(KERNELS) - size) // 2])
            for each, size in zip(self.filters, KERNELS, strict=True)
        ]
        biases = [each.get_parameter("bias") for each in self.filters]
        kernel, bias = torch.stack(kernels).sum(0), torch.stack(biases).sum(0)
        filtered = functional.conv2d(square, kernel, bias, padding=max(KERNELS) // 2, groups=len(kernel))
        return torch.cat([first, tiles + filtered.flatten(2).mT], dim=1)


class TransmilNetwork(BagNetwork):
    def __init__(self, width: int, outputs: int, hidden: int, heads: int, landmarks: int) -> None:
        super().__init__()
        self.embed = dense(width, hidden)
        self.class_token = nn.Parameter(torch.randn(hidden))
        self.first = NystromLayer(hidden, heads, landmarks)
        self.positions = PositionEncoder(hidden)
        self.second = NystromLayer(hidden, heads, landmarks)
        self.head = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, outputs))

    def forward(self, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        # Bags that fill squares of one size go through together, and so need no further padding.
        areas = torch.tensor([(math.isqrt(size - 1) + 1) ** 2 for size in batch.sizes], device=batch.device)
        summaries = []
        for area in areas.unique().tolist():
            alike = areas == area
            wrapped = batch.starts[alike] + torch.arange(area, device=batch.device) % batch.counts[alike]
            tiles = embedded.index_select(0, wrapped.flatten()).unflatten(0, wrapped.shape)
            tokens = torch.cat([self.class_token.expand(len(tiles), 1, -1), tiles], dim=1)
            summaries.append(self.second(self.positions(self.first(tokens)), wanted=1)[:, 0])
        return self.head(torch.cat(summaries))[areas.argsort(stable=True).argsort()]


class Transmil(BagModel):
    schedules = published(
        optimiser="RAdam",
        lookahead=True,
        learning_rate=2e-4,
        weight_decay=1e-5,
        patients_per_batch=2,
        max_epochs=200,
        patience=10,
    )

    def build(self, width: int) -> BagNetwork:
        return TransmilNetwork(width, self.task.outputs, *SIZES[self.settings.preset])
