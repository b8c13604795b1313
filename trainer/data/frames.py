"""A set's frames in their stored order, for scoring."""

from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

from torch import Tensor

from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import FLOW, IMAGE, MASK
from trainer.data.decoding import decode, downscale_if_large
from trainer.data.parts import SampleRef


class FrameRef(NamedTuple):
    """A frame that is not loaded yet."""

    prefix: str  # keeps apart the videos of a mix's parts
    stored: SampleRef
    flow_member: str = FLOW

    @property
    def labelled(self) -> bool:
        return MASK in self.stored.entry.members

    def load(self, size: int | None) -> tuple[str, Tensor, Tensor, Tensor | None]:
        """Returns its name, its image and flow picture as uint8 [H, W, 3], and its mask as bool.

        The name is `VIDEO/FRAME`, or a still's source. With a network's `size`, large pictures shrink to it.
        """
        shard, entry = self.stored
        source = PurePosixPath(shard.info(entry).source)
        name = f"{entry.video}/{source.stem}" if entry.video else str(source.with_suffix(""))
        pictures = (decode(shard, entry, member) for member in (IMAGE, self.flow_member))
        image, flow = (downscale_if_large(picture, size) if size else picture for picture in pictures)
        return self.prefix + name, image, flow, decode(shard, entry, MASK) > 127 if self.labelled else None


def list_videos(shard_set: ShardSet, still_flow: str = "stored") -> list[list[FrameRef]]:
    """Lists each video's frames in order. A still is a video of its own.

    `still_flow` is the training's: with `image`, a still's image stands in for its flow.
    """
    videos = defaultdict(list)
    for located in shard_set.located:
        part = located.part
        prefix = f"{part.name}/" if shard_set.parts[1:] else ""
        for reader in located.shards():
            for entry in reader.entries:
                member = IMAGE if still_flow == "image" and entry.video is None else FLOW
                frame = FrameRef(prefix, SampleRef(reader, entry), member)
                videos[part.name, entry.video or entry.key].append(frame)
    return list(videos.values())
