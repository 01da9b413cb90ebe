"""How many cores there are to use, and keeping them busy from threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

MOST_THREADS = 8  # for one slide; beyond that, more slides at once scale better


def cpu_count() -> int:
    """Cores that this process may use: its affinity and its container's quota, or fewer by OMP_NUM_THREADS."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(_granted_cores(), int(asked)) if asked.isdigit() and int(asked) else _granted_cores()


@cache
def _granted_cores() -> int:
    import joblib

    return joblib.cpu_count()


def ahead[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, depth: int = 2
) -> Generator[Future[Result]]:
    """Each item's work in order, begun at most `depth` items a thread before its turn. Closing drops the rest."""
    pool, begun = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) >= depth * threads:
                yield begun.popleft()
        yield from begun
    finally:
        pool.shutdown(cancel_futures=True)
