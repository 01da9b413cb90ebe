"""The engine for tile encoders on a CPU, where OpenVINO runs a transformer nearly twice as fast as PyTorch."""

import hashlib
import io
import sys
import threading
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import nn

from hepascope.runtime.cores import MOST_THREADS, cpu_count
from hepascope.runtime.device import half_precision
from hepascope.runtime.inference import PROBE_IMAGES, Engine, Run, agree
from hepascope.runtime.progress import say

# OpenVINO reports its own import unless its telemetry package cannot be found.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

CPU = torch.device("cpu")
BATCH_IMAGES = 8  # whose activations still fit a core's cache


class CompiledEngine:
    """Like `Engine`. A network is compiled once for a machine and an image size, and kept in the user's cache.

    It is kept only if it agrees with PyTorch's float32. A network that OpenVINO cannot run stays in PyTorch.
    """

    def __init__(self, load: Callable[[], nn.Module], identity: str, side_px: int) -> None:
        """`identity` names the network and its weights. If it must be loaded for `side_px`, that is done at once."""
        self._load, self._identity, self._turn = load, identity, threading.Lock()
        self._core, self._runs = ov.Core(), dict[int, Run]()
        self._threads = {
            "INFERENCE_NUM_THREADS": cpu_count(),
            "NUM_STREAMS": min(cpu_count(), MOST_THREADS),
            "ENABLE_CPU_PINNING": False,  # other workers would be pinned to the same cores
        }
        if not self._cache_file(side_px).is_file():
            _ = self._network

    def __call__(self, images: np.ndarray) -> np.ndarray:
        side_px = images.shape[1]
        with self._turn:
            if side_px not in self._runs:
                self._runs[side_px] = self._cached(side_px) or self._compile(images)
                vars(self).pop("_network", None)
                # OpenVINO sets itself up in its first inference, and deadlocks if two threads make that at once.
                self._runs[side_px](images[:1])
        return self._runs[side_px](images)

    @cached_property
    def _network(self) -> nn.Module:
        return self._load().eval()

    def _cache_file(self, side_px: int) -> Path:
        machine = [self._core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        key = hashlib.sha256(repr([self._identity, side_px, ov.get_version(), machine]).encode()).hexdigest()[:24]
        return user_cache_path("hepascope") / "compiled" / f"{key}.zip"

    def _cached(self, side_px: int) -> Run | None:
        with (
            suppress(OSError, KeyError, RuntimeError, zipfile.BadZipFile),
            zipfile.ZipFile(self._cache_file(side_px)) as file,
        ):
            return partial(_infer, self._core.import_model(io.BytesIO(file.read("network")), "CPU", self._threads))
        return None

    def _compile(self, images: np.ndarray) -> Run:
        probe = np.resize(images, (PROBE_IMAGES, *images.shape[1:]))
        with torch.inference_mode():
            exact = self._network(torch.tensor(probe).permute(0, 3, 1, 2).float()).numpy()
        with suppress(Exception):  # converters raise errors of every kind
            model = _converted(self._network, probe.shape[1])
            for precision in ["bf16"] * bool(half_precision(CPU)) + ["f32"]:
                compiled = self._core.compile_model(
                    model, "CPU", self._threads | {"INFERENCE_PRECISION_HINT": precision}
                )
                if agree(exact, _infer(compiled, probe)):
                    self._keep(compiled, probe.shape[1])
                    return partial(_infer, compiled)
        say("OpenVINO cannot run this encoder faithfully, so it runs in PyTorch, which is slower.")
        return Engine(self._network, CPU)

    def _keep(self, compiled: Any, side_px: int) -> None:
        """In a zip file for its checksum, by which one that was cut short or damaged is compiled again."""
        path = self._cache_file(side_px)
        with suppress(OSError):  # a home folder may be full or read-only
            path.parent.mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(path, "w") as file:
                file.writestr("network", compiled.export_model().getvalue())


def _infer(compiled: Any, images: np.ndarray) -> np.ndarray:
    request = compiled.create_infer_request()
    batches = np.split(images, range(BATCH_IMAGES, len(images), BATCH_IMAGES))
    return np.concatenate([request.infer(np.ascontiguousarray(batch))[0] for batch in batches])


def _converted(network: nn.Module, side_px: int) -> Any:
    """Through the front end itself: `ov.convert_model` reports each use, if the program has loaded its telemetry."""
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

    example, any_batch = torch.zeros(2, 3, side_px, side_px), {0: torch.export.Dim.AUTO}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.export.export(network, (example,), dynamic_shapes=(any_batch,))
        front_end = FrontEndManager().load_by_framework("pytorch")
        decoder = TorchFXPythonDecoder.from_exported_program(program)  # named, as the front end does not keep it alive
        source = front_end.load(decoder)
        (pixels,) = source.get_inputs()
        source.set_partial_shape(pixels, ov.PartialShape([-1, 3, side_px, side_px]))
        source.set_element_type(pixels, ov.Type.f32)
        steps = ov.preprocess.PrePostProcessor(front_end.convert(source))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    return steps.build()
