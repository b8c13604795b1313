"""Keeps a build from replacing a set that a run is reading, by a shared lock on its listing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import LISTING
from pipeline.shardset.storage.stores import LocalStore


@contextmanager
def reading(shard_set: ShardSet) -> Iterator[None]:
    """Marks a set in a folder as in use. That needs no right to write there, and ends with the process."""
    if not isinstance(store := shard_set.store, LocalStore):
        yield
        return
    changing = ShardSetError(f"{store} is being built again. Wait for that, then run the command again.")
    with _locked(store.path / LISTING, changing, shared=True):
        if (store.path / LISTING).read_bytes() != shard_set.listing_bytes:
            raise changing
        yield


@contextmanager
def replacing(folder: Path) -> Iterator[None]:
    """Refuses while a run is reading the complete set in this folder, and keeps new runs out."""
    in_use = ShardSetError(
        f"A run is reading {folder}, and would lose its data. Wait for it to end, or give another --out."
    )
    with _locked(folder / LISTING, in_use, shared=False):
        yield


@contextmanager
def _locked(file: Path, refusal: ShardSetError, *, shared: bool) -> Iterator[None]:
    if sys.platform == "win32":  # which refuses to replace a file that is open
        with file.open("rb") if shared else nullcontext():
            yield
        return

    import fcntl

    with file.open("rb" if shared else "r+b") as stream:  # NFS wants the mode to match the lock
        with suppress(OSError):  # a file system with no locks
            try:
                fcntl.flock(stream, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                raise refusal from None
        yield
