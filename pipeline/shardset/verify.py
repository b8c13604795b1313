"""Checks all that a listing and its indexes claim, against the bytes where they lie."""

import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline.common.threads import in_threads
from pipeline.shardset.errors import ShardSetError, damaged
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import LocatedPart, ShardReader, ShardSet
from pipeline.shardset.schema import DEPTH, FLOW, IMAGE, LISTING, MASK, Entry, Part, Shard, sample_key
from pipeline.shardset.storage.stores import LocalStore

_PICKLES = {"pkl", "pickle", "pyd", "pth"}


class Verdict(NamedTuple):
    """One shard, and its fault if it has one."""

    shard: Shard
    fault: ShardSetError | None


def verify_shards(shard_set: ShardSet) -> Iterator[Verdict]:
    """Checks every shard's hashes, counts and members, and yields each one's verdict."""
    for located in shard_set.located:
        keys: set[str] = set()
        for shard, found in zip(
            located.part.shards,
            in_threads(partial(_keys_or_fault, located), located.part.shards),
            strict=True,
        ):
            if isinstance(found, ShardSetError):
                next(shard_set.store.chunks(LISTING), None)  # raises if the server is at fault, not the shard
                yield Verdict(shard, found)
            elif len(found - keys) < shard.samples:
                yield Verdict(shard, damaged(f"{located.store}/{shard.tar.name}", "a key occurs twice"))
            else:
                keys |= found
                yield Verdict(shard, None)


def unlisted_tars(shard_set: ShardSet) -> list[str]:
    """Lists a local set's tars that its listing lacks, such as those of a rebuild that was stopped."""
    if not isinstance(store := shard_set.store, LocalStore):
        return []
    found = {tar.relative_to(store.path).as_posix() for tar in store.path.glob("[!.]*/[!.]*.tar")}
    return sorted(found - {f"{part.name}/{file.name}" for part in shard_set.parts for file in part.files})


def _keys_or_fault(located: LocatedPart, shard: Shard) -> set[str] | ShardSetError:
    store, part = located
    try:
        with store.whole(shard.index), store.whole(shard.tar) as tar:
            reader = ShardReader(store, shard).reading_from(tar)
            _check_headers(reader, tar)
            empty_masks = sum(_check_sample(reader, entry, part) for entry in reader.entries)
    except ShardSetError as fault:
        return fault
    if empty_masks != shard.empty_masks:
        return damaged(reader.path, f"it has {empty_masks} empty masks, not {shard.empty_masks}")
    return {entry.key for entry in reader.entries}


def _check_headers(reader: ShardReader, tar: Path) -> None:
    """Stock readers go by the tar's headers and ours by the index, so the two must agree."""
    indexed = [
        (f"{entry.key}.{member}", offset, length, True)
        for entry in reader.entries
        for member, (offset, length, _) in sorted(entry.members.items(), key=lambda item: item[1])
    ]
    try:
        with tarfile.open(tar, "r:") as archive:
            found = [(header.name, header.offset_data, header.size, header.isfile()) for header in archive]
    except (tarfile.TarError, ValueError):
        raise damaged(reader.path, "it is not a whole tar") from None
    if found != indexed:
        raise damaged(reader.path, "its members differ from its index's")


def _check_sample(reader: ShardReader, entry: Entry, part: Part) -> bool:
    """Whether its mask is empty."""
    info = reader.info(entry)
    if (entry.key, entry.video, entry.frame) != (sample_key(info.source), info.video, info.frame):
        raise damaged(reader.path, f"{entry.key} is not the sample that its index says")
    expected = {IMAGE, FLOW, *([DEPTH] if part.origin.estimator.kind == "depth" else [])}
    empty = False
    for member in sorted(expected | entry.members.keys()):
        if member not in (IMAGE, FLOW, MASK, DEPTH):
            if _PICKLES.intersection(member.lower().split(".")):
                raise damaged(reader.path, f"stock readers would run {entry.key}.{member} as a pickle")
            reader.read(entry, member)  # its checksum is all that we know of it
            continue
        picture = picture_of(reader, entry, member)
        if picture.size != (info.width, info.height):
            raise damaged(reader.path, f"{entry.key}.{member} is not {info.width}x{info.height}")
        if member == MASK:
            _, *between, full = picture.histogram()
            if any(between):
                raise damaged(reader.path, f"{entry.key}.{MASK} has levels other than 0 and 255")
            empty = not full
    return empty
