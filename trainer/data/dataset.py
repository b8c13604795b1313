"""A shard set as a PyTorch dataset, for trainers other than ours."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TypedDict

import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from pipeline.common.cli import DEFAULT_CACHE_GB
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import FLOW, IMAGE, MASK
from pipeline.shardset.storage.cache import Cache
from trainer.data.decoding import decode, resize_picture
from trainer.data.mixing import Weighted
from trainer.data.order import SampleOrder
from trainer.data.parts import PartReader

_WINDOW = 32


class Sample(TypedDict):
    """One item of a `ShardDataset`."""

    image: Tensor  # uint8 [3, H, W]
    flow: Tensor  # uint8 [3, H, W], the colour-wheel picture
    mask: Tensor  # uint8 [H, W], 0 or 1
    part: str
    source: str
    video: str  # empty for a still
    frame: int  # 0 for a still


class ShardDataset(Dataset[Sample]):
    """The labelled samples of a set in a folder or at a URL, in stored order, checked as they are read."""

    def __init__(
        self,
        location: str | Path,
        *,
        size: int | None = None,
        cache_dir: str | Path | None = None,
        cache_size: float = DEFAULT_CACHE_GB,
    ) -> None:
        shard_set = ShardSet(location, Cache.of(cache_dir, cache_size))
        self._parts, self._size = shard_set.parts, size
        self._readers = [PartReader(located, window=_WINDOW) for located in shard_set.located]
        counts = {
            (part_number, number): shard.labelled
            for part_number, part in enumerate(self._parts)
            for number, shard in enumerate(part.shards)
        }
        self._shards = list(counts)
        self._starts = list(accumulate(counts.values(), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        number = bisect_right(self._starts, index) - 1
        part, shard = self._shards[number]
        (stored,) = self._readers[part].clip(shard, index - self._starts[number], (0,))
        members = (torch.atleast_3d(decode(*stored, member)) for member in (IMAGE, FLOW, MASK))
        image, flow, mask = (
            resize_picture(pixels, self._size) if self._size else pixels.permute(2, 0, 1)
            for pixels in members
        )
        return Sample(
            image=image,
            flow=flow,
            mask=(mask[0] > 127).to(torch.uint8),
            part=self._parts[part].name,
            source=stored.shard.info(stored.entry).source,
            video=stored.entry.video or "",
            frame=stored.entry.frame or 0,
        )

    def sampler(
        self, stop: int, *, start: int = 0, seed: int = 0, rank: int = 0, ranks: int = 1
    ) -> Sampler[int]:
        """Samples these positions of `fit`'s order, which keeps to the weights and to few shards at once."""
        schedule = Weighted([part.weight for part in self._parts])
        order = SampleOrder(self._parts, schedule, seed=seed, window=_WINDOW)
        even_stop = stop - (stop - start) % ranks  # so that no rank waits for another
        starts = dict(zip(self._shards, self._starts, strict=False))
        return _Positions(order, starts, range(start + rank, even_stop, ranks))


@dataclass
class _Positions(Sampler[int]):
    order: SampleOrder
    starts: dict[tuple[int, int], int]
    positions: range

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[int]:
        for part, shard, sample in map(self.order.__getitem__, self.positions):
            yield self.starts[part, shard] + sample
