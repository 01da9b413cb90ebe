"""Tasks on a Dask cluster whose machines share the study folder."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from hepascope.errors import InputError
from hepascope.runtime.jobs import Job, WorkerDied, run_task
from hepascope.runtime.progress import say

try:
    import dask
    import distributed
except ImportError:
    raise InputError('--scheduler needs Dask. Install Hepascope with its extra: pip install ".[cluster]".') from None

CONNECT_S = 20


@contextmanager
def submitter(job: Job, address: str) -> Iterator[Callable[[Any], Future[Any]]]:
    """Leaving closes the client, whereupon the scheduler forgets its tasks."""
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that it printed."
        ) from None
    # A job carries a cohort's features, which is large by Dask's standards and meant.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        # As a task, and not as scattered data, the job outlives any worker that holds it.
        shared = client.submit(_same, job, key=f"job-{job.id}")
        held = []

        def submit(item: Any) -> Future[Any]:
            held.append(task := client.submit(run_task, shared, item, pure=False))
            result = Future[Any]()
            task.add_done_callback(lambda done: _pass_on(done, result))
            return result

        yield submit


def _same(job: Job) -> Job:
    return job


def _pass_on(task: distributed.Future, result: Future[Any]) -> None:
    try:
        result.set_result(task.result())
    except distributed.KilledWorker:
        result.set_result(WorkerDied())
    except BaseException as error:
        result.set_exception(error)
