import pytest
import torch
from torch import nn

from hepascope.models import precision
from hepascope.models.layers import Tanh, TileDropout
from hepascope.models.precision import TileLinear, rounded_products

CPU = torch.device("cpu")


@pytest.mark.parametrize("bias", [True, False])
def test_rounded_products_stay_near_the_exact_ones_and_end_with_training(monkeypatch, bias):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: True)
    layer, tiles, slope = TileLinear(16, 8, bias), torch.randn(300, 16, requires_grad=True), torch.randn(300, 8)

    def results():
        return layer(tiles), *torch.autograd.grad(layer(tiles), [tiles, *layer.parameters()], slope)

    exact = results()
    with rounded_products(nn.Sequential(layer), CPU):
        rounded = results()
    assert not torch.equal(rounded[0], exact[0])
    assert all((one - other).norm() < 0.01 * other.norm() for one, other in zip(rounded, exact, strict=True))
    assert torch.equal(layer(tiles), exact[0])


def test_nothing_is_rounded_on_hardware_without_bfloat16(monkeypatch):
    monkeypatch.setattr(precision, "half_precision", lambda _: None)
    layer, tiles = TileLinear(16, 8), torch.randn(300, 16)
    exact = layer(tiles)
    with rounded_products(layer, CPU):
        assert torch.equal(layer(tiles), exact)


def test_the_faster_tanh_and_dropout_act_as_the_usual_ones():
    values = torch.linspace(-100, 100, 100_000)
    torch.testing.assert_close(Tanh()(values), values.tanh())
    dropped = TileDropout(0.25)(torch.ones(100_000))
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(TileDropout(0.25).eval()(values), values)
