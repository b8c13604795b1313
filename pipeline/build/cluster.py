"""Starts a Dask cluster on loopback, or joins one."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Status, Worker, WorkerPlugin
from distributed.system import MEMORY_LIMIT

from pipeline.common.devices import describe_gpu
from pipeline.common.errors import UserError

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
_WORKERS_A_GPU, _CORES_A_GPU_WORKER = 4, 2
_GPU_MEMORY_FACTOR = 2  # a batch on a GPU, against the one picture for which a worker's memory is estimated
# Or a worker spends its last second collecting torch's objects.
_QUICK_EXIT = "import atexit, gc\natexit.register(gc.freeze)"
_LOCAL_CONFIG = {
    # Dask's own value makes glibc return every freed tensor to the system, which nearly halves the speed.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # A worker's memory is all model: spilling frees none of it, and a paused worker never resumes.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # One task at a time, so that no shard waits behind a long one while another worker idles.
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.allowed-failures": 2,
    "distributed.worker.profile.enabled": False,
}


def free_memory() -> int:
    """Returns the bytes that this machine, or its container, has free."""
    return int(min(MEMORY_LIMIT, psutil.virtual_memory().available))


def count_workers(devices: list[str], memory_each: int) -> int:
    """Returns the default number: one for each core or several for each GPU, as far as memory allows."""
    fitting = free_memory() // memory_each
    if devices == ["cpu"]:
        return int(max(min(CPU_COUNT, fitting), 1))
    # A worker decodes, launches and encodes under one interpreter lock, and so cannot keep a GPU busy.
    limits = [_WORKERS_A_GPU, CPU_COUNT // _CORES_A_GPU_WORKER // len(devices), fitting // len(devices)]
    for gpu in map(describe_gpu, devices):
        limits.append(
            gpu.free_memory // (_GPU_MEMORY_FACTOR * memory_each) if gpu and not gpu.exclusive else 1
        )
    return int(max(min(limits), 1)) * len(devices)


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """Starts single-threaded worker processes on loopback, and yields their client."""
    with dask.config.set(_LOCAL_CONFIG), ExitStack() as stack:
        with _children_deaf_to_ctrl_c():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=free_memory() // workers,
                host=_LOOPBACK,
                # Left alone, Dask's status pages listen on every interface.
                dashboard_address=f"{_LOOPBACK}:0",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                preload=[_QUICK_EXIT],
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches every process of a command, and each worker would answer with a traceback."""
    if sys.platform == "win32":  # which has neither signal masks nor a resource tracker
        yield
        return
    resource_tracker.ensure_running()  # its start lifts the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def joined_cluster(address: str) -> Iterator[Client]:
    """Yields a client of the scheduler at this address."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise UserError(
            f"No Dask scheduler answers at {address}. Start one, or leave out --scheduler."
        ) from None
    with client:
        name = f"flowshards-{client.id}"
        client.register_plugin(_NeverPause(), name=name)
        try:
            yield client
        finally:
            client.unregister_worker_plugin(name)


class _NeverPause(WorkerPlugin):  # type: ignore[misc]
    """Lets a worker that is short of memory die, and be reported, for as long as the build runs."""

    def setup(self, worker: Worker) -> None:
        self.pause_fraction = worker.memory_manager.memory_pause_fraction
        worker.memory_manager.memory_pause_fraction = False
        if worker.status == Status.paused:
            worker.status = Status.running

    def teardown(self, worker: Worker) -> None:
        worker.memory_manager.memory_pause_fraction = self.pause_fraction
