"""Brings a run's batches to the device, ahead of their steps."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from pipeline.common.transfer import to_device
from trainer.data.augment import augment
from trainer.data.batch import Batch
from trainer.data.fetching import prefetch_shards
from trainer.data.stream import TrainingStream
from trainer.data.workers import load_in_workers
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware


@contextmanager
def load_batches(
    hardware: Hardware, stream: TrainingStream, steps: range, dist: Distributed
) -> Iterator[Iterator[Batch]]:
    """Yields this rank's batches for these steps, on the device."""
    sampling = stream.sampling
    share = dist.share_of(sampling.batch_size)

    def finish(batch: Batch, step: int) -> Batch:
        on_device = Batch(to_device([batch.pixels], hardware.device)[0])
        return augment(on_device, sampling.augmentation, sampling.seed, stream.positions(step, share))

    with ExitStack() as stack:
        load = partial(stream.batch, share=share)
        if not hardware.workers:
            # Between steps the network's cores are free, and threads spare a copy between processes.
            pool = ThreadPoolExecutor(torch.get_num_threads(), initializer=_use_one_core)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            load = partial(load, each=stack.enter_context(pool).map)
        followed = stack.enter_context(prefetch_shards(stream, steps if dist.local_rank == 0 else range(0)))
        loaded = stack.enter_context(
            load_in_workers(load, steps, workers=hardware.workers, pin=hardware.is_gpu)
        )
        yield map(finish, followed(loaded), steps)


def _use_one_core() -> None:
    """Threads that have already used torch, as the network's has, keep their own number."""
    torch.set_num_threads(1)
