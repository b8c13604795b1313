"""A set's frames in their stored order, for scoring."""

from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

from torch import Tensor

from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import FLOW, IMAGE, MASK
from trainer.data.decoding import decode, downscale_if_large
from trainer.data.parts import SampleRef


class Frame(NamedTuple):
    """A frame with its flow picture, ready for inference."""

    video: str  # a still is a video of its own
    number: int  # its place in the video
    name: str  # `VIDEO/FRAME`, or a still's source, with no extension
    image: Tensor  # uint8 [H, W, 3], of any size
    flow: Tensor
    shape: tuple[int, ...] | None  # (height, width) of the mask to predict; None for a mere neighbour
    truth: Tensor | None = None  # bool, of that shape


class FrameRef(NamedTuple):
    """A frame that is not loaded yet."""

    prefix: str  # keeps apart the videos of a mix's parts
    stored: SampleRef

    @property
    def labelled(self) -> bool:
        return MASK in self.stored.entry.members

    def load(self, size: int) -> Frame:
        """Decodes it for a network of this input size."""
        shard, entry = self.stored
        source = PurePosixPath(shard.info(entry).source)
        name = f"{entry.video}/{source.stem}" if entry.video else str(source.with_suffix(""))
        truth = decode(shard, entry, MASK) > 127 if self.labelled else None
        return Frame(
            video=self.prefix + (entry.video or name),
            number=entry.frame or 0,
            name=self.prefix + name,
            image=downscale_if_large(decode(shard, entry, IMAGE), size),
            flow=downscale_if_large(decode(shard, entry, FLOW), size),
            shape=None if truth is None else tuple(truth.shape),
            truth=truth,
        )


def list_videos(shard_set: ShardSet) -> list[list[FrameRef]]:
    """Lists each video's frames in order. A still is a video of its own."""
    videos = defaultdict(list)
    for located in shard_set.located:
        part = located.part
        prefix = f"{part.name}/" if shard_set.parts[1:] else ""
        for reader in located.shards():
            for entry in reader.entries:
                videos[part.name, entry.video or entry.key].append(FrameRef(prefix, SampleRef(reader, entry)))
    return list(videos.values())
