"""Writes one shard: a tar and its index."""

import hashlib
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.common.files import commit, sha256_of, temporary_in, write_atomically
from pipeline.shardset.identity import identity_of, perceptual_hash
from pipeline.shardset.schema import (
    IMAGE,
    INFO,
    MASK,
    Entry,
    File,
    Index,
    Record,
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
    hashes: dict[str, str | None] = field(init=False)

    def __post_init__(self) -> None:
        # Here, and not in `write_shard`, so that the threads that encode share the work.
        object.__setattr__(self, "hashes", image_hashes(self.pictures))


def image_hashes(members: Mapping[str, bytes]) -> dict[str, str | None]:
    """Returns the keys of an index's entry that come from the sample's image."""
    image = members.get(IMAGE)
    return {"picture": identity_of(image), "phash": perceptual_hash(image)} if image else {}


class Receipt(Record):
    """The record of a shard that no listing holds. It is written before the shard's files get their names."""

    part: str
    shard: Shard

    def save(self, scratch: Path) -> None:
        """Writes it into a set's scratch folder."""
        name = f"{self.part}-{self.shard.index.sha256[:16]}-{self.shard.tar.sha256[:16]}.receipt"
        write_atomically(scratch / name, self.model_dump_json().encode(), scratch)


@dataclass(frozen=True)
class ShardSlot:
    """The place of a shard that is still to be written."""

    folder: Path
    scratch: Path
    number: int
    fingerprint: str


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
                        **sample.hashes,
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
    index = Index(samples=entries).model_dump_json(exclude_none=True).encode()
    labelled = Counter(entry.video for entry in entries if MASK in entry.members)
    videos = dict.fromkeys(entry.video for entry in entries if entry.video is not None)
    shard = Shard(
        tar=_named_by_hash(slot, sha256_of(written), written.stat().st_size, "tar"),
        index=_named_by_hash(slot, hashlib.sha256(index).hexdigest(), len(index), "json"),
        fingerprint=slot.fingerprint,
        samples=len(entries),
        labelled=labelled.total(),
        empty_masks=empty_masks,
        full_masks=full_masks,
        model_labelled=dict(Counter(entry.labelled_by for entry in entries if entry.labelled_by)),
        videos=[VideoPiece(name=video, labelled=labelled[video]) for video in videos],
        skipped=skipped,
    )
    Receipt(part=slot.folder.name, shard=shard).save(slot.scratch)
    slot.folder.mkdir(exist_ok=True)
    commit(written, slot.folder / shard.tar.name)
    write_atomically(slot.folder / shard.index.name, index, slot.scratch)
    return shard


def _named_by_hash(slot: ShardSlot, sha256: str, size: int, extension: str) -> File:
    return File(name=f"{slot.number:05d}-{sha256[:16]}.{extension}", size=size, sha256=sha256)
