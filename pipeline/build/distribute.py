"""Runs tasks that need a model on a Dask cluster, under a progress bar."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from distributed import KilledWorker, as_completed, get_worker

from pipeline.build.cluster import count_workers, joined_cluster, local_cluster
from pipeline.build.fill import ShardJob, fill_shard
from pipeline.common.cli import quieten_pillow
from pipeline.common.console import note, progress_bar
from pipeline.common.devices import find_devices
from pipeline.common.errors import UserError, is_out_of_memory
from pipeline.estimators.protocols import GB
from pipeline.flow.methods import FlowMethod
from pipeline.shardset.schema import Shard
from pipeline.sources.pictures import count_pixels

_BYTES_A_PIXEL = 150  # decoded pictures, and the colour wheel's arrays
_USABLE_GPU_MEMORY = 0.8  # the rest holds each worker's CUDA context

Result = TypeVar("Result")
Progress = Callable[[int], object]  # takes the number of samples done since its last call


class ClusterOptions(Protocol):
    """The values of `--workers`, `--scheduler` and `--device`."""

    @property
    def workers(self) -> int | None: ...
    @property
    def scheduler(self) -> str | None: ...
    @property
    def device(self) -> str: ...


@dataclass(frozen=True)
class Task(Generic[Result]):
    """One unit of work. `run` is pickled, and called with the worker's device. It may be run twice."""

    run: Callable[[str, Progress], Result]
    samples: int


@dataclass(frozen=True)
class Needs:
    """What each worker needs."""

    folder: Path  # that it must be able to see
    uses_gpu: bool
    memory: int  # bytes, which bound the default number of workers
    less_memory: str  # the remedy where memory runs out


def run_tasks(
    tasks: Sequence[Task[Result]],
    needs: Needs,
    options: ClusterOptions,
    on_result: Callable[[Result], object] = lambda result: None,
) -> list[Result]:
    """Returns the tasks' results in order. `on_result` gets each in this process, as soon as it is ready."""
    if not tasks:
        return []
    if options.device.startswith("cuda") and not needs.uses_gpu:
        note("This job has no model that can use a GPU, so it runs on the CPU.")
    device = options.device if needs.uses_gpu else "cpu"
    gpu_share = 1.0
    if options.scheduler:
        cluster = joined_cluster(options.scheduler)
    else:
        devices = find_devices(device)
        workers = min(options.workers or count_workers(devices, needs.memory), len(tasks))
        note(f"Workers: {workers}, on {', '.join(devices)}.")
        cluster = local_cluster(workers)
        if devices != ["cpu"] and workers > len(devices):
            gpu_share = _USABLE_GPU_MEMORY / math.ceil(workers / len(devices))

    topic = f"flowshards-{uuid.uuid4().hex}"
    samples = sum(task.samples for task in tasks)
    with cluster as client, progress_bar(samples, "sample") as bar:
        if not client.nthreads():
            note(f"Waiting for workers to join {options.scheduler}.")
        client.subscribe_topic(topic, lambda event: bar.update(event[1]))
        # The longest first, so that the workers finish together.
        futures = [
            client.submit(
                _on_worker, task, needs, device, gpu_share, topic, pure=False, priority=task.samples
            )
            for task in tasks
        ]
        results: dict[object, Result] = {}
        try:
            for future in as_completed(futures, loop=client.loop):
                results[future.key] = future.result()
                future.release()  # or it would be computed again if its worker died
                on_result(results[future.key])
        except KilledWorker:
            raise UserError(
                f"Workers keep dying, most likely for lack of memory. {needs.less_memory}"
            ) from None
        client.unsubscribe_topic(topic)
        bar.update(samples - bar.n)
        return [results[future.key] for future in futures]


def _on_worker(task: Task[Result], needs: Needs, device: str, gpu_share: float, topic: str) -> Result:
    import torch

    torch.set_num_threads(1)  # more would fight the other workers, and change the last bits of the result
    quieten_pillow()
    worker = get_worker()
    if not needs.folder.is_dir():
        raise UserError(f"A worker cannot see {needs.folder}. Workers must share this command's file system.")
    own_device = _take_device(str(worker.name), device, gpu_share)
    try:
        return task.run(own_device, partial(worker.log_event, topic))
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(f"A worker ran out of memory on {own_device}. {needs.less_memory}") from None
        raise


def _take_device(worker_name: str, choice: str, gpu_share: float) -> str:
    """Returns a worker's own device, and makes it the current one in this thread."""
    import torch

    devices = find_devices(choice)
    # Workers are numbered by LocalCluster and by `dask worker --nworkers N --name NAME`.
    number = worker_name.rpartition("-")[2]
    device = devices[int(number) % len(devices) if number.isdecimal() else 0]
    if device != "cpu":
        torch.cuda.set_device(device)  # or leaving a stream would open a context on GPU 0
    if gpu_share < 1:  # each worker's batches shrink to its share, and do not starve the others
        torch.cuda.set_per_process_memory_fraction(gpu_share, device)
    return device


def needs_of_shards(method: FlowMethod, pixels: int, folder: Path) -> Needs:
    """Returns what a worker needs to fill shards in this folder with pictures of up to this area."""
    return Needs(
        folder,
        uses_gpu=bool(method.model and method.model.uses_gpu),
        memory=GB // 2 + _BYTES_A_PIXEL * pixels + method.memory(pixels),
        less_memory="Use fewer --workers, or for video a smaller --flow-max-side. Finished shards are kept.",
    )


def fill_shards(jobs: Sequence[ShardJob], options: ClusterOptions) -> list[Shard]:
    """Runs a build's jobs, and returns their shards in order."""
    # Estimates memory from one frame of each video, and one still of each shard.
    probes = {(job.slot.number, item.video): item.image for job in jobs for item in job.items}
    needs = needs_of_shards(jobs[0].method, max(map(count_pixels, probes.values())), jobs[0].slot.scratch)
    return run_tasks([Task(partial(fill_shard, job), len(job.items)) for job in jobs], needs, options)
