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
        halves = functional.linear(embedded, attend, attend_bias)[: len(tiles)].to(tiles.dtype)
        value, gate = halves.chunk(2, dim=1)
        value.mul_(2)  # tanh(x) is 2 sigmoid(2x) - 1
        halves.sigmoid_()
        gated = value.mul_(2).sub_(1) * gate
        bags = torch.from_numpy(np.arange(len(sizes)).repeat(sizes)).to(tiles.device)
        scores = gated @ score
        highest = scores.new_full((len(sizes),), -torch.inf).scatter_reduce_(0, bags, scores, "amax")
        shares = scores.sub_(highest.index_select(0, bags)).exp_()
        shares /= _sum_in_own_bag(shares, bags)
        context.save_for_backward(blocks, embedded, value, gate, gated, shares, bags, embed, attend, score)
        pooling = blocks.new_zeros(len(sizes), len(blocks)).scatter_(0, bags[None], shares[None].to(precision))
        return (pooling @ embedded).to(tiles.dtype)

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        """`of_x` is the loss's gradient by x."""
        blocks, embedded, value, gate, gated, shares, bags, embed, attend, score = context.saved_tensors
        of_pooled, tiles, halves = slopes[0].to(blocks.dtype), len(bags), len(attend)
        weighted = (embedded @ of_pooled.T).gather(1, bags[:, None])[:, 0] * shares
        of_scores = weighted.addcmul(shares, _sum_in_own_bag(weighted, bags), value=-1)
        of_halves = torch.stack([gate.addcmul(gated, value, value=-1), gated.addcmul(gated, gate, value=-1)], dim=1)
        of_halves = of_halves.mul_(score).flatten(1).mul_(of_scores[:, None])
        # An embedding acts through the attention and through the pooling, and one product adds both.
        both = blocks.new_zeros(len(blocks), halves + len(of_pooled))
        both[:tiles, :halves] = of_halves
        both.scatter_(1, halves + bags[:, None], shares[:, None].to(both.dtype))
        of_embedded = both @ torch.cat([attend, of_pooled])
        torch.ops.aten.threshold_backward(of_embedded, embedded, 0, grad_input=of_embedded)  # the ReLU's
        of_tiles = of_embedded[:tiles] @ embed if context.needs_input_grad[0] else None
        of_weights = of_embedded.T @ blocks, of_embedded.sum(0), both[:, :halves].T @ embedded, of_halves.sum(0)
        # The score's bias shifts all of a bag's tiles alike, which no softmax notices.
        return of_tiles, None, None, *of_weights, of_scores[None] @ gated, score.new_zeros(1)


def _sum_in_own_bag(values: torch.Tensor, bags: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(values).scatter_add_(0, bags, values).index_select(0, bags)
