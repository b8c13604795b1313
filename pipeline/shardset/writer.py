"""Writes one shard: a tar and its index."""

import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.common.files import commit, sha256_of, temporary_in, write_atomically
from pipeline.shardset.schema import (
    INFO,
    MASK,
    Entry,
    File,
    Index,
    SampleInfo,
    Shard,
    Skipped,
    VideoPiece,
    sample_key,
)


@dataclass(frozen=True)
class EncodedSample:
    """A sample's members, ready for the tar."""

    info: SampleInfo
    pictures: Mapping[str, bytes]  # by member name
    content: str  # SHA-256 of the source image's file
    empty_mask: bool
    full_mask: bool = False
    estimate: str | None = None  # the key of its model's output
    labelled_by: str | None = None  # the model that made its mask


@dataclass(frozen=True)
class ShardSlot:
    """The place of a shard that is still to be written."""

    folder: Path
    scratch: Path
    number: int
    fingerprint: str

    @property
    def receipt(self) -> Path:
        """The file that holds the finished shard's record until the listing does."""
        return self.scratch / f"{self.fingerprint}.json"


def write_shard(slot: ShardSlot, samples: Iterable[EncodedSample | Skipped]) -> Shard:
    """Writes a tar and its index under names from their hashes, and returns the shard's record."""
    from webdataset import TarWriter  # imports torch, which readers and `--help` can do without

    entries: list[Entry] = []
    skipped: list[Skipped] = []
    empty_masks = full_masks = 0
    with temporary_in(slot.scratch) as temporary:
        # Given a name in place of a stream, TarWriter would take it for a URL.
        with temporary.open("wb") as stream, TarWriter(stream, "", "", encoder=False, mtime=0) as writer:
            for sample in samples:
                if isinstance(sample, Skipped):
                    skipped.append(sample)
                    continue
                info = sample.info
                key = sample_key(info.source)
                members = {}
                for name, data in sorted({**sample.pictures, INFO: info.model_dump_json().encode()}.items()):
                    # Keys are short and plain, so every header is one block.
                    members[name] = (writer.tarstream.offset + tarfile.BLOCKSIZE, len(data), zlib.crc32(data))
                    writer.write({"__key__": key, name: data})
                entries.append(
                    Entry(
                        key=key,
                        content=sample.content,
                        video=info.video,
                        frame=info.frame,
                        members=members,
                        estimate=sample.estimate,
                        labelled_by=sample.labelled_by,
                    )
                )
                empty_masks += sample.empty_mask
                full_masks += sample.full_mask
        return finish_shard(slot, temporary, entries, empty_masks, full_masks, skipped)


def finish_shard(
    slot: ShardSlot,
    written: Path,
    entries: list[Entry],
    empty_masks: int,
    full_masks: int,
    skipped: list[Skipped],
) -> Shard:
    """Names a written tar, adds its index and receipt, and returns the shard's record."""
    tar = _name_by_hash(written, slot, "tar")
    with temporary_in(slot.scratch) as temporary:
        temporary.write_bytes(Index(samples=entries).model_dump_json(exclude_none=True).encode())
        index = _name_by_hash(temporary, slot, "json")

    labelled = Counter(entry.video for entry in entries if MASK in entry.members)
    videos = dict.fromkeys(entry.video for entry in entries if entry.video is not None)
    shard = Shard(
        tar=tar,
        index=index,
        fingerprint=slot.fingerprint,
        samples=len(entries),
        labelled=labelled.total(),
        empty_masks=empty_masks,
        full_masks=full_masks,
        model_labelled=dict(Counter(entry.labelled_by for entry in entries if entry.labelled_by)),
        videos=[VideoPiece(name=video, labelled=labelled[video]) for video in videos],
        skipped=skipped,
    )
    write_atomically(slot.receipt, shard.model_dump_json().encode(), slot.scratch)
    return shard


def _name_by_hash(temporary: Path, slot: ShardSlot, extension: str) -> File:
    sha256 = sha256_of(temporary)
    file = File(
        name=f"{slot.number:05d}-{sha256[:16]}.{extension}", size=temporary.stat().st_size, sha256=sha256
    )
    slot.folder.mkdir(exist_ok=True)
    commit(temporary, slot.folder / file.name)
    return file
