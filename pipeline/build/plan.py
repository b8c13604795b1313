"""Decides which samples go into which shard, and fingerprints what each shard depends on."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from multiprocessing.pool import ThreadPool
from pathlib import Path

from pipeline.common.files import sha256_of, stamp_of
from pipeline.flow.methods import EstimatedFlow, FlowMethod
from pipeline.shardset.packing import pack
from pipeline.shardset.schema import Kind, Origin, Video
from pipeline.sources.items import Inventory, Item

Hashes = Mapping[Path, str]
Stamp = tuple[int, ...]

# Raise it with any change to what a build writes for the same files, so that existing sets follow.
BUILD_VERSION = 3


def plan_shards(kind: Kind, items: Sequence[Item], shard_size: int) -> list[list[Item]]:
    """Groups samples into shards: stills in a fixed shuffle, and videos whole where they fit."""
    if kind == "stills":
        # Sorted names would group DUTS by class.
        return pack(
            [sorted(items, key=lambda item: hashlib.sha256(item.source.encode()).digest())], shard_size
        )
    return pack((list(frames) for _, frames in groupby(items, key=lambda item: item.video)), shard_size)


def hash_inputs(inventory: Inventory, method: FlowMethod) -> tuple[Hashes, dict[Path, Stamp]]:
    """Returns the SHA-256 of every file that the build reads, and its stamp from just before."""
    files = {file for item in inventory.items for file in files_of(item, method)}
    files.update(*(video.files for video in inventory.videos.values()))
    with ThreadPool() as pool:  # in chunks: `in_threads` makes a future for each file, which triples the time
        stamps = dict(zip(files, pool.map(shared_stamp, files), strict=True))
        return dict(zip(files, pool.map(_content, files), strict=True)), stamps


def shard_fingerprint(
    number: int, items: Iterable[Item], origin: Origin, method: FlowMethod, hashes: Hashes
) -> str:
    """Hashes the build's version, a shard's settings and the content of each of its files, but no path."""
    samples = [
        [
            [item.source, item.split, item.video, item.frame, item.fault and item.fault.reason],
            item.orientation,
            [hashes[file] for file in files_of(item, method)],
            *filter(None, [item.label and item.label.settings]),
        ]
        for item in items
    ]
    return hashlib.sha256(
        json.dumps([BUILD_VERSION, number, origin.build_settings(), samples], sort_keys=True).encode()
    ).hexdigest()


def describe_videos(inventory: Inventory, hashes: Hashes) -> list[Video]:
    """Lists the videos, fingerprinted by their frames alone, so that other names or masks hide nothing."""
    return [
        Video(
            name=name,
            frames=frames,
            fingerprint=hashlib.sha256("".join(hashes[file] for file in files).encode()).hexdigest(),
        )
        for name, (frames, files) in inventory.videos.items()
    ]


def files_of(item: Item, method: FlowMethod) -> list[Path]:
    """Returns the files that a sample is made from."""
    for_flow = (
        [path for _, path in item.neighbours] if isinstance(method, EstimatedFlow) else [item.companion]
    )
    return [
        item.image,
        *(item.label.files if item.label else ()),
        *filter(None, [item.sized_like, *for_flow]),
    ]


def shared_stamp(file: Path) -> Stamp:
    """Returns a file's stamp without its inode, which may differ between machines; () if it is gone."""
    try:
        return stamp_of(file)[:-1]
    except OSError:
        return ()


def _content(file: Path) -> str:
    try:
        return sha256_of(file)
    except OSError:  # filling the shard will name the file
        return "unreadable"
