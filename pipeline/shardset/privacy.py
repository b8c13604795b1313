"""Keeps the commands that pass a set on from passing on its pictures' metadata."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.metadata import stripped
from pipeline.shardset.reader import LocatedPart, ShardReader
from pipeline.shardset.schema import FLOW, IMAGE, Entry, File
from pipeline.shardset.storage.stores import LocalStore

JPEGS = (IMAGE, FLOW)


def private_data(located: LocatedPart, what: str) -> ShardSetError:
    """Returns the refusal to pass a part on, with the command that makes a clean set."""
    address = str(located.store).rpartition("/")[0] or "."
    return ShardSetError(
        f"{address} is from an earlier release, and {what}. It still trains and scores. To pass it on, use "
        f"the set that this makes: flowshards select {shlex.quote(address)} --strip-metadata --out NEW"
    )


def refuse_members(located: LocatedPart, entry: Entry, members: Mapping[str, bytes]) -> None:
    """Refuses a sample whose pictures carry metadata."""
    for name in JPEGS:
        if name in members and stripped(members[name]) != members[name]:
            raise private_data(
                located, f"its pictures carry metadata, which may hold places and names ({entry.key}.{name})"
            )


def refuse_metadata(located: LocatedPart) -> None:
    """Reads a whole part, and refuses it if a picture carries metadata."""
    for reader in located.shards():
        _check(located, reader)


def outgoing(located: LocatedPart) -> Callable[[File], AbstractContextManager[Path]]:
    """Returns `Store.whole` for files that are passed on, and refuses metadata.

    A part on this machine is checked at once. One at a URL is checked as it comes, so it is fetched once.
    """
    store, part = located
    if isinstance(store, LocalStore):
        refuse_metadata(located)
        return store.whole
    shards = {shard.tar.name: shard for shard in part.shards}

    @contextmanager
    def checked(file: File) -> Iterator[Path]:
        with store.whole(file) as path:
            if file.name in shards:
                _check(located, ShardReader(store, shards[file.name]).reading_from(path))
            yield path

    return checked


def _check(located: LocatedPart, reader: ShardReader) -> None:
    for entry, members in zip(reader.entries, reader.read_all(reader.entries), strict=True):
        refuse_members(located, entry, members)
