"""Work as it travels to another process, which unpacks it once for all of its tasks."""

import pickle
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hepascope.errors import InputError

# Tasks seed PyTorch's one generator, so two in a process would change each other's results.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class WorkerDied:
    """In place of a result: every worker that took the task ended abruptly."""


@dataclass(frozen=True)
class Job:
    id: str
    version: str
    folder: Path
    threads: int
    pickled_work: bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, work: Callable[[Any], Any], folder: Path, threads: int) -> Job:
        return cls(uuid.uuid4().hex, version("hepascope"), folder, threads, pickle.dumps(work))


def run_task(job: Job, item: Any) -> Any:
    with _one_at_a_time:
        return _unpacked(job)(item)


@lru_cache(maxsize=1)
def _unpacked(job: Job) -> Callable[[Any], Any]:
    if (own := version("hepascope")) != job.version:
        raise InputError(f"A worker has Hepascope {own}, and this machine {job.version}. Install the same on all.")
    if not job.folder.exists():
        raise InputError(f"A worker cannot see {job.folder}. Put it on a disk that all machines mount at that path.")
    return pickle.loads(job.pickled_work)
