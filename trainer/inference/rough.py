"""The three sources of rough masks for new input: a network, another method's masks, and motion alone."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import torch

from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.common.files import sha256_of
from pipeline.common.threads import in_threads, usable_threads
from pipeline.flow.finding import Source
from pipeline.flow.frames import InputFrame, OpticalFlow
from pipeline.flow.maker import FlowMaker, OnFault, passing_over
from pipeline.flow.options import USER_FLOW_MAX_SIDE, MotionOptions
from pipeline.shardset.schema import Kind
from pipeline.sources.labels.mask_folder import MaskFolder
from pipeline.sources.pictures import BadFile
from pipeline.sources.videos import Rgb
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.data.decoding import downscale_if_large
from trainer.inference.estimator import TrainedFlow
from trainer.inference.motion import moving_regions
from trainer.inference.prediction import Prediction, Result, logits_of
from trainer.inference.runner import Runner
from trainer.inference.segment import NetworkInput, segment
from trainer.runtime.hardware import Hardware

MOTION_FLOW_MODEL = "dis"  # needs no download


class RoughMasks(Protocol):
    """A source of rough masks."""

    def settings(self, kind: Kind) -> list[object]:
        """Returns all that decides this kind of input's masks, rounding aside. Models count by content."""

    def given_files(self, source: Source) -> list[Path]:
        """Returns the files beside an input that its masks depend on."""

    def prepare(self, kinds: set[Kind], frames: int) -> None:
        """Loads the models for these kinds of input, and about this many frames."""

    def __call__(self, frames: Iterable[InputFrame], kind: Kind, on_fault: OnFault) -> Iterator[Result]:
        """Yields each of some photos, or of one video's frames, with its mask."""


class NetworkMasks:
    """A checkpoint's masks."""

    def __init__(self, file: Path, hardware: Hardware, options: MotionOptions) -> None:
        network, self.config = load_checkpoint(file)
        self._file, self._runner = file, Runner(network, self.config.architecture.size, hardware)
        self._flow = TrainedFlow(self.config, options, str(hardware.device))

    def settings(self, kind: Kind) -> list[object]:
        return [sha256_of(self._file), *([] if self._sees_image(kind) else self._flow.settings(kind))]

    def given_files(self, source: Source) -> list[Path]:
        return self._flow.given_files(source)

    def prepare(self, kinds: set[Kind], frames: int) -> None:
        self._flow.prepare(kind for kind in kinds if not self._sees_image(kind))
        self._runner.expect(frames)

    def __call__(self, frames: Iterable[InputFrame], kind: Kind, on_fault: OnFault) -> Iterator[Result]:
        small = in_threads(self._downscaled, frames, usable_threads())
        if self._sees_image(kind):
            inputs = (self._input(frame, frame.rgb) for frame in small)
        else:
            inputs = (self._input(frame, flow.rgb()) for frame, flow in self._flow.run(small, kind, on_fault))
        return segment(self._runner, inputs)

    def _sees_image(self, kind: Kind) -> bool:
        """Whether the image stands in for its flow, as it did in training."""
        options = self._flow.options
        chosen = options.flow_from or options.depth_from or options.depth_model
        return kind == "stills" and self.config.recipe.get("still_flow") == "image" and not chosen

    def _downscaled(self, frame: InputFrame) -> InputFrame:
        """Returns a frame at no more than the size that the flow model and the network need."""
        most, sides = self._flow.options.flow_max_side, frame.rgb.shape[:2]
        for_network = math.ceil(self._runner.size * max(sides) / min(sides))
        return frame.downscaled(max(most, for_network, USER_FLOW_MAX_SIDE)) if most else frame

    def _input(self, frame: InputFrame, flow: Rgb) -> NetworkInput:
        if frame.original:  # downscaled, and so left for the device to resize
            return frame.original, frame.rgb, flow
        image, flow = (
            downscale_if_large(torch.tensor(x), self._runner.size).numpy() for x in (frame.rgb, flow)
        )
        return frame, image, flow


class GivenMasks:
    """Masks from a folder, named like their frames."""

    def __init__(self, folder: Path) -> None:
        self._folder = MaskFolder(folder)

    def settings(self, kind: Kind) -> list[object]:
        return ["given masks"]

    def given_files(self, source: Source) -> list[Path]:
        return source.files_in(self._folder)

    def prepare(self, kinds: set[Kind], frames: int) -> None:
        pass

    def __call__(self, frames: Iterable[InputFrame], kind: Kind, on_fault: OnFault) -> Iterator[Result]:
        for frame in frames:
            with passing_over(on_fault):
                yield frame, self._read(frame)

    def _read(self, frame: InputFrame) -> Prediction:
        name, shape = frame.name_in(self._folder), frame.rgb.shape[:2]
        mask = self._folder.read(name)
        height, width = mask.shape
        # Many methods save a square for any frame.
        if height != width and not math.isclose(width / height, shape[1] / shape[0], rel_tol=0.05):
            raise BadFile(
                self._folder.find(name), f"is {width}x{height}, but its frame is {shape[1]}x{shape[0]}"
            )
        return Prediction(logits_of(mask), shape)


class MotionMasks:
    """What moves by itself, with no network."""

    def __init__(self, device: str, options: MotionOptions) -> None:
        if options.flow_from or options.motion_for("videos") != "flow":
            raise UserError(
                "Motion alone needs a flow model. Give --flow-model, or a --checkpoint for this flow."
            )
        chosen = replace(options, flow_model=options.flow_model or MOTION_FLOW_MODEL, raw=True)
        self._flow = FlowMaker(device=device, **vars(chosen))
        note(f"With no --checkpoint, this finds what moves, from {self._flow.method('videos').record()}.")

    def settings(self, kind: Kind) -> list[object]:
        return ["motion", *self._flow.settings("videos")]

    def given_files(self, source: Source) -> list[Path]:
        return []

    def prepare(self, kinds: set[Kind], frames: int) -> None:
        self._flow.prepare(kinds - {"stills"})

    def __call__(self, frames: Iterable[InputFrame], kind: Kind, on_fault: OnFault) -> Iterator[Result]:
        if kind == "videos":
            small = (frame.downscaled(self._flow.options.flow_max_side or None) for frame in frames)
            yield from in_threads(_moving, self._flow.run(small, kind), usable_threads())
            return
        for photo in frames:
            with passing_over(on_fault):
                raise BadFile(
                    photo.path, "is a photo, in which nothing moves; give --checkpoint or --masks-from"
                )


def _moving(estimated: tuple[InputFrame, object]) -> Result:
    frame, flow = estimated
    assert isinstance(flow, OpticalFlow) and flow.vectors is not None and frame.original
    return frame.original, Prediction(moving_regions(frame.rgb, flow.vectors), frame.original.rgb.shape[:2])
