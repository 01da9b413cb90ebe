"""Training spends its time on linear layers over tiles, so these multiply in bfloat16 where the hardware does.

Weights, attention and losses stay in float32, and so does every prediction.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from hepascope.runtime.device import half_precision

# The CPU compiles a bfloat16 kernel for each shape that it meets, which takes ten times as long as one product.
BLOCK_TILES = 128


class TileLinear(nn.Linear):
    """(tiles, width) in, (tiles, outputs) out."""

    is_rounded = False

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        if self.is_rounded and len(tiles) >= BLOCK_TILES:
            return _RoundedLinear.apply(tiles, self.weight, self.bias)
        return super().forward(tiles)


@contextmanager
def rounded_products(network: nn.Module, device: torch.device) -> Iterator[None]:
    layers = [layer for layer in network.modules() if isinstance(layer, TileLinear) and has_bfloat16(device)]
    for layer in layers:
        layer.is_rounded = True
    try:
        yield
    finally:
        for layer in layers:
            layer.is_rounded = False


def has_bfloat16(device: torch.device) -> bool:
    """float16 will not do: small gradients vanish in it."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return half_precision(device) == torch.bfloat16


class _RoundedLinear(torch.autograd.Function):
    """Left to autograd, the padding and the casts would copy the tiles three times as often."""

    @staticmethod
    def forward(context: Any, tiles: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        blocks, weight = in_blocks(tiles, torch.bfloat16), weight.bfloat16()
        context.save_for_backward(blocks, weight)
        product = functional.linear(blocks, weight)[: len(tiles)].float()
        return product if bias is None else product.add_(bias)

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (slope,), (blocks, weight), (of_tiles, _, of_bias) = slopes, context.saved_tensors, context.needs_input_grad
        rounded = in_blocks(slope, torch.bfloat16)
        return (
            (rounded @ weight)[: len(slope)].float() if of_tiles else None,
            (rounded.T @ blocks).float(),
            slope.sum(0) if of_bias else None,
        )


def in_blocks(rows: torch.Tensor, precision: torch.dtype) -> torch.Tensor:
    """With rows of zeros added, up to a whole number of blocks."""
    blocks = rows.new_empty((len(rows) + -len(rows) % BLOCK_TILES, rows.shape[1]), dtype=precision)
    blocks[: len(rows)], blocks[len(rows) :] = rows, 0
    return blocks
