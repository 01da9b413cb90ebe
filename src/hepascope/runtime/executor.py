"""The one way in which slides and folds are shared out: to this machine's workers, or to a Dask cluster.

A task reads and writes the study folder, and is safe to run again if its worker dies.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepascope.runtime import workers
from hepascope.runtime.jobs import Job, WorkerDied

POLL_S = 0.25

_in_this_process = ContextVar("in_this_process", default=False)


@contextmanager
def in_this_process(wanted: bool = True) -> Iterator[None]:
    """Start no local workers, which suits a debugger, and work that is shorter than their start."""
    token = _in_this_process.set(wanted)
    try:
        yield
    finally:
        _in_this_process.reset(token)


@dataclass(frozen=True)
class Executor:
    folder: Path  # which every worker must see
    scheduler: str | None
    device: str
    workers: int  # on this machine; with none, tasks run in this process
    threads: int  # of each worker

    @property
    def is_this_process(self) -> bool:
        return not self.scheduler and (not self.workers or _in_this_process.get())

    def map[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item], on_wait: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Item, Result | WorkerDied]]:
        """Results as they come. An error of `work` ends all tasks; a task that keeps killing workers ends alone."""
        if not items:
            return
        if self.is_this_process:
            yield from ((item, work(item)) for item in items)
            return
        with self._submitter(Job.of(work, self.folder, self.threads)) as submit:
            running = {submit(item): item for item in items}
            while running:
                finished, _ = wait(running, POLL_S, FIRST_COMPLETED)
                on_wait()
                yield from ((running.pop(future), future.result()) for future in finished)

    def _submitter(self, job: Job) -> AbstractContextManager[Callable[[Any], Future[Any]]]:
        if not self.scheduler:
            return workers.submitter(job, self.workers, self.device)
        from hepascope.runtime import cluster

        return cluster.submitter(job, self.scheduler)
