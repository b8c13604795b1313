"""Predicts the frames of a shard set, from their stored flow."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pipeline.flow.frames import InputFrame
from pipeline.sources.videos import Rgb
from trainer.data.frames import FrameRef
from trainer.data.workers import load_in_workers
from trainer.inference.path import Refiner, predict_frames
from trainer.inference.prediction import Mask, Prediction, Result
from trainer.inference.runner import Runner
from trainer.inference.segment import segment


@dataclass(kw_only=True)
class StoredFrame(InputFrame):
    """A frame of a shard set. Its image may have been resized for the network."""

    flow: Rgb
    truth: Mask | None


def predict_stored(
    runner: Runner, videos: Sequence[Sequence[FrameRef]], refiner: Refiner | None = None
) -> Generator[tuple[StoredFrame, Prediction], None, None]:
    """Yields each labelled frame with its prediction, at the size of its truth."""
    needs_neighbours = len(runner.clip) > 1 or refiner
    listed = [frame for video in videos for frame in video if frame.labelled or needs_neighbours]

    def rough(frames: Iterable[Any]) -> Iterator[Result]:
        return segment(runner, ((frame, frame.rgb, frame.flow) for frame in frames))

    load = partial(FrameRef.load, size=None if refiner else runner.size)
    with load_in_workers(load, listed, workers=runner.hardware.workers, pin=False) as loaded:
        for frame, prediction in predict_frames(map(_as_frame, listed, loaded), rough, refiner):
            if isinstance(frame, StoredFrame) and frame.truth is not None:
                yield frame, replace(prediction, shape=frame.truth.shape)


def _as_frame(listed: FrameRef, loaded: tuple[Any, ...]) -> StoredFrame:
    (name, image, flow, truth), entry = loaded, listed.stored.entry
    return StoredFrame(
        name,
        image.numpy(),
        video=listed.prefix + entry.video if entry.video else None,
        place=entry.frame or 0,
        flow=flow.numpy(),
        truth=None if truth is None else truth.numpy(),
    )
