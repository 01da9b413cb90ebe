"""TransMIL: two Nyström attention layers, with a convolution over the tiles between them (Shao et al., 2021)."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from hepascope.models.bag_model import BagModel, BagNetwork, published
from hepascope.models.batches import Batch
from hepascope.models.layers import TileDropout, dense
from hepascope.models.precision import TileLinear

SIZES = {"compact": (32, 2, 16), "paper": (512, 8, 256)}  # width, heads, landmarks
DROPOUT = 0.1
VALUE_FILTER = 33
INVERSE_ITERATIONS = 6
KERNELS = (7, 5, 3)
SIZE_CLASSES = (82, 257)  # bags go through with others of their class, so that little of the work is padding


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


class Layout:
    """Where each bag's tokens lie: a class token, and then its tiles, repeated from the first until they fill a square.

    Bags lie end to end. For attention each gets a row, and zeros in front up to a whole number of tokens per landmark.
    """

    def __init__(self, sizes: np.ndarray, chosen: np.ndarray, landmarks: int, device: torch.device) -> None:
        tiles, starts = sizes[chosen], (sizes.cumsum() - sizes)[chosen]
        sides = np.ceil(np.sqrt(tiles)).astype(int)
        counts = 1 + sides**2
        fronts, firsts, bag = -counts % landmarks, counts.cumsum() - counts, np.arange(len(tiles)).repeat(counts)
        cell = np.arange(len(bag)) - firsts[bag] - 1
        self.bags, self.side, self.length = len(tiles), int(sides.max()), int((fronts + counts).max())

        def tensor(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).to(device)

        self.firsts, self.fronts = tensor(firsts), tensor(fronts)
        # Among the batch's tiles, with the class token after the last.
        self.sources = tensor(np.where(cell < 0, sizes.sum(), starts[bag] + cell % tiles[bag]))
        self.slots = tensor(bag * self.length + fronts[bag] + 1 + cell)
        self.tile_tokens = tensor(np.flatnonzero(cell >= 0))
        self.cells = tensor(((bag * self.side + cell // sides[bag]) * self.side + cell % sides[bag])[cell >= 0])
        segments = np.arange(self.length) // ((fronts + counts) // landmarks)[:, None]
        self.is_key = tensor(segments < landmarks)[:, None, None]
        self.members = tensor(segments[:, None] == np.arange(landmarks)[:, None])  # (bags, landmarks, length)


def _laid_out(tokens: torch.Tensor, slots: torch.Tensor, *shape: int) -> torch.Tensor:
    """(*shape, width), with zeros where there is no token."""
    return tokens.new_zeros(math.prod(shape), tokens.shape[1]).index_copy_(0, slots, tokens).unflatten(0, shape)


class NystromLayer(nn.Module):
    """It has no feed-forward block."""

    def __init__(self, width: int, heads: int, landmarks: int) -> None:
        super().__init__()
        self.heads, self.landmarks = heads, landmarks
        self.norm = nn.LayerNorm(width)
        self.project = TileLinear(width, 3 * width, bias=False)
        self.value_filter = nn.Conv1d(heads, heads, VALUE_FILTER, groups=heads, bias=False)
        self.out = nn.Sequential(TileLinear(width, width), TileDropout(DROPOUT))

    def forward(self, tokens: torch.Tensor, layout: Layout) -> torch.Tensor:
        """(tokens, width) in and out."""
        mixed = self._mixed(tokens, layout, layout.length)
        return tokens + self.out(mixed.flatten(0, 1).index_select(0, layout.slots))

    def class_tokens(self, tokens: torch.Tensor, layout: Layout) -> torch.Tensor:
        """(bags, width): these rows of `forward`, without the others' cost."""
        mixed = self._mixed(tokens, layout, self.landmarks).take_along_dim(layout.fronts[:, None, None], dim=1)
        return tokens.index_select(0, layout.firsts) + self.out(mixed[:, 0])

    def _mixed(self, tokens: torch.Tensor, layout: Layout, wanted: int) -> torch.Tensor:
        """(bags, wanted, width), for the first places of each row. They attend to all the others."""

        def by_head(rows: torch.Tensor) -> torch.Tensor:
            return rows.unflatten(2, (self.heads, -1)).transpose(1, 2)

        projected = self.project(self.norm(tokens)).chunk(3, dim=1)
        queries, keys, values = (_laid_out(each, layout.slots, layout.bags, layout.length) for each in projected)
        members, attend = layout.members.to(tokens), functional.scaled_dot_product_attention
        mean_queries, mean_keys = (by_head(members @ each / members.sum(2, keepdim=True)) for each in (queries, keys))
        among_landmarks = (mean_queries @ mean_keys.mT / mean_keys.shape[-1] ** 0.5).softmax(-1)
        gathered = pseudo_inverse(among_landmarks) @ attend(mean_queries, by_head(keys), by_head(values), layout.is_key)
        attended = attend(by_head(queries[:, :wanted]), mean_keys, gathered).transpose(1, 2).flatten(2)
        return attended + self._filtered(values[:, : wanted + VALUE_FILTER // 2])[:, :wanted]

    def _filtered(self, values: torch.Tensor) -> torch.Tensor:
        """Each head's filter, on each of its channels."""
        width = values.shape[2]
        weights = self.value_filter.weight.repeat_interleave(width // self.heads, dim=0)[:, :, None]
        image = values[:, None].permute(0, 3, 1, 2)
        return functional.conv2d(image, weights, padding=(0, VALUE_FILTER // 2), groups=width)[:, :, 0].mT


class PositionEncoder(nn.Module):
    """PPEG: the tiles, folded row by row into a square, plus three depthwise convolutions of that square."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.filters = nn.ModuleList(nn.Conv2d(width, width, size, groups=width) for size in KERNELS)

    def forward(self, tokens: torch.Tensor, layout: Layout) -> torch.Tensor:
        tiles = tokens.index_select(0, layout.tile_tokens)
        square = _laid_out(tiles, layout.cells, layout.bags, layout.side, layout.side).permute(0, 3, 1, 2)
        # The sum of the convolutions is one convolution, by the sum of their kernels.
        kernels = [
            functional.pad(each.get_parameter("weight"), 4 * [(max(KERNELS) - size) // 2])
            for each, size in zip(self.filters, KERNELS, strict=True)
        ]
        biases: list[torch.Tensor] = [each.get_parameter("bias") for each in self.filters]
        kernel, bias = torch.stack(kernels).sum(0), torch.stack(biases).sum(0)
        filtered = functional.conv2d(square, kernel, bias, padding=max(KERNELS) // 2, groups=len(kernel))
        added = filtered.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, layout.cells)
        return tokens.index_add(0, layout.tile_tokens, added)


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
        sources, classes = torch.cat([embedded, self.class_token[None]]), np.digitize(batch.sizes, SIZE_CLASSES)
        summaries = []
        for own in np.unique(classes):
            layout = Layout(np.array(batch.sizes), classes == own, self.first.landmarks, batch.device)
            tokens = self.positions(self.first(sources.index_select(0, layout.sources), layout), layout)
            summaries.append(self.second.class_tokens(tokens, layout))
        return self.head(torch.cat(summaries))[classes.argsort(kind="stable").argsort()]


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
