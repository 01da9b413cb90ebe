"""The one way in which a frozen image network is run."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing

import numpy as np
import torch
from torch import nn

from hepascope.runtime.cores import ahead, cpu_count
from hepascope.runtime.device import half_precision

MIN_COSINE_TO_FLOAT32 = 0.999
PROBE_IMAGES = 4

Run = Callable[[np.ndarray], np.ndarray]


class Engine:
    """Runs a network on uint8 images, in half precision where the hardware has it and the outputs agree.

    The network takes RGB as floats from 0 to 255, shaped (N, 3, H, W), normalises it itself, and returns one tensor.
    Several threads may call at once: on a GPU, one's images are then uploaded while another's are computed.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network = network.eval().to(device).to(memory_format=torch.channels_last)
        self._device = device
        self._half = half_precision(device)
        self._half_is_checked = self._half is None
        self._most_images = 256
        self._turn = threading.RLock()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """(N, H, W, 3) uint8 in, the network's output as float32 out."""
        if not self._half_is_checked:
            with self._turn:
                probe = images[:PROBE_IMAGES]
                if not (self._half_is_checked or agree(self._run(probe, None), self._run(probe, self._half))):
                    self._half = None
                self._half_is_checked = True
        return self._run(images, self._half)

    def _run(self, images: np.ndarray, dtype: torch.dtype | None) -> np.ndarray:
        pixels = self._uploaded(images)
        if self._device.type == "cpu":
            return self._in_batches(pixels, dtype)
        with self._turn:
            return self._in_batches(pixels, dtype)

    def _uploaded(self, images: np.ndarray) -> torch.Tensor:
        pixels = torch.tensor(images)
        if self._device.type != "cuda":
            return pixels.to(self._device)
        with torch.cuda.stream(stream := torch.cuda.Stream(self._device)):
            pixels = pixels.pin_memory().to(self._device, non_blocking=True)
        stream.synchronize()
        return pixels

    def _in_batches(self, pixels: torch.Tensor, dtype: torch.dtype | None) -> np.ndarray:
        """Batches stay smaller once the device has run out of memory."""
        while True:
            try:
                outputs = [self._forward(batch, dtype) for batch in pixels.split(self._most_images)]
                return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).numpy()
            except torch.OutOfMemoryError:
                if (tried := min(len(pixels), self._most_images)) == 1:
                    raise
                self._most_images = tried // 2

    @torch.inference_mode()
    def _forward(self, pixels: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
        with torch.autocast(self._device.type, dtype, enabled=dtype is not None):
            return self._network(pixels.permute(0, 3, 1, 2).float()).float().cpu()


def agree(exact: np.ndarray, rounded: np.ndarray) -> bool:
    if exact.shape != rounded.shape:
        return False
    cosines = torch.cosine_similarity(torch.tensor(exact).flatten(1), torch.tensor(rounded).flatten(1))
    return bool(cosines.min() >= MIN_COSINE_TO_FLOAT32)


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], most: int, depth: int = 2
) -> Generator[Future[Result]]:
    """`ahead`, for work that runs a network. Up to `most` threads share out the cores, so none waits for another."""
    threads, before = min(cpu_count(), most), torch.get_num_threads()

    def on_own_cores(item: Item) -> Result:
        torch.set_num_threads(cpu_count() // threads)
        return work(item)

    try:
        with closing(ahead(on_own_cores, items, threads, depth)) as results:
            yield from results
    finally:
        torch.set_num_threads(before)
