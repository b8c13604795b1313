"""The folder that a set is written to: what is already there, what may replace it, and the final swap."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from pipeline.common.console import note
from pipeline.common.errors import some_of
from pipeline.common.files import SCRATCH, commit, is_system_file, temporary_in
from pipeline.common.outputs import RECORD, OwnedFolder, claim_folder
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.in_use import replacing
from pipeline.shardset.limits import MAX_LISTING_BYTES
from pipeline.shardset.reader import LocatedPart, ShardReader, ShardSet
from pipeline.shardset.schema import CARD, LISTING, MASK, File, Listing, Part, Shard, Video
from pipeline.shardset.storage.stores import LocalStore
from pipeline.shardset.writer import Receipt, ShardSlot

_SIGNATURE = b"\n<!-- generated: "
_LAST_WORDS = (b"checks them all.\n", b"with its SHA-256.\n")  # of every card from before they were signed


class SampleId(NamedTuple):
    """What identifies a sample from one build to the next."""

    key: str
    content: str
    labelled: bool


def sample_ids(located: LocatedPart) -> Iterator[SampleId]:
    """Yields a part's samples, but for those of a damaged index, whose remedy is to build it again."""
    for shard in located.part.shards:
        with suppress(ShardSetError):
            entries = ShardReader(located.store, shard).entries
            yield from (SampleId(entry.key, entry.content, MASK in entry.members) for entry in entries)


class OutputFolder:
    """A set's folder that this process has locked. Get one from `claim`.

    Its record is the listing and, until that is replaced, a receipt for each shard that workers have added.
    """

    def __init__(self, owned: OwnedFolder) -> None:
        self._owned, self.folder, self.scratch = owned, owned.path, owned.scratch.absolute()
        self.parts: list[Part] = []
        if (self.folder / LISTING).exists():
            complete = ShardSet(self.folder, check_sizes=False)
            self.parts = complete.parts
            owned.adopt(LISTING, complete.identity)
        self._listed = [Receipt(part=part.name, shard=shard) for part in self.parts for shard in part.shards]
        self._recorded: dict[tuple[str, str], list[Shard]] = defaultdict(list)
        for receipt in self._adopt_shards():
            self._recorded[receipt.part, receipt.shard.fingerprint].append(receipt.shard)
        _refuse_foreign(self.folder, {*owned.names, *[CARD] * bool(self.parts)})

    @property
    def fingerprints(self) -> set[tuple[str, str]]:
        """The part and the fingerprint of each shard that it held when it was claimed, listed or not."""
        return set(self._recorded)

    def slot(self, part: str, number: int, fingerprint: str) -> ShardSlot:
        """Returns the place for one shard of a part."""
        return ShardSlot(self.folder.absolute() / part, self.scratch, number, fingerprint)

    def finished(self, slot: ShardSlot) -> Shard | None:
        """Returns the shard that an earlier run made for this slot, if its files are still whole."""
        earlier = self._recorded.get((slot.folder.name, slot.fingerprint), ())
        holds = LocalStore(slot.folder).holds
        return next((shard for shard in earlier if holds(shard.tar) and holds(shard.index)), None)

    def take(self, part: str, shard: Shard, fetch: Callable[[File], AbstractContextManager[Path]]) -> None:
        """Adds another set's shard, as hard links where that is possible."""
        target = LocalStore(self.folder / part)
        Receipt(part=part, shard=shard).save(self.scratch)
        target.path.mkdir(exist_ok=True)
        for file in filterfalse(target.holds, (shard.tar, shard.index)):
            with fetch(file) as path, temporary_in(self.scratch) as temporary:
                try:
                    temporary.hardlink_to(path.resolve())
                except OSError:  # another file system, or one without links
                    shutil.copyfile(path, temporary)
                commit(temporary, target.path / file.name)

    def refusal(self, holds: str) -> ShardSetError:
        """Returns the error for a folder that holds something else."""
        return ShardSetError(f"{self.folder} holds {holds}. Give another --out, or delete that folder first.")

    def refuse_losses(self, name: str, samples: Iterable[SampleId], videos: Iterable[Video]) -> None:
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
        for key, content, has_label in sample_ids(LocatedPart(LocalStore(self.folder / name), old)):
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
        """Refuses before any work, if filling these slots would change a set that may not change."""
        listed = {receipt.shard.fingerprint for receipt in self._listed}
        if any(slot.fingerprint not in listed for slot in slots):
            self.refuse_change()

    def refuse_change(self) -> None:
        """Refuses if a run is reading the complete set, or if its card was edited."""
        if self.parts:
            with replacing(self.folder):
                self._adopt_card()

    def publish(self, listing: Listing, card: str) -> None:
        """Swaps the listing in, and only then removes the shards that it supersedes."""
        changed = listing.parts != self.parts
        data = f"{listing.model_dump_json(indent=1)}\n".encode()
        if len(data) > MAX_LISTING_BYTES:
            raise ShardSetError(
                f"The listing would be over the limit of {MAX_LISTING_BYTES:,} bytes. "
                "Raise --shard-size, or make several sets."
            )
        kept = {
            name for part in listing.parts for shard in part.shards for name in _files_of(part.name, shard)
        }
        superseded = set()
        for receipt in self._adopt_shards():
            if names := _files_of(receipt.part, receipt.shard).keys() - kept:
                receipt.save(self.scratch)  # or a kill after the swap would leave files that no record lists
                superseded |= names
        drafts = []
        if changed or not (self.folder / CARD).exists():
            if unsigned := self._adopt_card():
                name = f".{hashlib.sha256(unsigned).hexdigest()[:8]}.{CARD}"
                self._owned.adopt(name, hashlib.sha256(unsigned).hexdigest())
                drafts.append(self._owned.draft(name, unsigned))
                note(
                    f"The card of an earlier release is kept as {self.folder / name}, in case it was edited."
                )
            drafts.append(self._owned.draft(CARD, signed(card)))
        if changed:
            drafts.append(self._owned.draft(LISTING, data))
        with replacing(self.folder) if changed and self.parts else nullcontext():
            self._owned.commit(drafts, superseded)
        shutil.rmtree(self.scratch)
        (self.folder / RECORD).unlink(missing_ok=True)

    def _adopt_shards(self) -> list[Receipt]:
        saved = sorted(self.scratch.glob("*.receipt"))
        receipts = [*self._listed, *(Receipt.model_validate_json(file.read_bytes()) for file in saved)]
        for receipt in receipts:
            for name, file in _files_of(receipt.part, receipt.shard).items():
                self._owned.adopt(name, file.sha256)
        return receipts

    def _adopt_card(self) -> bytes | None:
        """Refuses an edited card. Returns one of an earlier release, which does not show if it was edited."""
        card = (self.folder / CARD).read_bytes() if (self.folder / CARD).is_file() else b""
        is_unsigned = card.replace(b"\r", b"").endswith(_LAST_WORDS)
        if is_unsigned or is_signed(card):
            self._owned.adopt(CARD, hashlib.sha256(card).hexdigest())
        self._owned.refuse_others([CARD])
        return card if is_unsigned else None


def signed(card: str) -> bytes:
    """Returns a card with its own hash as a last line, by which an edit shows."""
    text = card.encode()
    return text + _SIGNATURE + f"{hashlib.sha256(text).hexdigest()[:16]} -->\n".encode()


def is_signed(card: bytes) -> bool:
    """Whether a card is still as `signed` returned it."""
    return card == signed(card.rpartition(_SIGNATURE)[0].decode(errors="replace"))


@contextmanager
def claim(folder: Path, inputs: Iterable[Path | None] = ()) -> Iterator[OutputFolder]:
    """Locks a folder that is new or holds nothing but a shard set, finished or not, and no input."""
    if not any((folder / mark).exists() for mark in (LISTING, SCRATCH)):
        _refuse_foreign(folder, set())  # before the lock leaves a trace
    with claim_folder(folder, inputs, marks=(LISTING, SCRATCH)) as owned:
        output = OutputFolder(owned)
        output.scratch.mkdir(exist_ok=True)
        yield output


def _files_of(part: str, shard: Shard) -> dict[str, File]:
    return {f"{part}/{file.name}": file for file in (shard.tar, shard.index)}


def _refuse_foreign(folder: Path, recorded: set[str]) -> None:
    """Stock readers would take a copy of a part for more samples, and a link may lead into another set."""
    foreign = [
        name
        for name in sorted(LocalStore(folder).names())
        if (folder / name).is_symlink() or name not in recorded
        if not is_system_file(name.rpartition("/")[2])
    ]
    if foreign:
        raise ShardSetError(
            f"{folder} holds files or links that are not part of a shard set ({some_of(foreign, 1)}). "
            "Give another --out, or move them away."
        )
