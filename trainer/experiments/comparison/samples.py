"""Chooses samples by their images' identity, so that sets of the same frames give the same ones."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.shardset.reader import ShardSet
from trainer.data.parts import SampleRef


class SceneSample(NamedTuple):
    """A labelled sample, and the scene that it shows."""

    stored: SampleRef
    scene: str  # its video's fingerprint, or a still's own identity
    content: str  # its image's identity


def choose(shard_set: ShardSet, count: int, seed: int) -> list[SceneSample]:
    """Draws samples, and returns them in stored order, which reads each shard once."""
    chosen = heapq.nsmallest(count, enumerate(_labelled(shard_set)), lambda pair: _lot(pair[1], seed))
    return [sample for _, sample in sorted(chosen)]


def same_frames(a: ShardSet, b: ShardSet, count: int, seed: int) -> list[tuple[SceneSample, SceneSample]]:
    """Draws frames that both sets hold, from as many scenes as there are."""
    in_b = {sample.content: sample for sample in _labelled(b)}
    shared = [sample for sample in _labelled(a) if sample.content in in_b]
    return [(sample, in_b[sample.content]) for sample in varied(shared, count, seed)]


def varied(samples: list[SceneSample], count: int, seed: int) -> list[SceneSample]:
    """Draws samples, with a second of any scene only after one of each."""
    seen: Counter[str] = Counter()
    ranked = []
    for sample in sorted(samples, key=lambda sample: _lot(sample, seed)):
        seen[sample.scene] += 1
        ranked.append((seen[sample.scene], sample))
    return [sample for _, sample in heapq.nsmallest(count, ranked, lambda pair: pair[0])]


def _labelled(shard_set: ShardSet) -> Iterator[SceneSample]:
    for located in shard_set.located:
        videos = {video.name: video.fingerprint for video in located.part.videos}
        for shard in located.shards():
            for entry in shard.labelled:
                identity = shard.identity(entry)
                yield SceneSample(
                    SampleRef(shard, entry), videos[entry.video] if entry.video else identity, identity
                )


def _lot(sample: SceneSample, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}/{sample.content}".encode()).digest()
