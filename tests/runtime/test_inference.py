import numpy as np
import pytest
import torch
from torch import nn

from hepascope.errors import InputError
from hepascope.runtime import inference
from hepascope.runtime.device import choose_device

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), dtype=np.uint8)


class Probe(nn.Module):
    """Its output survives rounding unless `offset` is large, when it is the small difference of large numbers."""

    def __init__(self, offset):
        super().__init__()
        self.offset, self.seen = offset, []

    def forward(self, pixels):
        mixed = (pixels.flatten(1) + self.offset) @ torch.eye(192)
        self.seen.append(mixed.dtype)
        return mixed.float() - self.offset


@pytest.mark.parametrize(("offset", "dtype"), [(0, torch.bfloat16), (1e5, torch.float32)])
def test_half_precision_is_kept_only_if_it_agrees_with_float32(monkeypatch, offset, dtype):
    monkeypatch.setattr(inference, "half_precision", lambda device: torch.bfloat16)
    network = Probe(offset)
    output = inference.Engine(network, torch.device("cpu"))(IMAGES)
    assert network.seen[-1] == dtype
    np.testing.assert_array_equal(output, IMAGES.transpose(0, 3, 1, 2).reshape(6, -1))


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(InputError, match="--device"):
        choose_device(name)


def test_batches_shrink_after_running_out_of_memory():
    class Small(nn.Module):
        def forward(self, pixels):
            sizes.append(len(pixels))
            if len(pixels) > 2:
                raise torch.OutOfMemoryError
            return pixels[:, 0, 0]

    sizes, engine = [], inference.Engine(Small(), torch.device("cpu"))
    np.testing.assert_array_equal(engine(IMAGES), IMAGES[:, 0, :, 0])
    sizes.clear()
    engine(IMAGES)
    assert max(sizes) <= 2
