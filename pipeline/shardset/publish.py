"""Copies a set between any two stores. The copy has the same identity, and is complete or has no listing."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from pipeline.common.files import is_system_file
from pipeline.common.threads import in_threads
from pipeline.shardset.errors import MissingFile, ShardSetError
from pipeline.shardset.limits import MAX_LISTING_BYTES
from pipeline.shardset.reader import ShardSet, parse_listing
from pipeline.shardset.schema import CARD, LISTING, File, Listing
from pipeline.shardset.storage.hub import HubStore, commits_of
from pipeline.shardset.storage.stores import LocalStore, Store


def copy_set(
    source: ShardSet, target: Store, card: Callable[[Listing], str], on_progress: Callable[[int], object]
) -> int:
    """Copies the files that the target does not hold whole, and returns how many shard files it sent."""
    files = {f"{part.name}/{file.name}": file for part in source.parts for file in part.files}
    _held_files(source, target, set(files))  # before the lock leaves a trace in a folder of other files
    with target.receiving():
        held = _held_files(source, target, set(files))
        if isinstance(target, HubStore):
            sent = _commit_shards(source.store, target, files, held, on_progress)
        else:
            sent = _put_shards(source.store, target, files, held, on_progress)
        last = {} if CARD in held else {CARD: _own_card(source.store) or card(source.listing).encode()}
        last |= {} if LISTING in held else {LISTING: source.listing_bytes}
        if not isinstance(target, HubStore):
            for name, data in last.items():
                _put_bytes(target, name, data)
        elif last:
            target.commit(last, f"Complete the set {source.identity[:16]}")
    return sent


def _put_shards(
    source: Store, target: Store, files: dict[str, File], held: set[str], on_progress: Callable[[int], object]
) -> int:
    def bring(name: str) -> bool:
        if name in held and _folder_of(name, target).holds(files[name]):
            return False
        with _folder_of(name, source).whole(files[name]) as path:
            target.put(name, path)
        return True

    sent = 0
    for file, was_sent in zip(files.values(), in_threads(bring, files), strict=True):
        on_progress(file.size)
        sent += was_sent
    return sent


def _commit_shards(
    source: Store,
    target: HubStore,
    files: dict[str, File],
    held: set[str],
    on_progress: Callable[[int], object],
) -> int:
    whole = in_threads(lambda name: name in held and _folder_of(name, target).holds(files[name]), files)
    wanted = {name: file for (name, file), is_whole in zip(files.items(), whole, strict=True) if not is_whole}
    on_progress(sum(file.size for name, file in files.items() if name not in wanted))
    for names in commits_of(wanted):
        with ExitStack() as stack:
            local = (_folder_of(name, source).whole(files[name]) for name in names)
            paths = dict(zip(names, in_threads(stack.enter_context, local), strict=True))
            target.commit(paths, f"Add {names[0]} to {names[-1]}")
        on_progress(sum(files[name].size for name in names))
    return len(wanted)


def _folder_of(name: str, store: Store) -> Store:
    return store / name.partition("/")[0]


def _held_files(source: ShardSet, target: Store, shard_files: set[str]) -> set[str]:
    """Refuses a target that holds anything but this set. People may be training on another one there."""
    held: set[str] = set()
    for name in target.names():
        if name in shard_files or name in (LISTING, CARD):
            held.add(name)
        elif not any(map(is_system_file, name.split("/"))):
            raise _occupied(target, name)
    if held == {CARD}:
        raise _occupied(target, CARD)
    if (
        LISTING in held
        and (listing := target.read_at_most(LISTING, MAX_LISTING_BYTES)) != source.listing_bytes
    ):
        if held & shard_files and not _is_valid(listing, target):
            return held - {LISTING}
        raise _occupied(target, f"another {LISTING}")
    return held


def _is_valid(listing: bytes, store: Store) -> bool:
    try:
        return bool(parse_listing(listing, store))
    except ShardSetError:
        return False


def _occupied(target: Store, what: str) -> ShardSetError:
    return ShardSetError(
        f"{target} holds {what}, which is not part of this set. Copy to a new place, or empty that one first."
    )


def _own_card(store: Store) -> bytes | None:
    """Its makers may have added to it. A link is not followed: it could name any private file."""
    if isinstance(store, LocalStore) and (store.path / CARD).is_symlink():
        return None
    try:
        return store.read_at_most(CARD, MAX_LISTING_BYTES)
    except MissingFile:
        return None


def _put_bytes(target: Store, name: str, data: bytes) -> None:
    with tempfile.TemporaryDirectory(prefix="flowshards-") as folder:
        Path(folder, name).write_bytes(data)
        target.put(name, Path(folder, name))
