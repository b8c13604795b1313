"""Runs a network over a stream of frames. Each frame is encoded once, however many clips it is in."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from pipeline.common.batches import by_shape, in_batches
from pipeline.common.opencv import import_opencv
from pipeline.common.transfer import to_device, to_host
from trainer.data.decoding import resize_pictures
from trainer.data.frames import Frame
from trainer.inference.runner import Runner
from trainer.models.two_stream import Features
from trainer.runtime.hardware import as_input


@dataclass(frozen=True)
class Prediction:
    """The network's output for one frame. Each array is [H, W], at the frame's own size."""

    coarse: NDArray[np.float32]  # `margin`, perhaps still at the network's size
    shape: tuple[int, ...]

    @cached_property
    def margin(self) -> NDArray[np.float32]:
        """The object's logit minus the background's. It is resized on first use, so in the user's thread."""
        if self.coarse.shape == self.shape:
            return self.coarse
        cv2 = import_opencv()
        return np.asarray(cv2.resize(self.coarse, self.shape[::-1], interpolation=cv2.INTER_CUBIC))

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """Where the object is."""
        return self.margin > 0

    @cached_property
    def soft(self) -> NDArray[np.float32]:
        """The object's probability."""
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * self.margin))  # the sigmoid, which cannot overflow so

    @property  # not cached: on Python 3.11 that would make threads take turns
    def grey(self) -> NDArray[np.uint8]:
        """`soft` in 8 bits, above 127 exactly where `mask` is set."""
        levels: NDArray[np.uint8] = (128 + 127.5 * np.tanh(0.5 * self.margin)).astype(np.uint8)
        levels[(levels == 128) & ~self.mask] = 127  # a half rounds up
        return levels


class _EncodedFrame(NamedTuple):
    frame: Frame
    features: Features


@torch.inference_mode()
def segment(runner: Runner, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Prediction]]:
    """Predicts each frame that has a `shape`, in order."""

    def resized(pictures: list[Tensor]) -> Tensor:
        each = by_shape(lambda alike: resize_pictures(to_device(alike, runner.device), runner.size), pictures)
        return as_input(torch.stack([x.movedim(0, -1) for x in each]).movedim(-1, 1))

    def encode(batch: list[Frame]) -> list[_EncodedFrame]:
        maps = runner.encode(resized([at.image for at in batch]), resized([at.flow for at in batch]))
        rows = zip(*(x.split(1) for x in maps), strict=True)
        return [_EncodedFrame(frame, list(row)) for frame, row in zip(batch, rows, strict=True)]

    def decode(batch: list[tuple[Frame, list[Features]]]) -> list[tuple[Frame, list[Tensor]]]:
        targets, clips = zip(*batch, strict=True)
        logits = runner.decode(
            [list(map(_joined, zip(*step, strict=True))) for step in zip(*clips, strict=True)]
        )
        # Resizing is linear, so resizing the difference of the logits equals resizing both.
        runs = [list(run) for _, run in groupby(targets, key=lambda frame: frame.shape)]
        margins = (logits[:, 1:] - logits[:, :1]).split(list(map(len, runs)))
        return [
            (frame, [margin])
            for run, small in zip(runs, margins, strict=True)
            for frame, margin in zip(run, interpolate(small, run[0].shape, mode="bicubic")[:, 0], strict=True)
        ]

    clips = _clips(in_batches(encode, frames, runner.batch_size), runner.clip)
    wanted = ((frame, clip) for frame, clip in clips if frame.shape)
    for frame, (margin,) in to_host(in_batches(decode, wanted, runner.batch_size), lag=runner.batch_size):
        yield frame, Prediction(margin, margin.shape)


def _joined(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat(tuple(maps)) if maps[1:] else maps[0]


def _clips(
    encoded: Iterable[_EncodedFrame], steps: tuple[int, ...]
) -> Iterator[tuple[Frame, list[Features]]]:
    """Each frame with the features at these steps from it. It stands in for neighbours that it lacks."""
    reach = max(map(abs, steps))
    window: deque[_EncodedFrame | None] = deque([None] * (2 * reach + 1), maxlen=2 * reach + 1)
    for newest in chain(encoded, [None] * reach):
        window.append(newest)
        if target := window[reach]:
            frame, own = target
            nearby = {(near.frame.video, near.frame.number): near.features for near in window if near}
            yield frame, [nearby.get((frame.video, frame.number + step), own) for step in steps]
