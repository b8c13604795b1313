"""Runs tasks that need a model on a Dask cluster, under a progress bar."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from distributed import Client, KilledWorker, as_completed, fire_and_forget, get_worker

from pipeline.build.cluster import count_workers, free_memory, joined_cluster, local_cluster
from pipeline.common.cli import quieten_pillow
from pipeline.common.console import note, progress_bar
from pipeline.common.devices import find_devices
from pipeline.common.errors import UserError, is_out_of_memory
from pipeline.estimators import load_once, without_collecting
from pipeline.estimators.protocols import Loadable

_REPORT_SECONDS = 0.2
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


class _Workers(NamedTuple):
    client: Client
    device: str  # as an option, which each worker resolves
    gpu_share: float = 1

    def submit(self, task: Task[Any], needs: Needs, topic: str) -> Any:
        # The longest first, so that the workers finish together.
        return self.client.submit(
            _on_worker, task, needs, self.device, self.gpu_share, topic, pure=False, priority=task.samples
        )


_starting: ContextVar[Future[_Workers] | None] = ContextVar("starting", default=None)


def run_tasks(
    tasks: Sequence[Task[Result]],
    needs: Needs,
    options: ClusterOptions,
    on_result: Callable[[Result], object] = lambda result: None,
) -> list[Result]:
    """Returns the tasks' results in order. `on_result` gets each in this process, as soon as it is ready.

    A single task runs in this process, unless the options ask for workers or memory is tight.
    """
    if not tasks:
        return []
    if options.device.startswith("cuda") and not needs.uses_gpu:
        note("This job has no model that can use a GPU, so it runs on the CPU.")
    starting, samples = _starting.get(), sum(task.samples for task in tasks)
    wants_workers = tasks[1:] or starting or options.workers or options.scheduler
    if not wants_workers and 2 * needs.memory < free_memory():
        with without_collecting():
            device = _take_device("0", options.device if needs.uses_gpu else "cpu", gpu_share=1)
        note(f"Workers: 1, on {device}.")
        with progress_bar(samples, "sample") as bar:
            on_result(result := _run(tasks[0], needs, device, bar.update))
            bar.update(samples - bar.n)
        return [result]

    topic = f"flowshards-{uuid.uuid4().hex}"
    started = nullcontext(starting.result()) if starting else _workers(len(tasks), needs, options)
    with started as workers, progress_bar(samples, "sample") as bar:
        workers.client.subscribe_topic(topic, lambda event: bar.update(event[1]))
        futures = [workers.submit(task, needs, topic) for task in tasks]
        results: dict[object, Result] = {}
        try:
            for future in as_completed(futures, loop=workers.client.loop):
                results[future.key] = future.result()
                future.release()  # or it would be computed again if its worker died
                on_result(results[future.key])
        except KilledWorker:
            raise UserError(
                f"Workers keep dying, most likely for lack of memory. {needs.less_memory}"
            ) from None
        finally:  # or after Ctrl-C, the scheduler logs each report that it cannot deliver
            if workers.client.status == "running":
                workers.client.unsubscribe_topic(topic)
        bar.update(samples - bar.n)
        return [results[future.key] for future in futures]


@contextmanager
def head_start(
    model: Loadable[Any] | None, tasks: int, needs: Needs, options: ClusterOptions
) -> Iterator[None]:
    """Starts workers for about this many tasks, which load the model while the caller plans.

    `run_tasks` uses them inside this context.
    """

    def start() -> _Workers:
        workers = stack.enter_context(_workers(tasks, needs, options))
        for _ in workers.client.nthreads():  # a failure here is left for the real tasks to report
            fire_and_forget(workers.submit(Task(partial(_load, model), samples=0), needs, topic=""))
        return workers

    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        token = _starting.set(thread.submit(start))
        try:
            yield
        finally:
            _starting.reset(token)


@contextmanager
def _workers(tasks: int, needs: Needs, options: ClusterOptions) -> Iterator[_Workers]:
    device = options.device if needs.uses_gpu else "cpu"
    if options.scheduler:
        with joined_cluster(options.scheduler) as client:
            if not client.nthreads():
                note(f"Waiting for workers to join {options.scheduler}.")
            yield _Workers(client, device)
        return
    with without_collecting():
        devices = find_devices(device)
    count = min(options.workers or count_workers(devices, needs.memory), tasks)
    note(f"Workers: {count}, on {', '.join(devices)}.")
    sharing = math.ceil(count / len(devices)) if devices != ["cpu"] else 1
    with local_cluster(count) as client:
        yield _Workers(client, device, _USABLE_GPU_MEMORY / sharing if sharing > 1 else 1)


def _load(model: Loadable[Any] | None, device: str, on_progress: Progress) -> None:
    if model:
        load_once(model, device)


def _on_worker(task: Task[Result], needs: Needs, device: str, gpu_share: float, topic: str) -> Result:
    quieten_pillow()
    worker = get_worker()
    if not needs.folder.is_dir():
        raise UserError(f"A worker cannot see {needs.folder}. Workers must share this command's file system.")
    with without_collecting():
        own_device = _take_device(str(worker.name), device, gpu_share)
    return _run(task, needs, own_device, _throttled(partial(worker.log_event, topic)))


def _run(task: Task[Result], needs: Needs, device: str, on_progress: Progress) -> Result:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more would fight the other workers, and change the last bits of the result
    try:
        return task.run(device, on_progress)
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(f"A worker ran out of memory on {device}. {needs.less_memory}") from None
        raise
    finally:
        if threading.current_thread() is threading.main_thread():  # a worker's other threads may be busy
            torch.set_num_threads(threads)


def _throttled(report: Progress) -> Progress:
    """Adds up what is reported in quick succession. A task's result accounts for its last samples."""
    pending, since = 0, -math.inf

    def add(samples: int) -> None:
        nonlocal pending, since
        pending += samples
        if time.monotonic() - since > _REPORT_SECONDS:
            report(pending)
            pending, since = 0, time.monotonic()

    return add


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
