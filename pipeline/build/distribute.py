"""Runs shard jobs on a Dask cluster, one task for each shard, under a progress bar."""

import math
import uuid
from collections.abc import Sequence

from distributed import KilledWorker, as_completed, get_worker
from tqdm import tqdm

from pipeline.build.cluster import count_workers, joined_cluster, local_cluster
from pipeline.build.fill import ShardJob, fill_shard
from pipeline.build.options import BuildOptions
from pipeline.common.cli import quieten_pillow
from pipeline.common.console import note, progress_bar
from pipeline.common.devices import find_devices
from pipeline.common.errors import UserError, is_out_of_memory
from pipeline.estimators.protocols import GB
from pipeline.shardset.schema import Shard
from pipeline.sources.pictures import count_pixels

_BYTES_A_PIXEL = 150  # decoded pictures, and the colour wheel's arrays
_USABLE_GPU_MEMORY = 0.8  # the rest holds each worker's CUDA context
_LESS_MEMORY = "Use fewer --workers, or for video a smaller --flow-max-side. Finished shards are kept."


def fill_shards(jobs: Sequence[ShardJob], options: BuildOptions) -> list[Shard]:
    """Runs the jobs on Dask, and returns their shards in order."""
    uses_gpu = jobs[0].method.model and jobs[0].method.model.uses_gpu
    if options.device.startswith("cuda") and not uses_gpu:
        note("This build has no model that can use a GPU, so it runs on the CPU.")
    device = options.device if uses_gpu else "cpu"
    gpu_share = 1.0
    if options.scheduler:
        cluster = joined_cluster(options.scheduler)
    else:
        devices = find_devices(device)
        workers = min(options.workers or count_workers(devices, _memory_of_a_worker(jobs)), len(jobs))
        note(f"Workers: {workers}, on {', '.join(devices)}.")
        cluster = local_cluster(workers)
        if devices != ["cpu"] and workers > len(devices):
            gpu_share = _USABLE_GPU_MEMORY / math.ceil(workers / len(devices))

    topic = f"flowshards-{uuid.uuid4().hex}"
    samples = sum(len(job.items) for job in jobs)
    with cluster as client, progress_bar(samples, "sample") as bar:
        if not client.nthreads():
            tqdm.write(f"Waiting for workers to join {options.scheduler}.")
        client.subscribe_topic(topic, lambda event: bar.update(event[1]))
        # The longest first, so that the workers finish together.
        futures = [
            client.submit(_fill_on_worker, job, device, gpu_share, topic, pure=False, priority=len(job.items))
            for job in jobs
        ]
        try:
            for future in as_completed(futures, loop=client.loop):
                future.result()
        except KilledWorker:
            raise UserError(f"Workers keep dying, most likely for lack of memory. {_LESS_MEMORY}") from None
        client.unsubscribe_topic(topic)
        bar.update(samples - bar.n)
        return list(client.gather(futures))


def _memory_of_a_worker(jobs: Sequence[ShardJob]) -> int:
    # One frame speaks for its video, and one still for its shard.
    probes = {(job.slot.number, item.video): item.image for job in jobs for item in job.items}
    pixels = max(map(count_pixels, probes.values()))
    return GB // 2 + _BYTES_A_PIXEL * pixels + jobs[0].method.memory(pixels)


def _fill_on_worker(job: ShardJob, device: str, gpu_share: float, topic: str) -> Shard:
    import torch

    torch.set_num_threads(1)  # more would fight the other workers, and change the last bits of the result
    quieten_pillow()
    worker = get_worker()
    if not job.slot.scratch.is_dir():
        raise UserError(
            f"A worker cannot see {job.slot.scratch.parent}. Workers must share the build's file system."
        )
    devices = find_devices(device)
    # Workers are numbered by LocalCluster and by `dask worker --nworkers N --name NAME`.
    number = str(worker.name).rpartition("-")[2]
    own_device = devices[int(number) % len(devices) if number.isdecimal() else 0]
    if gpu_share < 1:  # each worker's batches shrink to its share, and do not starve the others
        torch.cuda.set_per_process_memory_fraction(gpu_share, own_device)
    try:
        return fill_shard(job, own_device, lambda samples: worker.log_event(topic, samples))
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(f"A worker ran out of memory on {own_device}. {_LESS_MEMORY}") from None
        raise
