"""Loads the items of a sequence ahead of their use, in worker processes."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from torch.utils.data import DataLoader, Dataset

from pipeline.shardset.errors import ShardSetError

Key = TypeVar("Key")
Item = TypeVar("Item")


@contextmanager
def load_in_workers(
    load: Callable[[Key], Item], keys: Sequence[Key], *, workers: int, pin: bool
) -> Iterator[Iterator[Item]]:
    """Yields `load` of each key in order, from a DataLoader. A damaged shard keeps its plain message."""
    loader = DataLoader(
        _Guarded(load, keys),
        batch_size=None,
        sampler=range(len(keys)),
        num_workers=workers,
        collate_fn=_as_is,
        pin_memory=pin,
        worker_init_fn=leave_signals_to_the_parent,
    )
    items: Any = iter(loader)
    try:
        yield map(_unless_refused, items)
    finally:
        if workers:
            items._shutdown_workers()  # deaf to SIGTERM, they would hold up Python's exit


class _Guarded(Dataset[Any], Generic[Key, Item]):
    """Hands errors over as values: a DataLoader would wrap their message in a worker's traceback."""

    def __init__(self, load: Callable[[Key], Item], keys: Sequence[Key]) -> None:
        self._load, self._keys = load, keys

    def __getitem__(self, number: int) -> Item | ShardSetError:
        try:
            return self._load(self._keys[number])
        except ShardSetError as error:
            return error


def _unless_refused(item: Item | ShardSetError) -> Item:
    if isinstance(item, ShardSetError):
        raise item
    return item


def _as_is(item: Any) -> Any:
    return item


def leave_signals_to_the_parent(_worker: int = 0) -> None:
    """Ignores Ctrl-C and SIGTERM, which reach every process: a worker's death would abort the save."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
