"""Worker processes on this machine. A decoder that crashes takes one of them down, and not the run."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

import psutil
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from hepascope.runtime.jobs import Job, WorkerDied, run_task

ATTEMPTS = 2
IDLE_S = 20  # long enough to serve a command's next step, and then the memory is given back
MEMORY_PER_WORKER_BYTES = 3 * 2**30

_crew: dict[int, _Worker] = {}
_crew_is_busy = threading.Lock()


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        self.environment, self._turn = environment, threading.Lock()
        self._process: ProcessPoolExecutor | None = self._start()
        self._task: Future[Any] | None = None

    def run(self, job: Job, item: Any) -> Any:
        for _ in range(ATTEMPTS):
            try:
                with self._turn:
                    if not self._process:
                        raise CancelledError
                    self._task = task = self._process.submit(run_task, job, item)
                return task.result()
            except BrokenProcessPool:
                with self._turn:
                    self._process = self._process and self._start()
        return WorkerDied()

    def dismiss(self) -> None:
        with self._turn:
            # loky trips over a task that it has accepted and not yet passed on.
            while self._task and not (self._task.running() or self._task.done()):
                time.sleep(0.01)
            if self._process:
                self._process.shutdown(kill_workers=True)
            self._process = None

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(
            1, timeout=IDLE_S, initializer=_follow, initargs=(os.getpid(),), env=self.environment
        )


@contextmanager
def submitter(job: Job, count: int, device: str) -> Iterator[Callable[[Any], Future[Any]]]:
    """At most `count` workers for each GPU, or for the CPU, and no more than fit in memory."""
    gpus = [*_gpus(device)] or [None]
    affordable = max(1, psutil.virtual_memory().available // MEMORY_PER_WORKER_BYTES)
    idle = SimpleQueue[_Worker]()

    def run(item: Any) -> Any:
        worker = idle.get()
        try:
            return worker.run(job, item)
        finally:
            idle.put(worker)

    with _crew_is_busy:
        for place, gpu in enumerate((gpus * count)[:affordable]):
            idle.put(_hired(place, _environment(job.threads, gpu)))
        waiters = ThreadPoolExecutor(idle.qsize())
        try:
            yield lambda item: waiters.submit(run, item)
        except BaseException:
            waiters.shutdown(wait=False, cancel_futures=True)
            while _crew:
                _crew.popitem()[1].dismiss()
            raise
        finally:
            waiters.shutdown()


def _gpus(device: str) -> Sequence[str | None]:
    if device == "cpu":
        return []
    from hepascope.runtime.device import worker_gpus  # slow to import

    return worker_gpus(device)


def _hired(place: int, environment: dict[str, str]) -> _Worker:
    if place in _crew and _crew[place].environment != environment:
        _crew.pop(place).dismiss()
    if place not in _crew:
        _crew[place] = _Worker(environment)
    return _crew[place]


def _environment(threads: int, gpu: str | None) -> dict[str, str]:
    # Workers share cores, so a thread that spins while it waits would hold up another's work.
    own = {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "PASSIVE"}
    return dict(os.environ) | own | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})


def _follow(parent: int) -> None:
    """The parent holds the study's lock, so its workers must not outlive it. Ctrl-C is for the parent to handle."""

    def end_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            watched = psutil.Process(parent)
            while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
