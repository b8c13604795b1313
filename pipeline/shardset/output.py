"""The folder that a build or a mix writes to: its lock, what is already there, and the final swap."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.common.errors import some_of
from pipeline.common.files import SCRATCH, is_system_file, locked, write_atomically
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.in_use import replacing
from pipeline.shardset.limits import MAX_LISTING_BYTES
from pipeline.shardset.reader import LocatedPart, ShardReader, ShardSet
from pipeline.shardset.schema import CARD, FILE_NAME, LISTING, MASK, Listing, Shard, Video
from pipeline.shardset.storage.stores import LocalStore
from pipeline.shardset.writer import ShardSlot


class Kept(NamedTuple):
    """What identifies a sample from one build to the next."""

    key: str
    content: str
    labelled: bool


def kept_in(located: LocatedPart) -> Iterator[Kept]:
    """Yields a part's samples, but for those of a damaged index, whose remedy is to build it again."""
    for shard in located.part.shards:
        with suppress(ShardSetError):
            entries = ShardReader(located.store, shard).entries
            yield from (Kept(entry.key, entry.content, MASK in entry.members) for entry in entries)


class OutputFolder:
    """A folder that this process has locked. Get one from `claim`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder.absolute() / SCRATCH
        self.parts = ShardSet(folder, check_sizes=False).parts if (folder / LISTING).exists() else []
        self._listed = {shard.fingerprint: shard for part in self.parts for shard in part.shards}

    def slot(self, part: str, number: int, fingerprint: str) -> ShardSlot:
        """Returns the place for one shard of a part."""
        return ShardSlot(self.folder.absolute() / part, self.scratch, number, fingerprint)

    def finished(self, slot: ShardSlot) -> Shard | None:
        """Returns the shard that an earlier run made for this slot, if its files are still whole."""
        if slot.receipt.exists():
            shard: Shard | None = Shard.model_validate_json(slot.receipt.read_bytes())
        else:
            shard = self._listed.get(slot.fingerprint)
        whole = shard and all(map(LocalStore(slot.folder).holds, (shard.tar, shard.index)))
        return shard if whole else None

    def refusal(self, holds: str) -> ShardSetError:
        """Returns the error for a folder that holds something else."""
        return ShardSetError(f"{self.folder} holds {holds}. Give another --out, or delete that folder first.")

    def refuse_losses(self, name: str, samples: Iterable[Kept], videos: Iterable[Video]) -> None:
        """Refuses to give the complete part of this name these samples, if it would lose any of its own.

        A sample may be renamed or edited, but not both, and not most of them at once: that is other data.
        """
        old = next((part for part in self.parts if part.name == name), None)
        if old is None:
            return
        new = {sample.key: sample for sample in samples}
        labelled = {sample.content for sample in new.values() if sample.labelled}
        contents = {sample.content for sample in new.values()}
        lost, edited = [], 0
        for key, content, has_label in kept_in(LocatedPart(LocalStore(self.folder / name), old)):
            by_name = key in new and new[key].labelled >= has_label
            if not (by_name or content in (labelled if has_label else contents)):
                lost.append(key)
            edited += content not in contents
        same_videos = old.videos and {each.fingerprint for each in old.videos} <= {
            each.fingerprint for each in videos
        }
        if edited > old.samples / 2 and not same_videos:
            holds = "a set of other images"
        elif lost or len(new) < old.samples:
            dropped = max(len(lost), old.samples - len(new))
            holds = f"samples that would be dropped ({dropped:,}, such as {some_of(lost, 3) or 'copies'})"
        else:
            return
        raise ShardSetError(f"{self.folder} holds {holds}. Give another --out, or add --prune to allow that.")

    def refuse_if_in_use(self, slots: Iterable[ShardSlot]) -> None:
        """Refuses before any work, if filling these slots would change a set that a run is reading."""
        if self.parts and any(slot.fingerprint not in self._listed for slot in slots):
            with replacing(self.folder):
                pass

    def publish(self, listing: Listing, card: str) -> None:
        """Swaps the listing in, and only then removes the shards that it supersedes."""
        changed = listing.parts != self.parts
        data = f"{listing.model_dump_json(indent=1)}\n".encode()
        if len(data) > MAX_LISTING_BYTES:
            raise ShardSetError(
                f"The listing would be over the limit of {MAX_LISTING_BYTES:,} bytes. "
                "Raise --shard-size, or make several sets."
            )
        with replacing(self.folder) if changed and self.parts else nullcontext():
            if changed or not (self.folder / CARD).exists():
                write_atomically(self.folder / CARD, card.encode(), self.scratch)
            if changed:
                write_atomically(self.folder / LISTING, data, self.scratch)
        listed = {self.folder / part.name / file.name for part in listing.parts for file in part.files}
        for path in self.folder.glob("*/*"):
            if _is_shard_file(path) and path not in listed:
                path.unlink()
        shutil.rmtree(self.scratch)


@contextmanager
def claim(folder: Path) -> Iterator[OutputFolder]:
    """Locks a folder that is new or holds nothing but a shard set, finished or not."""
    if folder.exists() and (foreign := _foreign_files(folder)):
        more = f" and {len(foreign) - 1} more" if foreign[1:] else ""
        raise ShardSetError(
            f"{folder} holds files that are not part of a shard set ({foreign[0]}{more}). "
            "Give another --out, or move them away."
        )
    with locked(folder):
        output = OutputFolder(folder)
        output.scratch.mkdir(exist_ok=True)
        try:
            yield output
        finally:
            if output.parts and output.scratch.exists() and not any(output.scratch.iterdir()):
                output.scratch.rmdir()


def _is_shard_file(path: Path) -> bool:
    return re.match(FILE_NAME, path.name) is not None


def _foreign_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ShardSetError(f"{folder} is a file. Give a folder as --out.")
    started = (folder / LISTING).exists() or (folder / SCRATCH).exists()
    foreign = []
    for entry in sorted(folder.iterdir()):
        if is_system_file(entry.name) or (started and entry.name in (LISTING, CARD)):
            continue
        if started and entry.is_dir():
            inside = sorted(entry.iterdir())
            foreign += [path for path in inside if not (_is_shard_file(path) or is_system_file(path.name))]
        else:
            foreign.append(entry)
    return [path.relative_to(folder) for path in foreign]
