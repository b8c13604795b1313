"""A shard set as a PyTorch dataset, for trainers other than ours."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any, Literal, NotRequired, TypedDict

import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from pipeline.common.cli import DEFAULT_CACHE_GB
from pipeline.motion import MotionParams, synthetic_picture
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import DEPTH, FLOW, IMAGE, MASK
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
    depth: NotRequired[Tensor]  # uint8 [H, W], near being greater; 0 where the flow is not from depth
    part: str
    source: str
    video: str  # empty for a still
    frame: int  # 0 for a still


class ShardDataset(Dataset[Any]):
    """The labelled samples of a set in a folder or at a URL, in stored order, checked as they are read."""

    def __init__(
        self,
        location: str | Path,
        *,
        size: int | None = None,
        depth: bool = False,
        still_flow: Literal["stored", "fresh"] = "stored",
        transform: Callable[[Sample], Any] | None = None,
        cache_dir: str | Path | None = None,
        cache_size: float = DEFAULT_CACHE_GB,
    ) -> None:
        shard_set = ShardSet(location, Cache.of(cache_dir, cache_size))
        self._parts, self._size = shard_set.parts, size
        if still_flow not in ("stored", "fresh"):
            raise ValueError(f"still_flow is 'stored' or 'fresh', not {still_flow!r}.")
        self._depth, self._fresh, self._transform = depth, still_flow == "fresh", transform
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

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        number = bisect_right(self._starts, index) - 1
        part, shard = self._shards[number]
        (stored,) = self._readers[part].clip(shard, index - self._starts[number], (0,))
        pixels = {member: decode(*stored, member) for member in (IMAGE, MASK)}
        fresh = self._fresh and stored.entry.video is None and DEPTH in stored.entry.members
        if fresh or self._depth:
            has_depth = DEPTH in stored.entry.members
            pixels[DEPTH] = decode(*stored, DEPTH) if has_depth else torch.zeros_like(pixels[MASK])
        if fresh:  # from torch's generator, which a DataLoader seeds anew for each worker and epoch
            params = MotionParams.sample(Random(int(torch.randint(2**62, ()))))
            pixels[FLOW] = torch.from_numpy(synthetic_picture(pixels[DEPTH].numpy(), params))
        else:
            pixels[FLOW] = decode(*stored, FLOW)
        sized = {
            member: resize_picture(each, self._size) if self._size else each.permute(2, 0, 1)
            for member, each in zip(pixels, map(torch.atleast_3d, pixels.values()), strict=True)
        }
        sample = Sample(
            image=sized[IMAGE],
            flow=sized[FLOW],
            mask=(sized[MASK][0] > 127).to(torch.uint8),
            part=self._parts[part].name,
            source=stored.shard.info(stored.entry).source,
            video=stored.entry.video or "",
            frame=stored.entry.frame or 0,
        )
        if self._depth:
            sample["depth"] = sized[DEPTH][0]
        return self._transform(sample) if self._transform else sample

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
