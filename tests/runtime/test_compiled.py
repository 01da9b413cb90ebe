import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from hepascope.features.networks import load_network, tile_engine
from hepascope.runtime.compiled import CompiledEngine
from hepascope.runtime.inference import Engine, agree

IMAGES = np.random.default_rng(0).integers(0, 256, (11, 8, 8, 3), dtype=np.uint8)

# Any use of a socket ends the process, and any telemetry would be built on that package.
WATCHED = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith(("socket.c", "socket.geta", "socket.send")) and os._exit(9))
import numpy, torch
from hepascope.runtime.compiled import CompiledEngine
engine = CompiledEngine(lambda: torch.nn.Conv2d(3, 2, 1), "convolution", 8)
assert engine(numpy.ones((1, 8, 8, 3), "uint8")).shape == (1, 2, 8, 8)
assert not [name for name, module in sys.modules.items() if module and name.startswith("openvino_telemetry")]
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("hepascope.runtime.compiled.user_cache_path", lambda name: tmp_path)
    return tmp_path / "compiled"


def exact(network, images):
    with torch.no_grad():
        return network.eval()(torch.tensor(images).permute(0, 3, 1, 2).float()).numpy()


class Cancelling(nn.Module):
    """Its output is the small difference of large numbers, which half precision loses."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(192, 192), nn.Linear(192, 192)
        for layer, bias in ((self.up, 1e5), (self.down, -1e5)):
            layer.weight.data, layer.bias.data = torch.eye(192), torch.full((192,), bias)

    def forward(self, pixels):
        return self.down(self.up(pixels.flatten(1)).relu())


class BakesInItsBatch(nn.Module):
    def forward(self, pixels):
        return pixels.flatten(1) + torch.arange(192) * 100 * (len(pixels.tolist()) - 2)


def test_a_network_is_compiled_once_and_again_if_its_file_is_damaged(cache):
    network, loads = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten()), []

    def outputs():
        return CompiledEngine(lambda: loads.append(1) or network, "a", 8)(IMAGES)

    first = outputs()
    assert agree(exact(network, IMAGES), first)
    np.testing.assert_array_equal(outputs(), first)
    assert len(loads) == 1
    (file,) = cache.iterdir()
    file.write_bytes(file.read_bytes()[:500] + b"damage" + file.read_bytes()[506:])
    np.testing.assert_array_equal(outputs(), first)
    assert len(loads) == 2


def test_half_precision_is_dropped_where_it_disagrees(cache):
    np.testing.assert_allclose(CompiledEngine(Cancelling, "a", 8)(IMAGES), exact(Cancelling(), IMAGES), atol=0.02)
    assert len(list(cache.iterdir())) == 1


def test_a_network_that_converts_wrongly_stays_in_pytorch(cache, capsys):
    found = CompiledEngine(BakesInItsBatch, "a", 8)(IMAGES)
    np.testing.assert_array_equal(found, Engine(BakesInItsBatch(), torch.device("cpu"))(IMAGES))
    assert ("runs in PyTorch" in capsys.readouterr().out, cache.exists()) == (True, False)


def test_a_real_transformer_is_compiled_and_keeps_its_features(real_encoder, real_data, cache):
    import hepascope as hs

    encoder = real_encoder("dinov2-small")
    with hs.open_slide(real_data / "formats/CMU-1-Small-Region.svs") as slide:
        tiles = np.stack([slide.read(500, 400 + 112 * row, 224, 0.5) for row in range(6)])
    assert agree(exact(load_network(encoder, None), tiles), tile_engine(encoder, None, torch.device("cpu"), 224)(tiles))
    assert len(list(cache.iterdir())) == 1


def test_openvino_reports_to_no_one_and_leaves_no_client_id(tmp_path):
    (home := tmp_path / "home").mkdir()
    # Its telemetry is silent where it sees a CI variable, so those must go.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", WATCHED], env=environment, check=True)
    assert [path.parent.name for path in home.rglob("*") if path.is_file()] == ["compiled"]


def test_a_cached_network_makes_its_first_inference_alone(monkeypatch):
    def engine():
        return CompiledEngine(lambda: nn.Conv2d(3, 2, 1), "a", 8)

    engine()(IMAGES)
    cached, alone = engine(), []
    monkeypatch.setattr("hepascope.runtime.compiled._infer", lambda *_: alone.append(cached._turn.locked()))
    cached(IMAGES)
    assert alone == [True, False]
