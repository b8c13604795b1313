"""Brings remote shards into the cache before the run reaches them."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.sharedctypes import Synchronized
from typing import TypeVar

from pipeline.shardset.storage.remote import RemoteStore
from trainer.data.stream import TrainingStream
from trainer.data.workers import leave_signals_to_the_parent

_DOWNLOADS = 4
_TICK_SECONDS = 0.5
_FARTHEST = 100_000  # positions

ShardNumber = tuple[int, int]  # part, shard
Batch = TypeVar("Batch")


@contextmanager
def prefetch_shards(
    stream: TrainingStream, steps: range
) -> Iterator[Callable[[Iterable[Batch]], Iterable[Batch]]]:
    """Downloads shards in the background. Yields a wrapper for the batches, by which it keeps pace."""
    if not steps or not _remote_parts(stream):
        yield lambda batches: batches
        return
    step = multiprocessing.Value("q", steps.start, lock=False)

    def followed(batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            step.value += 1
            yield batch

    # Not a thread: loaders are forked, and would inherit the locks that it held.
    fetcher = multiprocessing.Process(target=_fetch, args=(stream, step, steps.stop), daemon=True)
    fetcher.start()
    try:
        yield followed
    finally:
        fetcher.kill()
        fetcher.join()


def cache_shortage(stream: TrainingStream) -> str | None:
    """Returns a note if the run reads more remote shards at a time than the cache holds."""
    stores = _remote_parts(stream)
    at_once = sum(
        sum(sorted(shard.tar.size for shard in stream.located[part].part.shards)[-stream.sampling.window :])
        for part in stores
    )
    for store in stores.values():
        if store.cache and store.cache.size < at_once:
            return (
                f"Note: this run reads from {at_once / 10**9:.3g} GB of remote shards at a time, more than "
                "the cache holds. It gives the same weights, but more --cache-size would be faster."
            )
    return None


def _remote_parts(stream: TrainingStream) -> dict[int, RemoteStore]:
    return {
        number: store for number, (store, _) in enumerate(stream.located) if isinstance(store, RemoteStore)
    }


class Lookahead:
    """Tracks the shards that the next window's worth of positions will read."""

    def __init__(self, stream: TrainingStream, stop: int) -> None:
        largest = max(shard.samples for _, part in stream.located for shard in part.shards)
        self._order, self._stop = stream.order, stop
        self._reach, self._seen = min(stream.sampling.window * largest, _FARTHEST), 0
        self._last_use: dict[ShardNumber, int] = {}

    def at(self, position: int) -> list[ShardNumber]:
        """Returns those from this position on, in the order of their first use."""
        ahead = range(max(self._seen, position), min(position + self._reach, self._stop))
        for coming in ahead:
            place = self._order[coming]
            self._last_use[place.part, place.shard] = coming
        self._seen = ahead.stop
        self._last_use = {shard: last for shard, last in self._last_use.items() if last >= position}
        return list(self._last_use)


def _fetch(stream: TrainingStream, step: "Synchronized[int]", last_step: int) -> None:
    """Errors are left to the loader, which meets them again and names them."""
    leave_signals_to_the_parent()
    stores, batch_size = _remote_parts(stream), stream.sampling.batch_size
    lookahead = Lookahead(stream, last_step * batch_size)
    pool, parent = ThreadPoolExecutor(_DOWNLOADS), multiprocessing.parent_process()
    started: dict[str, Future[None]] = {}
    while parent and parent.is_alive():
        started = {name: job for name, job in started.items() if not job.done() or job.exception()}
        for part, number in lookahead.at(step.value * batch_size):
            if (store := stores.get(part)) and store.cache:
                shard = stream.located[part].part.shards[number]
                for file in (shard.index, shard.tar):
                    if not store.cache.keep(file) and file.sha256 not in started:
                        started[file.sha256] = pool.submit(store.prefetch, file)
        time.sleep(_TICK_SECONDS)
    os._exit(0)  # waiting for downloads would keep the run's lock, which it inherited, from a resume
