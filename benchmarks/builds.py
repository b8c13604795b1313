"""Real builds for the benchmarks, on workers that have already started."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from pipeline.build import targets
from pipeline.build.fill import ShardJob, fill_shard
from pipeline.build.options import BuildOptions
from pipeline.estimators.protocols import GB
from pipeline.shardset.reader import ShardReader, ShardSet
from pipeline.shardset.schema import Entry, Kind, Shard
from trainer.runtime.hardware import Hardware


def workers_on(hardware: Hardware) -> int:
    """As many as a build starts for the baseline's GPU, or as the baseline has threads."""
    from pipeline.build.cluster import count_workers

    return count_workers([str(hardware.device)], 4 * GB) if hardware.is_gpu else torch.get_num_threads()


@contextmanager
def cluster(hardware: Hardware) -> Iterator[Callable[..., ShardSet]]:
    from pipeline.build.cluster import local_cluster

    with local_cluster(workers_on(hardware)) as client:
        where = {"scheduler": client.scheduler.address, "device": str(hardware.device)}
        yield lambda kind, root, **options: _build(kind, root, **where, **options)


def build_here(kind: Kind, root: Path, **options: Any) -> ShardSet:
    """In this process, on the CPU."""

    def fill(jobs: list[ShardJob], _: BuildOptions) -> list[Shard]:
        return [fill_shard(job, "cpu", lambda samples: None) for job in jobs]

    with patch("pipeline.build.dataset.fill_shards", fill):
        return _build(kind, root, **options)


def samples_of(shard_set: ShardSet) -> list[tuple[ShardReader, Entry]]:
    """In the order of their sources' names."""
    samples = [(shard, entry) for shard in shard_set.located[0].shards() for entry in shard.entries]
    return sorted(samples, key=lambda sample: sample[0].info(sample[1]).source)


def _build(kind: Kind, root: Path, **options: Any) -> ShardSet:
    out = Path(tempfile.mkdtemp(dir=root.parent))
    options |= {"images": root / "images", "masks": root / "masks", "out": out}
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        targets.build(kind, BuildOptions(mask_encoding="threshold", **options))
    return ShardSet(out)
