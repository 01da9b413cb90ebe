"""The two streams, each of which makes one token of a window: from its fields of view, and from its cell graph."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from hepascope.models.layers import pooled_scaling
from hepascope.nuclei.nodes import NODE_FEATURES


@dataclass(frozen=True)
class Sizes:
    width: int  # of a token
    heads: int
    feed_forward: int
    view_width: int | None  # what each view is narrowed to before alignment; None keeps the encoder's
    token_mixing: int
    channel_mixing: int
    node_width: int
    node_attention: int
    readout_attention: int
    dropout: float
    training_nodes: int  # drawn from each window at each step
    jitter: float  # in standard deviations: how far a step shifts each feature, in all of a patient's windows alike
    least_batches: int  # in an epoch, for which a small cohort is sampled again


def perceptron(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class Scaling(nn.Module):
    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def fit(self, patients: Iterable[np.ndarray]) -> None:
        """From each patient's rows. Patients count equally, however many rows they have."""
        moments = [(rows.mean(0, dtype=float), rows.var(0, dtype=float)) for rows in patients if len(rows)]
        if moments:
            centre, scale = pooled_scaling(*np.stack(moments, axis=1))
            self.centre.copy_(centre)
            self.scale.copy_(scale)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows - self.centre).mul_(self.scale)


class Alignment(nn.Module):
    """Hierarchical FoVs Alignment (Eq. 3-5): an MLP-Mixer over a window's views, and their gated sum."""

    def __init__(self, views: int, width: int, sizes: Sizes) -> None:
        super().__init__()
        self.token_norm = nn.LayerNorm(width)
        self.mix_tokens = perceptron(views, sizes.token_mixing)
        self.mix_channels = nn.Sequential(nn.LayerNorm(width), perceptron(width, sizes.channel_mixing))
        half = max(width // 2, 1)
        self.phi = nn.Sequential(nn.Linear(width, half), nn.ReLU(), nn.Linear(half, width), nn.LayerNorm(width))
        self.out = nn.Linear(width, sizes.width)

    def forward(self, views: torch.Tensor) -> torch.Tensor:
        """(windows, views, width) in, (windows, sizes.width) out."""
        views = views + self.mix_tokens(self.token_norm(views).mT).mT
        values = self.phi(views + self.mix_channels(views))
        return self.out((values.sigmoid() * values).sum(dim=1))


class ViewStream(nn.Module):
    def __init__(self, views: int, encoder_width: int, sizes: Sizes, alignment: bool) -> None:
        super().__init__()
        width = sizes.view_width or encoder_width
        self.scaling = Scaling(views, encoder_width)
        self.narrow = nn.ModuleList(
            nn.Linear(encoder_width, width) if sizes.view_width else nn.Identity() for _ in range(views)
        )
        self.join = (
            Alignment(views, width, sizes)
            if alignment
            else nn.Sequential(nn.Flatten(), nn.Linear(views * width, sizes.width), nn.GELU())
        )

    def forward(self, views: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        """(windows, views, encoder width) twice in, (windows, width) out."""
        pairs = zip(self.narrow, self.scaling(views).add_(shift).unbind(dim=1), strict=True)
        return self.join(torch.stack([narrow(view) for narrow, view in pairs], dim=1))


class GraphStream(nn.Module):
    """One graph convolution, ReLU(ÂXW + b), and attention pooling over the nodes."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.scaling = Scaling(len(NODE_FEATURES))
        self.convolve = nn.Sequential(nn.Linear(len(NODE_FEATURES), sizes.node_width), nn.ReLU(inplace=True))
        self.attend = nn.Sequential(
            nn.Linear(sizes.node_width, sizes.node_attention), nn.Tanh(), nn.Linear(sizes.node_attention, 1)
        )
        self.empty = nn.Parameter(torch.zeros(sizes.node_width))
        self.out = nn.Sequential(nn.Linear(sizes.node_width, sizes.width), nn.ReLU())

    def embed(self, nodes: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return self.convolve(self.scaling(nodes[..., :-1]).add_(shift[:, None]).mul_(nodes[..., -1:]))

    def forward(self, nodes: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        """A `node_sample` and a (node features,) shift for each window in, (windows, width) out."""
        embedded, is_node = self.embed(nodes, shift), nodes[..., -1:] > 0
        attention = self.attend(embedded).masked_fill(~is_node, torch.finfo(embedded.dtype).min).mT.softmax(dim=2)
        return self.out(torch.where(is_node.any(dim=1), (attention @ embedded)[:, 0], self.empty))
