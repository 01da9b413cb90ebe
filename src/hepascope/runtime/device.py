"""Which device runs the networks, and in what precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from threadpoolctl import threadpool_limits

from hepascope.errors import InputError
from hepascope.runtime.cores import cpu_count


def choose_device(name: str = "auto") -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"--device {name!r} is not a device. Use auto, cpu, cuda, cuda:N or mps.") from None
    present = accelerator and device.type == accelerator.type and (device.index or 0) < torch.accelerator.device_count()
    if device.type != "cpu" and not present:
        raise InputError(f"--device {name}: PyTorch finds no such device on this machine. Use --device auto or cpu.")
    return device


def worker_gpus(name: str) -> list[str]:
    """The CUDA_VISIBLE_DEVICES that give each worker a GPU of its own. None, if there is no choice to make."""
    device = choose_device(name)
    if device.type != "cuda" or device.index is not None:
        return []
    count, visible = torch.accelerator.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def gpu_memory_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this hardware computes natively. Emulated bfloat16 is slower than float32."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


@contextmanager
def using_threads(most: int) -> Iterator[None]:
    """Of PyTorch and of NumPy. Sums round alike only on the same number."""
    threads, before = min(most, cpu_count()), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads, "blas") if threads < cpu_count() else nullcontext():
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeatably(device: torch.device) -> Iterator[None]:
    """Left alone, a GPU adds gradients up in whatever order its threads finish, and no seed gives one result twice."""
    if device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)
