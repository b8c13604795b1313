"""Decides which stills and videos a selection takes."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pipeline.common.console import note
from pipeline.common.errors import some_of
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.scenes import Scene, group_copies, has_separation, read_scenes
from pipeline.shardset.schema import Selection

_LET_THEM_PART = "If pictures that only look alike may lie on both sides, add --split-similar."


def choose(
    source: ShardSet, selection: Selection, on_progress: Callable[[int], object], *, splits: bool
) -> list[Scene]:
    """Returns all scenes in stored order, with `chosen` set: filters first, then the random draw.

    The draw takes copies together. So do the filters, if the selection `splits` the set in two.
    """
    if selection.min_separation is not None and not any(map(has_separation, source.parts)):
        raise ShardSetError(f"{source} has no stills with depth, so --min-separation has nothing to measure.")
    draws = bool(selection.fraction or selection.count)
    scenes = read_scenes(source, selection, on_progress, to_group=splits or draws)
    matched = {glob for scene in scenes for glob in scene.globs}
    if unmatched := [glob for glob in selection.match if glob not in matched]:
        examples = {scene.part: repr(scene.name) for scene in reversed(scenes)}
        raise ShardSetError(
            f"No name in {source} matches --match {unmatched[0]!r}. "
            f"Names look like {' and '.join(reversed(examples.values()))}."
        )

    def is_asked_for(scene: Scene) -> bool:
        return bool(scene.labelled and (scene.globs or not matched))

    if splits:
        groups = [
            group
            for group in group_copies(scenes, source.parts, selection)
            if any(map(is_asked_for, group)) and all(scene.separated for scene in group)
        ]
    else:
        passed = [scene for scene in scenes if is_asked_for(scene) and scene.separated]
        groups = (
            group_copies(passed, source.parts, selection) if passed and draws else [[one] for one in passed]
        )
    if not groups:
        raise ShardSetError("No still has that much separation. Lower --min-separation.")
    drawn = _draw(groups, len(source.parts), selection)
    for scene in (scene for group in drawn for scene in group):
        scene.chosen = True
    if splits and all(scene.chosen for scene in scenes) and len(groups) < len(scenes) and selection.match:
        raise ShardSetError(f"All that --match leaves is a copy of what it takes. {_LET_THEM_PART}")
    if sizes := [len(group) for group in groups if group[1:]]:
        note(f"Kept together: {sum(sizes):,} stills and videos, in groups of up to {max(sizes):,}.")
    if unasked := [scene.name for scene in scenes if scene.chosen and matched and not scene.globs]:
        note(f"Taken too, as they belong with what --match names: {some_of(unasked)}.")
    return scenes


def _draw(groups: Sequence[list[Scene]], parts: int, selection: Selection) -> Sequence[list[Scene]]:
    """Goes through the groups in a random order, and takes each that its parts have room for."""
    sizes = Counter(scene.part for group in groups for scene in group)
    room = _quotas([sizes[part] for part in range(parts)], selection)
    if sum(room) == sizes.total():
        return groups
    drawn, passed_over = [], []

    def take(group: list[Scene]) -> None:
        drawn.append(group)
        for scene in group:
            room[scene.part] -= 1
            sizes[scene.part] -= 1

    def fits(part: int, count: int) -> bool:
        if selection.count:
            return count <= room[part]
        return count < 2 * room[part] and (count < sizes[part] or count <= room[part])  # nearer with it

    quotas = list(room)
    for group in sorted(groups, key=lambda group: _rank(selection.seed, group)):
        if all(fits(part, count) for part, count in _by_part(group)):
            take(group)
        else:
            passed_over.append(group)
    if not selection.count:  # a part that has had no share gets its smallest group
        for group in sorted(passed_over, key=len):
            if any(room[part] == quotas[part] and count < sizes[part] for part, count in _by_part(group)):
                take(group)
    if not drawn:
        raise ShardSetError(
            "Copies and groups stay together, and the smallest group has "
            f"{min(map(len, groups)):,} of the {sizes.total():,} stills and videos. {_LET_THEM_PART}"
        )
    return drawn


def _by_part(group: list[Scene]) -> Iterable[tuple[int, int]]:
    return Counter(scene.part for scene in group).items() if group[1:] else [(group[0].part, 1)]


def _rank(seed: int | None, group: list[Scene]) -> bytes:
    return hashlib.sha256(f"{seed} {min(scene.identity for scene in group)}".encode()).digest()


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
