"""Makes a new set from some of another's stills and videos, and a second one from the rest."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline.common.console import progress_bar
from pipeline.common.threads import in_threads
from pipeline.shardset.choice import Scene, choose
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.in_use import reading
from pipeline.shardset.limits import MAX_SHARD_SAMPLES
from pipeline.shardset.mix import link_or_copy
from pipeline.shardset.output import OutputFolder, claim
from pipeline.shardset.reader import LocatedPart, ShardSet
from pipeline.shardset.repack import Place, repack
from pipeline.shardset.schema import FORMAT, LISTING, Listing, Part, Selection, Shard
from pipeline.shardset.storage.stores import LocalStore


class _Share(NamedTuple):
    """What one new set takes of one part."""

    located: LocatedPart
    scenes: list[Scene]
    weight: int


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
            scenes = choose(source, selection, bar.update)
        shares = {folder: _shares(source, scenes, chosen=not side.rest) for folder, side in sides.items()}
        outputs = {folder: stack.enter_context(_claim(folder, side)) for folder, side in sides.items()}
        for folder, output in outputs.items():
            held = [(part.name, part.weight) for part in output.parts]
            if held and held != [(share.located.part.name, share.weight) for share in shares[folder]]:
                raise output.refusal("another set")
        total = sum(len(scene.places) for side in shares.values() for share in side for scene in share.scenes)
        listings = {}
        with progress_bar(total, "sample") as bar:
            for folder, output in outputs.items():
                _marker(output, sides[folder]).touch()
                parts = [_write_part(share, sides[folder], output, bar.update) for share in shares[folder]]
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
def _claim(folder: Path, selection: Selection) -> Iterator[OutputFolder]:
    """Locks a folder that is new or holds this very selection, finished or not."""
    with claim(folder) as output:
        if any(part.origin.selections[-1:] != [selection] for part in output.parts):
            holds = "another set"
        elif not output.parts and any(folder.glob("[!.]*/*")) and not _marker(output, selection).exists():
            holds = "another, unfinished set"
        else:
            yield output
            return
    option = "--rest" if selection.rest else "--out"
    raise ShardSetError(f"{folder} holds {holds}. Give another {option}, or delete that folder first.")


def _marker(output: OutputFolder, selection: Selection) -> Path:
    """Tells this selection's unfinished shards from those of a build, which may have taken hours."""
    return output.scratch / f"{_hash(selection.model_dump_json())}.selection"


def _shares(source: ShardSet, scenes: Sequence[list[Scene]], *, chosen: bool) -> list[_Share]:
    sides = ([scene for scene in of_part if scene.chosen == chosen] for of_part in scenes)
    taken = [
        (located, side)
        for located, side in zip(source.located, sides, strict=True)
        if any(scene.labelled for scene in side)
    ]
    if not taken:
        raise ShardSetError("Everything is selected, so --rest would be empty. Select less, or leave it out.")
    unit = math.gcd(*(located.part.weight for located, _ in taken))
    return [_Share(located, side, located.part.weight // unit) for located, side in taken]


def _write_part(
    share: _Share, selection: Selection, output: OutputFolder, on_progress: Callable[[int], object]
) -> Part:
    store, old = share.located
    origin = old.origin.model_copy(update={"selections": [*old.origin.selections, selection]})
    if sum(len(scene.places) for scene in share.scenes) == old.samples:
        (output.folder / old.name).mkdir(exist_ok=True)
        list(in_threads(partial(link_or_copy, store, output.folder / old.name, output.scratch), old.files))
        on_progress(old.samples)
        return old.model_copy(update={"origin": origin, "weight": share.weight})

    def write(job: tuple[int, list[Place]]) -> Shard:
        number, places = job
        slot = output.slot(old.name, number, _hash(f"{selection.identity} {old.name} {number} {places}"))
        return output.finished(slot) or repack(share.located, places, slot)

    shards = []
    for shard in in_threads(write, enumerate(_plan_shards(share.scenes, _shard_size(old)))):
        shards.append(shard)
        on_progress(shard.samples)
    # So that a score on it is not taken for one on the whole dataset.
    labelled, among = sum(shard.labelled for shard in shards), old.origin.partial or f"{old.labelled:,}"
    counts = f"{labelled:,} labelled sample{'s' * (labelled != 1)} selected from {among}"
    present = {piece.name for shard in shards for piece in shard.videos}
    return old.model_copy(
        update={
            "origin": origin.model_copy(update={"partial": counts}),
            "weight": share.weight,
            "videos": [video for video in old.videos if video.name in present],
            "shards": shards,
        }
    )


def _shard_size(part: Part) -> int:
    stated = part.origin.settings.get("shard_size")
    if isinstance(stated, int) and 0 < stated <= MAX_SHARD_SAMPLES:
        return stated
    return max(shard.samples for shard in part.shards)


def _plan_shards(scenes: Sequence[Scene], size: int) -> list[list[Place]]:
    """As in a build, a shard ends between videos unless one is longer than a shard."""
    shards: list[list[Place]] = []
    for scene in scenes:
        if shards and len(shards[-1]) + len(scene.places) <= size:
            shards[-1] += scene.places
        else:
            shards += [scene.places[start : start + size] for start in range(0, len(scene.places), size)]
    return shards


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
