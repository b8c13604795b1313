"""The folder that a build or a mix writes to: its lock, what is already there, and the final swap."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.common.files import SCRATCH, is_system_file, locked, write_atomically
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.limits import MAX_LISTING_BYTES
from pipeline.shardset.reader import LocatedPart, ShardSet
from pipeline.shardset.schema import CARD, FILE_NAME, LISTING, Listing, Shard
from pipeline.shardset.storage.stores import LocalStore
from pipeline.shardset.writer import ShardSlot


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

    def refuse_other_images(self, name: str, contents: set[str]) -> None:
        """Refuses to replace a part with another dataset. It may follow its own dataset's changes."""
        for part in self.parts:
            held = LocatedPart(LocalStore(self.folder / name), part)
            try:
                unrelated = part.name == name and contents.isdisjoint(held.image_hashes())
            except ShardSetError:  # a damaged index says nothing, and writing it again is the remedy
                continue
            if unrelated:
                raise self.refusal("a set of other images")

    def publish(self, listing: Listing, card: str) -> None:
        """Swaps the listing in, and only then removes the shards that it supersedes."""
        changed = listing.parts != self.parts
        data = f"{listing.model_dump_json(indent=1)}\n".encode()
        if len(data) > MAX_LISTING_BYTES:
            raise ShardSetError(
                f"The listing would be over the limit of {MAX_LISTING_BYTES:,} bytes. "
                "Raise --shard-size, or make several sets."
            )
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
