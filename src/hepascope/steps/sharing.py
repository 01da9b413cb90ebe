"""How many workers a step's tasks get on this machine, and how many threads each of them."""

from hepascope.runtime.cores import MOST_THREADS, cpu_count
from hepascope.runtime.device import choose_device
from hepascope.runtime.executor import Executor
from hepascope.settings import Settings
from hepascope.store.study import Study

SLIDES_PER_WORKER = 4  # fewer do not repay its start
ALL_THREADS = 1024  # a cluster's worker is held to its own cores


def for_slides(settings: Settings, study: Study, to_do: int, in_study: int) -> Executor:
    """Workers come in pairs on the same cores or GPU, so that one reads while the other computes.

    A lone slide gets none: there is no other for its decoder to bring down.
    """
    cores, on_cpu = cpu_count(), choose_device(settings.device).type == "cpu"
    pairs = -(-cores // MOST_THREADS) if on_cpu else 1
    workers = max(1, min(2 * pairs, cores, to_do // SLIDES_PER_WORKER)) if in_study > 1 else 0
    return Executor(study.root, settings.scheduler, settings.device, workers, min(cores, MOST_THREADS))


def for_folds(settings: Settings, study: Study, folds: int, is_brief: bool) -> Executor:
    """Rounding depends on the number of threads, so that follows the study's `folds`, and not those left to do."""
    cores, on_cpu = cpu_count(), choose_device(settings.device).type == "cpu"
    if settings.scheduler:
        return Executor(study.root, settings.scheduler, settings.device, 0, ALL_THREADS)
    threads = max(1, cores // folds)
    workers = 0 if is_brief or cores == 1 else cores // threads if on_cpu else 1
    return Executor(study.root, settings.scheduler, settings.device, workers, threads)
