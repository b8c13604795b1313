"""Runs a network over a stream of frames. Each frame is encoded once, however many clips it is in."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.common.batches import by_shape, in_batches
from pipeline.common.transfer import to_device, to_host
from pipeline.flow.frames import InputFrame
from pipeline.sources.videos import Rgb
from trainer.data.decoding import resize_pictures
from trainer.inference.prediction import Prediction, Result
from trainer.inference.runner import Runner
from trainer.models.two_stream import Features
from trainer.runtime.hardware import as_input

NetworkInput = tuple[InputFrame, Rgb, Rgb]  # a frame, with its image and its flow picture at any size


class _EncodedFrame(NamedTuple):
    frame: InputFrame
    features: Features


@torch.inference_mode()
def segment(runner: Runner, inputs: Iterable[NetworkInput]) -> Iterator[Result]:
    """Predicts each frame, in order."""

    def resized(pictures: Sequence[Rgb]) -> Tensor:
        tensors = [torch.from_numpy(np.require(rgb, requirements=["C", "W"])) for rgb in pictures]
        each = by_shape(lambda alike: resize_pictures(to_device(alike, runner.device), runner.size), tensors)
        return as_input(torch.stack([x.movedim(0, -1) for x in each]).movedim(-1, 1))

    def encode(batch: list[NetworkInput]) -> list[_EncodedFrame]:
        frames, images, flows = zip(*batch, strict=True)
        rows = zip(*(x.split(1) for x in runner.encode(resized(images), resized(flows))), strict=True)
        return [_EncodedFrame(frame, list(row)) for frame, row in zip(frames, rows, strict=True)]

    def decode(batch: list[tuple[InputFrame, list[Features]]]) -> list[tuple[InputFrame, list[Tensor]]]:
        frames, clips = zip(*batch, strict=True)
        logits = runner.decode(
            [list(map(_joined, zip(*step, strict=True))) for step in zip(*clips, strict=True)]
        ).float()
        return [(frame, [each[1] - each[0]]) for frame, each in zip(frames, logits, strict=True)]

    clips = _clips(in_batches(encode, inputs, runner.batch_size), runner.clip)
    for frame, (margin,) in to_host(in_batches(decode, clips, runner.batch_size), lag=runner.batch_size):
        yield frame, Prediction(margin, frame.rgb.shape[:2])


def _joined(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat(tuple(maps)) if maps[1:] else maps[0]


def _clips(
    encoded: Iterable[_EncodedFrame], steps: tuple[int, ...]
) -> Iterator[tuple[InputFrame, list[Features]]]:
    """Yields each frame with the features at these steps from it. A missing neighbour repeats the frame."""
    reach = max(map(abs, steps))
    window: deque[_EncodedFrame | None] = deque([None] * (2 * reach + 1), maxlen=2 * reach + 1)
    for newest in chain(encoded, [None] * reach):
        window.append(newest)
        if target := window[reach]:
            frame, own = target
            nearby = {(near.frame.shot, near.frame.place): near.features for near in window if near}
            yield frame, [nearby.get((frame.shot, frame.place + step), own) for step in steps]
