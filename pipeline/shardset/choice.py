"""Decides which stills and videos a selection takes."""

import hashlib
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from pipeline.common.threads import in_threads
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.reader import LocatedPart, ShardReader, ShardSet
from pipeline.shardset.repack import Place
from pipeline.shardset.schema import MASK, Entry, Part, Selection
from pipeline.shardset.separation import mask_and_depth, separation


@dataclass(slots=True)
class Scene:
    """A still, or a whole video."""

    name: str  # a still's key, unless its source had to be read
    content: str
    places: list[Place]
    labelled: int
    globs: tuple[str, ...]  # those that it matches
    separated: bool
    chosen: bool = False


def has_separation(part: Part) -> bool:
    """Whether a part is one that `--min-separation` measures: stills with depth."""
    return part.kind == "stills" and part.origin.estimator.kind == "depth"


def choose(source: ShardSet, selection: Selection, on_progress: Callable[[int], object]) -> list[list[Scene]]:
    """Returns each part's scenes in stored order, with `chosen` set: filters first, then the random draw."""
    if selection.min_separation is not None and not any(map(has_separation, source.parts)):
        raise ShardSetError(f"{source} has no stills with depth, so --min-separation has nothing to measure.")
    parts = [_scenes_of(located, selection, on_progress) for located in source.located]
    matched = {glob for scenes in parts for scene in scenes for glob in scene.globs}
    if unmatched := [glob for glob in selection.match if glob not in matched]:
        raise ShardSetError(
            f"No name in {source} matches --match {unmatched[0]!r}. "
            f"Names look like {' and '.join(repr(scenes[0].name) for scenes in parts)}."
        )
    passed = [
        [scene for scene in scenes if scene.labelled and scene.separated and (scene.globs or not matched)]
        for scenes in parts
    ]
    if not any(passed):
        raise ShardSetError("No still has that much separation. Lower --min-separation.")
    for scenes, quota in zip(passed, _quotas(list(map(len, passed)), selection), strict=True):
        for scene in heapq.nsmallest(quota, scenes, partial(_rank, selection.seed)):
            scene.chosen = True
    return parts


def _scenes_of(
    located: LocatedPart, selection: Selection, on_progress: Callable[[int], object]
) -> list[Scene]:
    part = located.part
    fingerprints = {video.name: video.fingerprint for video in part.videos}
    least = selection.min_separation if has_separation(part) else None

    def scan(number: int) -> list[Scene]:
        reader, found = ShardReader(located.store, part.shards[number]), []
        for position, entry in enumerate(reader.entries):
            name = entry.video or (reader.info(entry).source if selection.match else entry.key)
            globs = tuple(glob for glob in selection.match if _matches(glob, part.name, name))
            labelled = MASK in entry.members
            wanted = labelled and (globs or not selection.match)
            separated = not (least and wanted) or _is_separated(reader, entry, least or 0)
            content = fingerprints.get(name, entry.content)
            found.append(Scene(name, content, [(number, position)], int(labelled), globs, separated))
        return found

    scenes: dict[str | Place, Scene] = {}
    for samples in in_threads(scan, range(len(part.shards))):
        for sample in samples:
            scene = scenes.setdefault(sample.name if part.kind == "videos" else sample.places[0], sample)
            if scene is not sample:
                scene.places += sample.places
                scene.labelled += sample.labelled
        on_progress(len(samples))
    return list(scenes.values())


def _matches(glob: str, part: str, name: str) -> bool:
    if glob.startswith(f"{part}/") and fnmatchcase(f"{part}/{name}", glob):
        return True
    return fnmatchcase(name, glob) or fnmatchcase(name.rpartition("/")[2], glob)


def _is_separated(reader: ShardReader, entry: Entry, least: float) -> bool:
    """An empty or full mask has no outline for depth to miss."""
    mask, depth = mask_and_depth(reader, entry)
    measured = None if depth is None else separation(depth, mask)
    return measured is None or measured >= least


def _rank(seed: int | None, scene: Scene) -> bytes:
    """By content, so that copies of one image come together, and are not spread over both sides."""
    return hashlib.sha256(f"{seed} {scene.content}".encode()).digest()


def _quotas(sizes: Sequence[int], selection: Selection) -> list[int]:
    if (fraction := selection.fraction) is not None and fraction < 1:
        # Each part stays on both sides, if it has two scenes.
        return [size and max(1, min(int(fraction * size + 0.5), size - 1)) for size in sizes]
    if selection.count is None:
        return list(sizes)
    if selection.count > sum(sizes):
        raise ShardSetError(
            f"--count {selection.count} is more than the {sum(sizes):,} stills and videos to choose from."
        )
    # Each part's first scene comes first, and the others in proportion to its size (Adams's method).
    turns = ((taken / size, -size, part) for part, size in enumerate(sizes) for taken in range(size))
    quotas = [0] * len(sizes)
    for *_, part in heapq.nsmallest(selection.count, turns):
        quotas[part] += 1
    return quotas
