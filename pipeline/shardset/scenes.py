"""Reads what `select` needs to know of each still and video, and groups the copies among them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from pipeline.common.threads import in_threads, usable_threads
from pipeline.shardset.copies import Groups
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.identity import identity_of, perceptual_hash
from pipeline.shardset.privacy import refuse_members
from pipeline.shardset.reader import LocatedPart, ShardReader, ShardSet
from pipeline.shardset.repack import Position
from pipeline.shardset.schema import IMAGE, MASK, Entry, Part, Selection
from pipeline.shardset.separation import mask_and_depth, separation

_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+[^/]*$")


@dataclass(slots=True)
class Scene:
    """A still, or a whole video."""

    part: int
    name: str  # a still's key, unless its source had to be read
    is_still: bool
    positions: list[Position]
    pictures: list[tuple[str, str | None]]  # each sample's identity and perceptual hash
    labelled: int
    globs: tuple[str, ...]  # those that it matches
    separated: bool
    chosen: bool = False

    @property
    def identity(self) -> str:
        if self.is_still:
            return self.pictures[0][0]
        return hashlib.sha256("".join(picture for picture, _ in self.pictures).encode()).hexdigest()


def has_separation(part: Part) -> bool:
    """Whether a part is one that `--min-separation` measures: stills with depth."""
    return part.kind == "stills" and part.origin.estimator.kind == "depth"


def read_scenes(
    source: ShardSet, selection: Selection, on_progress: Callable[[int], object], *, to_group: bool
) -> list[Scene]:
    """Returns all scenes, in stored order. Only `to_group` them does it decode pictures that have no hash."""
    scenes: dict[Hashable, Scene] = {}
    for part, located in enumerate(source.located):
        decodes = to_group and (located.part.kind == "videos" or not selection.split_similar)
        read = partial(_read_shard, located, part, selection, decodes)
        for samples in in_threads(read, range(len(located.part.shards)), usable_threads()):
            for sample in samples:
                scene = scenes.setdefault(
                    (part, sample.positions[0] if sample.is_still else sample.name), sample
                )
                if scene is not sample:
                    scene.positions += sample.positions
                    scene.pictures += sample.pictures
                    scene.labelled += sample.labelled
            on_progress(len(samples))
    return list(scenes.values())


def group_copies(scenes: Sequence[Scene], parts: Sequence[Part], selection: Selection) -> list[list[Scene]]:
    """Groups the scenes that must stay on one side, across all parts."""
    groups = Groups(len(scenes))
    groups.join_equal(_shared_keys(scenes, parts))
    if selection.group is not None:
        pattern = re.compile(selection.group)
        found = [
            (number, match) for number, scene in enumerate(scenes) if (match := pattern.search(scene.name))
        ]
        if not found:
            raise ShardSetError(
                f"No name matches --group {selection.group!r}. Names look like {scenes[0].name!r}."
            )
        groups.join_equal((number, match.groups() or match[0]) for number, match in found)
    if not selection.split_similar:
        hashed = [
            (number, phash) for number, scene in enumerate(scenes) for _, phash in scene.pictures if phash
        ]
        # Frames are not compared with frames: all videos of a fixed camera look alike.
        groups.join_near([each for each in hashed if scenes[each[0]].is_still], hashed)
    members = defaultdict(list)
    for label, scene in zip(groups.labels.tolist(), scenes, strict=True):
        members[label].append(scene)
    return list(members.values())


def _shared_keys(scenes: Sequence[Scene], parts: Sequence[Part]) -> Iterator[tuple[int, Hashable]]:
    videos = [{video.name: video.fingerprint for video in part.videos} for part in parts]
    for number, scene in enumerate(scenes):
        yield number, scene.identity
        if not scene.is_still:
            yield number, ("video", videos[scene.part].get(scene.name, scene.name))
            # Any two videos may share a blank frame.
            yield from ((number, picture) for picture, phash in scene.pictures if phash)
        elif ".rf." in scene.name and (copy := _ROBOFLOW.search(scene.name)):
            yield number, ("roboflow", copy[1])


def _read_shard(
    located: LocatedPart, part: int, selection: Selection, decodes: bool, number: int
) -> list[Scene]:
    """Returns a scene for each sample."""
    reader, found = ShardReader(located.store, located.part.shards[number]), []
    least = selection.min_separation if has_separation(located.part) else None
    by_name = selection.match or selection.group is not None
    # The indexes of earlier releases have no hashes of the pictures.
    unhashed = reader.read_all(entry for entry in reader.entries if not entry.picture)
    for position, entry in enumerate(reader.entries):
        picture, phash = entry.picture, entry.phash
        if not picture:
            members = next(unhashed)
            if not selection.strip_metadata:
                refuse_members(located, entry, members)
            if image := members.get(IMAGE):
                picture, phash = identity_of(image), perceptual_hash(image) if decodes else None
        name = entry.video or (reader.info(entry).source if by_name or "rf_" in entry.key else entry.key)
        globs = tuple(glob for glob in selection.match if _matches(glob, located.part.name, name))
        labelled = MASK in entry.members
        wanted = labelled and (globs or not selection.match)
        separated = not (least and wanted) or _is_separated(reader, entry, least or 0)
        pictures = [(picture or entry.content, phash)]
        found.append(
            Scene(
                part, name, not entry.video, [(number, position)], pictures, int(labelled), globs, separated
            )
        )
    return found


def _matches(glob: str, part: str, name: str) -> bool:
    if glob.startswith(f"{part}/") and fnmatchcase(f"{part}/{name}", glob):
        return True
    return fnmatchcase(name, glob) or fnmatchcase(name.rpartition("/")[2], glob)


def _is_separated(reader: ShardReader, entry: Entry, least: float) -> bool:
    """An empty or full mask has no outline for depth to miss."""
    mask, depth = mask_and_depth(reader, entry)
    measured = None if depth is None else separation(depth, mask)
    return measured is None or measured >= least
