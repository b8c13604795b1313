"""Turns a build's shards into tasks for the cluster."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from pipeline.build.distribute import ClusterOptions, Needs, Task, head_start, run_tasks
from pipeline.build.fill import ShardJob, fill_shard
from pipeline.estimators.protocols import GB
from pipeline.flow.methods import FlowMethod
from pipeline.shardset.schema import Shard
from pipeline.sources.items import Item
from pipeline.sources.pictures import count_pixels

_BYTES_A_PIXEL = 150  # decoded pictures, and the colour wheel's arrays
_WORTH_A_HEAD_START = 1000  # samples; fewer are hashed in a moment


def needs_of_shards(method: FlowMethod | None, pixels: int, folder: Path) -> Needs:
    """Returns what a worker needs to fill shards in this folder with pictures of up to this area."""
    return Needs(
        folder,
        uses_gpu=bool(method and method.model and method.model.uses_gpu),
        memory=GB // 2 + _BYTES_A_PIXEL * pixels + (method.memory(pixels) if method else 0),
        less_memory="Use fewer --workers, or for video a smaller --flow-max-side. Finished shards are kept.",
    )


def fill_shards(jobs: Sequence[ShardJob], options: ClusterOptions) -> list[Shard]:
    """Runs a build's jobs, and returns their shards in order."""
    needs = needs_of_shards(jobs[0].method, _largest_area([job.items for job in jobs]), jobs[0].slot.scratch)
    return run_tasks([Task(partial(fill_shard, job), len(job.items)) for job in jobs], needs, options)


def head_start_for_shards(
    shards: Sequence[list[Item]], method: FlowMethod, folder: Path, options: ClusterOptions
) -> AbstractContextManager[None]:
    """Returns a `head_start` for building all of these shards, if their files take a while to hash."""
    if not shards[1:] or sum(map(len, shards)) < _WORTH_A_HEAD_START:
        return nullcontext()
    needs = needs_of_shards(method, _largest_area(shards), folder)
    return head_start(method.model, len(shards), needs, options)


def _largest_area(shards: Sequence[list[Item]]) -> int:
    """Estimates it from one frame of each video, and one still of each shard."""
    probes = {(number, item.video): item.image for number, items in enumerate(shards) for item in items}
    return max(map(count_pixels, probes.values()))
