"""Runs a model over a stream of pictures, in batches. Only 8-bit pictures cross to a GPU and back."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from pipeline.common.batches import by_shape, in_batches
from pipeline.common.errors import UserError
from pipeline.common.transfer import to_host
from pipeline.estimators.protocols import DepthModel, FlowModel, FramePair, Rgb
from pipeline.estimators.sizes import same_picture
from pipeline.motion import colour_wheel, quantise_depth

# A CPU is quickest with one picture at a time, which stays in its caches.
_GPU_DEPTH_BATCH, _GPU_FLOW_BATCH = 32, 8

Tag = TypeVar("Tag")
Input = TypeVar("Input")


class Estimate(NamedTuple):
    """A model's output in 8 bits: depth [H, W], or a flow picture [H, W, 3]."""

    pixels: NDArray[np.uint8]
    scale: float  # the range of the depth or the peak of the flow; not finite where the model failed
    vectors: NDArray[np.float32] | None = None

    def checked(self, source: object) -> NDArray[np.uint8]:
        """Returns the pixels, or names the source for which the model failed."""
        if not math.isfinite(self.scale):
            raise UserError(f"The model gave values that are not finite for {source}. Check its weights.")
        return self.pixels


def stored_depths(
    model: DepthModel, images: Iterable[tuple[Tag, Rgb]], device: str
) -> Iterator[tuple[Tag, Estimate]]:
    """Yields each image's depth, normalised by Eq. 3 to the 8 bits that a shard stores."""

    def estimate(batch: list[Rgb]) -> list[tuple[Tensor, ...]]:
        return by_shape(_quantised, model(batch))

    return _run(estimate, images, device, _GPU_DEPTH_BATCH)


def flow_pictures(
    model: FlowModel, pairs: Iterable[tuple[Tag, FramePair]], device: str, *, raw: bool = False
) -> Iterator[tuple[Tag, Estimate]]:
    """Yields each pair's flow on the colour wheel. Two equal frames have no motion."""

    def estimate(batch: list[FramePair]) -> list[tuple[Tensor, ...]]:
        # On a repeated frame a model gives faint noise, which the wheel would scale to full colour.
        moves = [not same_picture(pair.first, pair.second) for pair in batch]
        moving = iter(model([pair for pair, moved in zip(batch, moves, strict=True) if moved]))
        flows = [
            _enlarged(next(moving), pair.size) if moved else torch.zeros(*pair.size, 2, device=device)
            for pair, moved in zip(batch, moves, strict=True)
        ]
        return [
            (*made, flow) if raw else made
            for made, flow in zip(by_shape(_coloured, flows), flows, strict=True)
        ]

    cpu_batch = torch.get_num_threads() if getattr(model, "uses_one_core", False) else 1
    return _run(estimate, pairs, device, _GPU_FLOW_BATCH, cpu_batch)


def _quantised(alike: list[Tensor]) -> Iterable[tuple[Tensor, ...]]:
    depths = torch.stack(alike)
    least, most = depths.flatten(1).aminmax(dim=1)
    return zip(torch.vmap(quantise_depth)(depths, xp=torch), most - least, strict=True)


def _coloured(alike: list[Tensor]) -> Iterable[tuple[Tensor, ...]]:
    flows = torch.stack(alike) if alike[1:] else alike[0][None]
    peaks = torch.hypot(*flows.unbind(-1)).amax((1, 2))
    return zip(torch.vmap(colour_wheel)(flows.nan_to_num_(0, 0, 0), xp=torch), peaks, strict=True)


def _enlarged(flow: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, because overshoot at an edge would become the peak that scales the whole picture."""
    if flow.shape[:2] == size:
        return flow
    dx, dy = interpolate(flow.permute(2, 0, 1)[None], size, mode="bilinear")[0]
    return torch.stack([dx * (size[1] / flow.shape[1]), dy * (size[0] / flow.shape[0])], dim=-1)


@torch.inference_mode()
def _run(
    estimate: Callable[[list[Input]], list[tuple[Tensor, ...]]],
    inputs: Iterable[tuple[Tag, Input]],
    device: str,
    gpu_batch: int,
    cpu_batch: int = 1,
) -> Iterator[tuple[Tag, Estimate]]:
    size, half = (cpu_batch, False) if device == "cpu" else (gpu_batch, True)

    def work(batch: list[tuple[Tag, Input]]) -> list[tuple[tuple[Tag, Input, bool], tuple[Tensor, ...]]]:
        # float16, since the 8 bits of bfloat16 would show as steps in the depth.
        with torch.autocast(torch.device(device).type, torch.float16, enabled=half):
            results = estimate([given for _, given in batch])
        return [((*tagged, half), result) for tagged, result in zip(batch, results, strict=True)]

    for (tag, given, in_half), (pixels, scale, *vectors) in to_host(in_batches(work, inputs, size), lag=size):
        if in_half and not math.isfinite(scale):  # some models overflow it
            half = False
            pixels, scale, *vectors = (tensor.cpu().numpy() for tensor in estimate([given])[0])
        yield tag, Estimate(pixels, float(scale), *vectors)
