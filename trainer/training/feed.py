"""Brings a run's batches to the device, ahead of their steps."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from pipeline.compute.transfer import upload
from trainer.data.batch import Batch
from trainer.data.fetching import fetch_ahead
from trainer.data.loading import load_ahead
from trainer.data.stream import TrainingStream
from trainer.hardware import Hardware
from trainer.team import Team


@contextmanager
def batches_on(
    hardware: Hardware, stream: TrainingStream, steps: range, team: Team
) -> Iterator[Iterator[Batch]]:
    with ExitStack() as stack:
        load = partial(stream.batch, share=team.share_of(stream.sampling.batch_size))
        if not hardware.workers:
            # Between steps the network's cores are free, and threads spare a copy between processes.
            pool = ThreadPoolExecutor(torch.get_num_threads(), initializer=_use_one_core)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            load = partial(load, each=stack.enter_context(pool).map)
        followed = stack.enter_context(fetch_ahead(stream, steps if team.local_rank == 0 else range(0)))
        loaded = stack.enter_context(load_ahead(load, steps, workers=hardware.workers, pin=hardware.is_gpu))
        yield (Batch(upload([batch.pixels], hardware.device)[0]) for batch in followed(loaded))


def _use_one_core() -> None:
    """Threads that have already used torch, as the network's has, keep their own number."""
    torch.set_num_threads(1)
