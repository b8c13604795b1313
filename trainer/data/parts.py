"""Finds a part's samples and their neighbours in time, with few indexes in memory."""

from typing import NamedTuple

from cachetools import LRUCache

from pipeline.shardset.reader import LocatedPart, ShardReader
from pipeline.shardset.schema import MASK, Entry


class SampleRef(NamedTuple):
    """A sample in a shard, not yet read."""

    shard: ShardReader
    entry: Entry


class PartReader:
    """Opens a part's shards as they are needed, and keeps the recent ones."""

    def __init__(self, located: LocatedPart, *, window: int) -> None:
        self._store, self._shards = located.store, located.part.shards
        # A window's shards, and those on both sides into which a long video may run.
        self._open: LRUCache[int, tuple[ShardReader, list[int]]] = LRUCache(3 * window)

    def clip(self, shard: int, labelled: int, steps: tuple[int, ...]) -> list[SampleRef]:
        """Returns the frames at these steps from a shard's nth labelled one, which fills any gaps."""
        reader, targets = self._shard(shard)
        target = SampleRef(reader, reader.entries[targets[labelled]])
        video, frame = target.entry.video, target.entry.frame
        if frame is None:
            return [target] * len(steps)
        nearby = [self._stored(shard, targets[labelled] + step) for step in steps]
        by_place = {(near.entry.video, near.entry.frame): near for near in nearby if near}
        return [by_place.get((video, frame + step), target) for step in steps]

    def _stored(self, shard: int, sample: int) -> SampleRef | None:
        """A sample just before or past a shard's own lies in the shard beside it."""
        if sample < 0 < shard:
            shard, sample = shard - 1, sample + self._shards[shard - 1].samples
        elif sample >= self._shards[shard].samples and shard + 1 < len(self._shards):
            shard, sample = shard + 1, sample - self._shards[shard].samples
        reader, _ = self._shard(shard)
        return SampleRef(reader, reader.entries[sample]) if 0 <= sample < len(reader.entries) else None

    def _shard(self, number: int) -> tuple[ShardReader, list[int]]:
        if number not in self._open:
            reader = ShardReader(self._store, self._shards[number])
            self._open[number] = (
                reader,
                [n for n, entry in enumerate(reader.entries) if MASK in entry.members],
            )
        return self._open[number]
