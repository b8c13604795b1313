"""Opens training streams, and finds out with Pillow which stored picture a tensor shows."""

import io
from collections import namedtuple

import numpy as np
from PIL import Image

from datasets_on_disk import distance
from pipeline.shardset.mix import combine
from pipeline.shardset.reader import ShardSet
from trainer.data.mixing import Weighted
from trainer.data.stream import Sampling, TrainingStream

Triplet = namedtuple("Triplet", "image flow mask")
SIZE = 48
FLIPS = [(), (0,), (1,), (0, 1)]


def read_everything(location, cache=None):
    shards = [shard for part in ShardSet(location, cache).located for shard in part.shards()]
    return [shard.read(entry, name) for shard in shards for entry in shard.entries for name in entry.members]


def stream_of(location, still_flow="stored", cache=None, **changes):
    parts = combine([ShardSet(location, cache)])
    plain = {"sizes": [SIZE], "batch_size": 4, "seed": 0, "window": 2, "warp_stills": False, "clip": (0,)}
    schedule = Weighted([part.weight for _, part in parts])
    return TrainingStream(parts, Sampling(schedule=schedule, still_flow=still_flow, **plain | changes))


def sample_at(stream, position):
    step, row = divmod(position, stream.sampling.batch_size)
    batch = stream.batch(step, range(row, row + 1))
    return Triplet(batch.image[0], batch.flow[0], batch.mask[0].byte())


def by_pillow(data, flip):
    return np.flip(Image.open(io.BytesIO(data)).resize((SIZE, SIZE), Image.Resampling.BICUBIC), flip)


def identify(image, samples):
    """The source and the flip that Pillow turns into this image."""
    (match,) = [
        (source, flip)
        for source, sample in samples.items()
        for flip in FLIPS
        if distance(image.squeeze(0).permute(1, 2, 0), by_pillow(sample["image.jpg"], flip)).max() <= 2
    ]
    return match
