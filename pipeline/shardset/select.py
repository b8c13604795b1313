"""Makes a new set from some of another's stills and videos, and a second one from the rest."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline.common.console import progress_bar
from pipeline.common.threads import in_threads
from pipeline.shardset.choice import choose
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.in_use import reading
from pipeline.shardset.limits import MAX_SHARD_SAMPLES
from pipeline.shardset.output import OutputFolder, claim
from pipeline.shardset.packing import pack
from pipeline.shardset.privacy import outgoing
from pipeline.shardset.reader import LocatedPart, ShardSet
from pipeline.shardset.repack import Position, repack
from pipeline.shardset.scenes import Scene
from pipeline.shardset.schema import FORMAT, LISTING, Listing, Origin, Part, Selection, Shard
from pipeline.shardset.storage.stores import LocalStore

# Earlier releases marked a selection as partial, with these words before its source's own.
_SELECTED = re.compile(r"^([\d,]+ labelled samples? selected from )+([\d,]+$)?")


class _Share(NamedTuple):
    """What one new set takes of one part."""

    located: LocatedPart
    weight: int
    origin: Origin
    shards: dict[str, list[Position]]  # by fingerprint; none if the part keeps its own

    @property
    def fingerprints(self) -> set[tuple[str, str]]:
        part = self.located.part
        return {(part.name, each) for each in self.shards or (shard.fingerprint for shard in part.shards)}


def select_set(
    source: ShardSet, selection: Selection, out: Path, rest: Path | None, card: Callable[[Listing], str]
) -> dict[Path, Listing]:
    """Writes the selection to `out` and all else to `rest`, and returns each folder's listing.

    Run again, it writes only what is missing or damaged. A folder that holds another set is refused.
    """
    _refuse_nesting(source, out, rest)
    sides = {out: selection} | ({rest: selection.model_copy(update={"rest": True})} if rest else {})
    for folder in filter(Path.exists, sides):  # refuses before the work, and creates no folder
        with _claim(folder, sides[folder]):
            pass
    with reading(source), ExitStack() as stack:
        with progress_bar(sum(part.samples for part in source.parts), "sample") as bar:
            scenes = choose(source, selection, bar.update, splits=bool(rest))
        shares = {folder: _shares(source, scenes, side) for folder, side in sides.items()}
        outputs = {
            folder: stack.enter_context(_claim(folder, sides[folder], shares[folder]))
            for folder in sorted(sides, key=Path.exists, reverse=True)  # a refusal then leaves no new folder
        }
        listings = {}
        with progress_bar(
            sum(len(scene.positions) for scene in scenes if scene.chosen or rest), "sample"
        ) as bar:
            for folder in sides:
                parts = [_write_part(share, outputs[folder], bar.update) for share in shares[folder]]
                listings[folder] = Listing(format=FORMAT, parts=parts)
        for folder, listing in listings.items():
            outputs[folder].publish(listing, card(listing))
    return listings


def _refuse_nesting(source: ShardSet, out: Path, rest: Path | None) -> None:
    if rest and (
        rest.resolve().is_relative_to(out.resolve()) or out.resolve().is_relative_to(rest.resolve())
    ):
        raise ShardSetError("--out and --rest must be two folders, with neither inside the other.")
    for folder in filter(None, [out, rest]):
        if isinstance(source.store, LocalStore) and folder.resolve() == source.store.path.resolve():
            raise ShardSetError(f"{folder} is the set to select from. Give a new folder.")
        for parent in folder.resolve().parents:
            if (parent / LISTING).exists():
                raise ShardSetError(f"{folder} is inside the set {parent}. Give a folder outside it.")


@contextmanager
def _claim(folder: Path, selection: Selection, shares: Sequence[_Share] = ()) -> Iterator[OutputFolder]:
    """Locks a folder that is new or holds this very selection, finished or not, as far as it is planned."""
    with claim(folder) as output:
        histories = [part.origin.selections for part in output.parts]
        is_other = any(not each or each[-1].identity != selection.identity for each in histories)
        if shares:
            planned = [(share.located.part.name, share.weight, share.origin) for share in shares]
            held = [(part.name, part.weight, part.origin) for part in output.parts]
            is_other |= held not in ([], planned)
            is_other |= not output.fingerprints <= set().union(*(share.fingerprints for share in shares))
        if not is_other:
            yield output
            return
    holds, option = (
        "another set" if output.parts else "another, unfinished set",
        "--rest" if selection.rest else "--out",
    )
    raise ShardSetError(f"{folder} holds {holds}. Give another {option}, or delete that folder first.")


def _shares(source: ShardSet, scenes: Sequence[Scene], selection: Selection) -> list[_Share]:
    sides: list[list[Scene]] = [[] for _ in source.parts]
    for scene in scenes:
        if scene.chosen != selection.rest:
            sides[scene.part].append(scene)
    taken = [
        (located, side)
        for located, side in zip(source.located, sides, strict=True)
        if any(scene.labelled for scene in side)
    ]
    if not taken:
        raise ShardSetError("Everything is selected, so --rest would be empty. Select less, or leave it out.")
    unit, names = math.gcd(*(part.weight for (_, part), _ in taken)), [part.name for (_, part), _ in taken]
    shares = []
    for located, side in taken:
        part, plan = located.part, []
        if selection.strip_metadata or sum(len(scene.positions) for scene in side) < part.samples:
            plan = pack((scene.positions for scene in side), _shard_size(part))
        shards = {
            hashlib.sha256(
                f"{selection.identity} {part.name} {number} {positions}".encode()
            ).hexdigest(): positions
            for number, positions in enumerate(plan)
        }
        shares.append(_Share(located, part.weight // unit, _origin(part, selection, names), shards))
    return shares


def _origin(part: Part, selection: Selection, parts: Sequence[str]) -> Origin:
    """Adds the selection to a part's history, with no name that may be of something that this set lacks."""
    history = [each.without_names() for each in part.origin.selections]
    latest = selection.without_names() if selection.rest else selection
    history.append(latest.model_copy(update={"labelled": part.labelled}))
    for at, each in enumerate(history):
        present = [name for name in each.source.split(" + ") if name in parts]
        history[at] = each.model_copy(update={"source": " + ".join(present) or part.name})
    shortfall = _SELECTED.sub("", part.origin.partial or "") or None
    return part.origin.model_copy(update={"selections": history, "partial": shortfall})


def _write_part(share: _Share, output: OutputFolder, on_progress: Callable[[int], object]) -> Part:
    old, strip = share.located.part, share.origin.selections[-1].strip_metadata

    def write(job: tuple[int, str]) -> Shard:
        slot = output.slot(old.name, *job)
        return output.finished(slot) or repack(share.located, share.shards[job[1]], slot, strip=strip)

    shards = []
    for shard in in_threads(write, enumerate(share.shards)):
        shards.append(shard)
        on_progress(shard.samples)
    if not shards:
        shards = [shard.model_copy(update={"skipped": []}) for shard in old.shards]  # which names files
        list(in_threads(partial(output.take, old.name, fetch=outgoing(share.located)), shards))
        on_progress(old.samples)
    present = {piece.name for shard in shards for piece in shard.videos}
    videos = [video for video in old.videos if video.name in present]
    return old.model_copy(
        update={"origin": share.origin, "weight": share.weight, "videos": videos, "shards": shards}
    )


def _shard_size(part: Part) -> int:
    stated = part.origin.settings.get("shard_size")
    if isinstance(stated, int) and 0 < stated <= MAX_SHARD_SAMPLES:
        return stated
    return max(shard.samples for shard in part.shards)
