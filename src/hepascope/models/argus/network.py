"""The ARGUS network: a token per window in each stream, their fusion across a patient's windows, and the read-out."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from hepascope.models.argus.inputs import Windows
from hepascope.models.argus.streams import GraphStream, Sizes, ViewStream, perceptron
from hepascope.models.layers import GatedAttention
from hepascope.settings import ArgusSettings

# At the paper's sizes token mixing takes over a megabyte for each window, so windows go through in chunks.
_CHUNK_ACTIVATIONS = 2**24
# Gated attention alone stays even, because the transformer can carry a window's evidence to all others. So a token
# also draws attention by how strongly it speaks for any answer.
_EVIDENCE_WEIGHT = 3.0


class Block(nn.Module):
    """The weights of a pre-norm transformer layer. It starts as the identity, so that each token starts as its own."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.heads = sizes.heads
        self.query_key_value = nn.Sequential(nn.LayerNorm(sizes.width), nn.Linear(sizes.width, 3 * sizes.width))
        self.out = nn.Linear(sizes.width, sizes.width)
        self.norm = nn.LayerNorm(sizes.width)
        self.feed_forward = perceptron(sizes.width, sizes.feed_forward)
        for weights in (*self.out.parameters(), *self.feed_forward[-1].parameters()):
            nn.init.zeros_(weights)

    def project(self, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Queries, keys and values, each (patients, heads, tokens, width / heads)."""
        return self.query_key_value(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def update(self, tokens: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return tokens + self.feed_forward(self.norm(tokens))

    def forward(self, tokens: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        return self.update(tokens, _attend(*self.project(tokens), present))


def _attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(queries, keys, values, present[:, None, None])


class GuidedFusion(nn.Module):
    """Geometry Prior Guided Fusion (Eq. 6-7): each stream attends to itself and to the other, in a learnt balance."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(2))
        self.balance = nn.Parameter(torch.full((2,), 0.5))

    def forward(self, streams: Sequence[torch.Tensor], present: torch.Tensor) -> list[torch.Tensor]:
        blocks: list = list(self.blocks)
        projected = [block.project(tokens) for block, tokens in zip(blocks, streams, strict=True)]
        fused = []
        for own, alpha in enumerate(self.balance.sigmoid()):
            (queries, keys, values), (_, other_keys, other_values) = projected[own], projected[1 - own]
            within = _attend(queries, keys, values, present)
            across = _attend(queries, other_keys, other_values, present)
            fused.append(blocks[own].update(streams[own], across.lerp(within, alpha)))
        return fused


class ArgusNetwork(nn.Module):
    offset: torch.Tensor

    def __init__(self, encoder_width: int, outputs: int, sizes: Sizes, settings: ArgusSettings) -> None:
        super().__init__()
        views = len(set(settings.views))
        self.views = ViewStream(views, encoder_width, sizes, settings.alignment) if views else None
        self.graphs = GraphStream(sizes) if settings.geometry else None
        has_both = views and settings.geometry
        self.fusion = GuidedFusion(sizes) if has_both and settings.guided_fusion else None
        self.join = nn.Linear(2 * sizes.width, sizes.width) if has_both and not settings.guided_fusion else None
        self.layers = nn.ModuleList(Block(sizes) for _ in range(settings.transformer_layers * settings.guided_fusion))
        self.dropout = nn.Dropout(sizes.dropout)
        self.norm = nn.LayerNorm(sizes.width)
        self.attend = GatedAttention(sizes.width, sizes.readout_attention)
        self.head = nn.Linear(sizes.width, outputs)
        self.register_buffer("offset", torch.zeros(()))
        self.jitter = sizes.jitter
        self.chunk_windows = max(1, _CHUNK_ACTIVATIONS // (sizes.token_mixing * (sizes.view_width or encoder_width)))

    def forward(self, patients: Sequence[Windows]) -> tuple[torch.Tensor, torch.Tensor]:
        """(patients, outputs) scores, and (patients, most windows) attention that is zero past a patient's last."""
        counts = torch.tensor([len(windows) for windows in patients])
        windows = (torch.arange(int(counts.max())) < counts[:, None]).to(self.offset.device)
        inputs = ((self.views, [each.views for each in patients]), (self.graphs, [each.nodes for each in patients]))
        streams = [self._tokens(stream, arrays, windows) for stream, arrays in inputs if stream]
        if self.fusion:
            streams = self.fusion(streams, windows)
        if self.join:
            streams = [self.join(torch.cat(streams, dim=2))]
        tokens, present = torch.cat(streams, dim=1), windows.repeat(1, len(streams))
        for layer in self.layers:
            tokens = layer(tokens, present)
        tokens = self.norm(tokens)
        gates, evidence = self.attend(tokens.flatten(0, 1)).view_as(present), self._evidence(tokens)
        attention = (gates + _EVIDENCE_WEIGHT * evidence).masked_fill(~present, -torch.inf).softmax(dim=1)
        scores = self.head(self.dropout((attention[:, None] @ tokens)[:, 0])) - self.offset
        return scores, attention.unflatten(1, (len(streams), -1)).sum(dim=1)

    def _evidence(self, tokens: torch.Tensor) -> torch.Tensor:
        """How far each token's own scores are from a tie between the classes, or from a risk of zero."""
        scores = self.head(tokens)
        return (scores - scores.mean(dim=2, keepdim=True) if self.head.out_features > 1 else scores).norm(dim=2)

    def _tokens(
        self, stream: ViewStream | GraphStream, arrays: Sequence[np.ndarray], windows: torch.Tensor
    ) -> torch.Tensor:
        """(patients, most windows, width), zero where `windows` is false."""
        chunks = torch.from_numpy(np.concatenate(arrays)).split(self.chunk_windows)
        shifts = self.offset.new_zeros(len(arrays), *stream.scaling.centre.shape)
        if self.training:  # or else a small cohort is learnt by heart, from each patient's stain and fixation
            shifts.normal_().mul_(self.jitter)
        owners = windows.nonzero()[:, 0].split(self.chunk_windows)
        inputs = ((chunk.to(self.offset), shifts[own]) for chunk, own in zip(chunks, owners, strict=True))
        if self.training and len(chunks) > 1:
            tokens = torch.cat([checkpoint(stream, *each, use_reentrant=False) for each in inputs])
        else:
            tokens = torch.cat([stream(*each) for each in inputs])
        return tokens.new_zeros(*windows.shape, tokens.shape[1]).index_put_((windows,), self.dropout(tokens))
