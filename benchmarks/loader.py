"""Batches at 512, against three Pillow opens, bicubic resizes and `ToTensor` in a DataLoader."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import ToTensor

from benchmarks.material import Material
from benchmarks.mixes import frames_and_stills
from benchmarks.race import Result, largest_gap, race
from pipeline.shardset.schema import FLOW, IMAGE, MASK
from trainer.data.loader import load_batches
from trainer.data.stream import TrainingStream
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.training.plan import stream_for
from trainer.training.recipe import resolve_recipe

_SIZE = 512
_BATCHES_A_WORKER = 16


class PlainFolders(Dataset[tuple[Tensor, ...]]):
    def __init__(self, samples: Sequence[Sequence[Path]]) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, number: int) -> tuple[Tensor, ...]:
        files = zip(self.samples[number], ("RGB", "RGB", "L"), strict=True)
        pictures = (Image.open(file).convert(mode) for file, mode in files)
        return tuple(ToTensor()(each.resize((_SIZE, _SIZE), Image.Resampling.BICUBIC)) for each in pictures)


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    located = frames_and_stills(material)
    for still_flow in ("stored", "fresh"):
        stream = stream_for(located, resolve_recipe(None, {"still_flow": still_flow}), clip=(0,))
        yield _compare(stream, material.scratch / still_flow, hardware)


def _compare(stream: TrainingStream, folder: Path, hardware: Hardware) -> Result:
    workers = hardware.workers or torch.get_num_threads()
    steps, batch_size = _BATCHES_A_WORKER * workers, stream.sampling.batch_size
    folders = PlainFolders(_unpack(stream, steps * batch_size, folder))

    def by_pillow() -> Any:
        loader = DataLoader(folders, batch_size, num_workers=workers, pin_memory=hardware.is_gpu)
        return _first([field.to(hardware.device, non_blocking=True) for field in batch] for batch in loader)

    def streamed() -> Any:
        with load_batches(hardware, stream, range(steps), Distributed()) as batches:
            return _first(batches)

    plain, ours = race(by_pillow, streamed, items=len(folders))
    compared = 2 if stream.sampling.still_flow == "stored" else 1  # fresh flow is in no file
    theirs = (255 * torch.cat(plain.output[:compared], dim=1)).round().cpu()
    pictures = torch.cat([ours.output.image, ours.output.flow][:compared], dim=2)[:, 0].cpu()
    return Result(
        work=f"Loader with {stream.sampling.still_flow} flow",
        unit="samples",
        plain=plain.rate,
        ours=ours.rate,
        gap=max(
            min(largest_gap(sample.flip(axes), unflipped) for axes in ([], [1], [2], [1, 2]))
            for sample, unflipped in zip(pictures, theirs, strict=True)
        ),
        most_gap=2,
        gap_in="levels",
        remark=f"Both decode on {workers} cores.",
    )


def _unpack(stream: TrainingStream, count: int, folder: Path) -> list[list[Path]]:
    """The files of the stream's first samples, in its order."""
    folder.mkdir()
    shards, samples = [list(part.shards()) for part in stream.located], []
    for part, number, sample in map(stream.order.__getitem__, range(count)):
        shard = shards[part][number]
        entry = shard.labelled[sample]
        samples.append([folder / f"{entry.key}.{member}" for member in (IMAGE, FLOW, MASK)])
        for file, member in zip(samples[-1], (IMAGE, FLOW, MASK), strict=True):
            file.write_bytes(shard.read(entry, member))
    return samples


def _first(batches: Iterable[Any]) -> Any:
    """Takes them all."""
    first = next(remaining := iter(batches))
    for _ in remaining:
        pass
    return first
