"""Each network along a 480p video, from decoded frames to margins, against batches in plain PyTorch."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.baselines import baseline_of, library_layers
from benchmarks.material import Material
from benchmarks.networks import lively_network
from benchmarks.race import Result, largest_gap, race
from pipeline.common.threads import in_threads, usable_threads
from pipeline.flow.frames import InputFrame
from trainer.inference.runner import Runner
from trainer.inference.segment import NetworkInput, segment
from trainer.models.two_stream import Features, TwoStream
from trainer.runtime.compiling import can_compile
from trainer.runtime.hardware import Hardware
from trainer.training.recipe import resolve_recipe

_SIZE = 512
_GPU_BATCH = 16
_COMPARED = 32  # frames
_JOB, _LONG_JOB = 10**4, 10**6  # frames: enough for CUDA graphs, and for compiling


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    files = sorted((material.videos(1, 768 if hardware.is_gpu else 3) / "images").glob("*/*"))
    images = [np.array(Image.open(file)) for file in files]
    frames = [(InputFrame("", rgb, place=n), rgb, rgb[::-1].copy()) for n, rgb in enumerate(images)]
    yield _compare("depthflow", frames, hardware)
    if can_compile(hardware):
        yield _compare("depthflow", frames, hardware, long_job=True)
    yield _compare("tsanet", frames[:384], hardware)


def _compare(model: str, frames: list[NetworkInput], hardware: Hardware, *, long_job: bool = False) -> Result:
    recipe = resolve_recipe(model, {})
    network = lively_network(recipe).eval()
    baseline, runner = baseline_of(network, hardware), Runner(network, _SIZE, hardware)
    runner.expect(_LONG_JOB if long_job else _JOB)
    plain, ours = race(
        lambda: _first_few(_predict_plainly(baseline, frames, hardware)),
        lambda: _first_few(
            in_threads(lambda result: result[1].margin, segment(runner, frames), usable_threads())
        ),
        items=len(frames),
    )
    largest = largest_gap(plain.output, 0)
    return Result(
        work=f"Inference of {model} with {recipe.backbone}{', in a long job' * long_job}",
        unit="frames",
        plain=plain.rate,
        ours=ours.rate,
        gap=largest_gap(ours.output, plain.output),
        most_gap=(0.02 if hardware.precision == torch.float32 else 0.1) * largest,
        gap_in=f"in logits of up to {largest:.2g}",
    )


@torch.inference_mode()
def _predict_plainly(network: TwoStream, frames: list[NetworkInput], hardware: Hardware) -> Iterator[Any]:
    """Encodes every frame once, and then decodes each from its clip's features."""
    at_once = _GPU_BATCH if hardware.is_gpu else 1
    batches = [range(len(frames))[start : start + at_once] for start in range(0, len(frames), at_once)]

    def resized(pictures: Iterable[Any]) -> Tensor:
        stacked = (
            torch.stack(list(map(torch.from_numpy, pictures))).to(hardware.device).permute(0, 3, 1, 2) / 255
        )
        return interpolate(stacked, _SIZE, mode="bicubic", antialias=True).clamp(0, 1)

    with library_layers(hardware):
        encoded: list[Features] = []
        for batch in batches:
            maps = network.encode(resized(frames[n][1] for n in batch), resized(frames[n][2] for n in batch))
            encoded += map(list, zip(*(x.split(1) for x in maps), strict=True))
        for batch in batches:
            clip = [[encoded[min(max(n + step, 0), len(frames) - 1)] for n in batch] for step in network.clip]
            features = [list(map(torch.cat, zip(*step, strict=True))) for step in clip]
            logits = network.decode(features, (_SIZE, _SIZE))
            margins = interpolate(logits[:, 1:] - logits[:, :1], frames[0][1].shape[:2], mode="bicubic")
            yield from margins[:, 0].cpu().numpy()


def _first_few(margins: Iterator[Any]) -> list[Any]:
    """Takes them all."""
    first = list(islice(margins, _COMPARED))
    deque(margins, maxlen=0)
    return first
