"""How many workers a step's tasks get on this machine, and how many threads each of them."""

from hepascope.runtime.cores import MOST_THREADS, cpu_count
from hepascope.runtime.device import choose_device, gpu_memory_bytes, worker_gpus
from hepascope.runtime.executor import Executor
from hepascope.settings import Settings
from hepascope.store.study import Study

SLIDES_PER_WORKER = 4  # fewer do not repay its start
GPU_BYTES_PER_WORKER = 7 * 2**30  # as the largest encoders need
ALL_THREADS = 1024  # a cluster's worker is held to its own cores


def for_slides(settings: Settings, study: Study, to_do: int, in_study: int, cores_per_slide: int) -> Executor:
    """On a CPU workers come in pairs on the same cores, so that one reads while the other computes.

    A GPU waits for the cores, and gets as many workers as keep them busy, at `cores_per_slide`. A lone slide gets no
    worker: there is no other for its decoder to bring down.
    """
    cores, device = cpu_count(), choose_device(settings.device)
    if device.type == "cuda":
        for_each_gpu = cores // cores_per_slide // max(1, len(worker_gpus(settings.device)))
        wanted = min(max(2, for_each_gpu), gpu_memory_bytes(device) // GPU_BYTES_PER_WORKER, to_do)
    else:
        wanted = min(2 * -(-cores // MOST_THREADS), cores, to_do // SLIDES_PER_WORKER)
    workers = max(1, wanted) if in_study > 1 else 0
    return Executor(study.root, settings.scheduler, settings.device, workers, min(cores, MOST_THREADS))


def for_folds(settings: Settings, study: Study, folds: int, is_brief: bool) -> Executor:
    """Rounding depends on the number of threads, so that follows the study's `folds`, and not those left to do."""
    cores, on_cpu = cpu_count(), choose_device(settings.device).type == "cpu"
    if settings.scheduler:
        return Executor(study.root, settings.scheduler, settings.device, 0, ALL_THREADS)
    threads = max(1, cores // folds)
    workers = 0 if is_brief or cores == 1 else cores // threads if on_cpu else 1
    return Executor(study.root, settings.scheduler, settings.device, workers, threads)
