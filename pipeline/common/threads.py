"""Works on a few shards or samples at once. Hashing, decoding and the network all let other threads run."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import repeat, takewhile
from typing import TypeVar, cast

THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Returns the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_threads() -> int:
    """Returns the number of threads for work that keeps a core busy."""
    return min(usable_cores(), THREADS)


def in_background(items: Iterable[Item]) -> Iterator[Item]:
    """Yields items that another thread takes from an iterable, a few ahead. None of them is None."""
    taken = in_threads(lambda coming: next(coming, None), repeat(iter(items)), 1, ahead=2 * usable_threads())
    with closing(taken):  # which ends its thread
        yield from cast("Iterator[Item]", takewhile(lambda item: item is not None, taken))


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = THREADS, ahead: int = 0
) -> Generator[Result, None, None]:
    """Maps `work` over items in threads, in order. It holds few results at a time, and stops at a failure."""
    pool = ThreadPoolExecutor(threads)
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > (ahead or 2 * threads):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
