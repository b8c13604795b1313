"""Writes a shard from samples of other shards.

Unlike `write_shard`, it keeps the bytes of the JSON member and the index's unknown keys, and loads no torch.
"""

import tarfile
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import BinaryIO

from pipeline.common.files import temporary_in
from pipeline.shardset.metadata import stripped
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.privacy import JPEGS, refuse_members
from pipeline.shardset.reader import LocatedPart, ShardReader
from pipeline.shardset.schema import MASK, Entry, Shard
from pipeline.shardset.writer import ShardSlot, finish_shard, image_hashes

Position = tuple[int, int]  # a shard's number in its part, and a sample's position in that shard

_BLANK = tarfile.TarInfo("").tobuf(tarfile.GNU_FORMAT)  # the size lies at 124:135, the checksum at 148:154
_BLANK_SUM = int(_BLANK[148:154], 8) - sum(_BLANK[124:135])


def repack(source: LocatedPart, positions: Sequence[Position], slot: ShardSlot, *, strip: bool) -> Shard:
    """Copies these samples into a new tar and index, checking each member, and returns the shard's record.

    Pictures with metadata are refused, unless it is to `strip` that.
    """
    entries: list[Entry] = []
    extrema: Counter[object] = Counter()
    with temporary_in(slot.scratch) as temporary:
        with temporary.open("wb", buffering=2**20) as stream:
            at = 0
            for number, group in groupby(positions, itemgetter(0)):
                old = source.part.shards[number]
                reader = ShardReader(source.store, old)
                taken = [reader.entries[position] for _, position in group]
                for entry, members in zip(taken, reader.read_all(taken), strict=True):
                    if strip:
                        members.update((name, stripped(members[name])) for name in JPEGS if name in members)
                    else:
                        refuse_members(source, entry, members)
                    moved, at = _append(stream, at, entry, members)
                    if strip:
                        moved = moved.model_copy(update=image_hashes(members))
                    entries.append(moved)
                    # Most shards have neither kind, and so need no decoding.
                    if (old.empty_masks or old.full_masks) and MASK in entry.members:
                        extrema[picture_of(reader, entry, MASK).getextrema()] += 1
            stream.write(bytes(2 * tarfile.BLOCKSIZE))
            stream.write(bytes(-stream.tell() % tarfile.RECORDSIZE))
        return finish_shard(slot, temporary, entries, extrema[0, 0], extrema[255, 255], [])


def _append(stream: BinaryIO, at: int, entry: Entry, members: Mapping[str, bytes]) -> tuple[Entry, int]:
    """Returns the new entry and the next offset. Asking the stream for that is a system call."""
    moved = {}
    for name, data in members.items():
        at += stream.write(_header(f"{entry.key}.{name}", len(data)))
        moved[name] = (at, len(data), zlib.crc32(data))
        at += stream.write(data) + stream.write(bytes(-len(data) % tarfile.BLOCKSIZE))
    return entry.model_copy(update={"members": moved}), at


def _header(name: str, size: int) -> bytes:
    """Fills in a blank header, because `TarInfo.tobuf` takes longer than all else for a small member."""
    text, digits = name.encode(), b"%011o" % size
    if len(text) > tarfile.LENGTH_NAME:
        header = tarfile.TarInfo(name)
        header.size = size
        return header.tobuf(tarfile.GNU_FORMAT, "utf-8")
    checksum = b"%06o" % (_BLANK_SUM + sum(text) + sum(digits))
    return b"".join([text, _BLANK[len(text) : 124], digits, _BLANK[135:148], checksum, _BLANK[154:]])
