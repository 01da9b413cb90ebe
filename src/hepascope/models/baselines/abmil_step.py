"""ABMIL's embedding, attention and pooling as one training operation, with its gradient worked out by hand.

Every default run trains ABMIL. Layer by layer, a step spends more time on moving tiles about than on arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hepascope.models.precision import in_blocks


class PooledTiles(torch.autograd.Function):
    """(tiles, width) of bags of the given sizes in, (bags, hidden) out. Products are taken in `precision`."""

    @staticmethod
    def forward(
        context: Any, tiles: torch.Tensor, sizes: Sequence[int], precision: torch.dtype, *parameters: torch.Tensor
    ) -> torch.Tensor:
        embed, embed_bias, attend, attend_bias = (each.to(precision) for each in parameters[:4])
        score, blocks = parameters[4][0], in_blocks(tiles, precision)
        embedded = functional.linear(blocks, embed, embed_bias).relu_()
        halves = functional.linear(embedded, attend, attend_bias).to(tiles.dtype)
        value, gate = halves.chunk(2, dim=1)
        value.mul_(2)  # tanh(x) is 2 sigmoid(2x) - 1
        halves.sigmoid_()
        gated = value.mul_(2).sub_(1) * gate
        shares = _own_bag(sizes, len(blocks), tiles).add_((gated @ score)[:, None]).softmax(0)
        rounded_shares = shares.to(precision)
        context.save_for_backward(blocks, embedded, value, gate, gated, shares, rounded_shares, embed, attend, score)
        context.tiles = len(tiles)
        return (rounded_shares.T @ embedded).to(tiles.dtype)

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        """`of_x` is the loss's gradient by x."""
        blocks, embedded, value, gate, gated, shares, rounded_shares, embed, attend, score = context.saved_tensors
        of_pooled = slopes[0].to(blocks.dtype)
        weighted = (embedded @ of_pooled.T).to(shares.dtype).mul_(shares)
        of_scores = weighted.sum(1).addmv_(shares, weighted.sum(0), alpha=-1)
        of_halves = torch.stack([gate.addcmul(gated, value, value=-1), gated.addcmul(gated, gate, value=-1)], dim=1)
        of_halves = of_halves.mul_(score).flatten(1).mul_(of_scores[:, None])
        rounded = of_halves.to(blocks.dtype)
        of_embedded = torch.cat([rounded, rounded_shares], dim=1) @ torch.cat([attend, of_pooled])
        torch.ops.aten.threshold_backward(of_embedded, embedded, 0, grad_input=of_embedded)  # the ReLU's
        of_tiles = of_embedded[: context.tiles] @ embed if context.needs_input_grad[0] else None
        of_weights = of_embedded.T @ blocks, of_embedded.sum(0), rounded.T @ embedded, of_halves.sum(0)
        # The score's bias shifts all of a bag's tiles alike, which no softmax notices.
        return of_tiles, None, None, *of_weights, of_scores[None] @ gated, score.new_zeros(1)


def _own_bag(sizes: Sequence[int], rows: int, like: torch.Tensor) -> torch.Tensor:
    """(rows, bags): 0 where a row is a tile of the bag, and elsewhere -inf. Rows past the last tile are in no bag."""
    of_bag = np.where(np.eye(len(sizes) + 1, len(sizes), dtype=bool), np.float32(0), np.float32(-np.inf))
    return torch.from_numpy(of_bag.repeat([*sizes, rows - sum(sizes)], axis=0)).to(like)
