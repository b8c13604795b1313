"""The ways in which a frame gets its flow picture: depth or flow, from a model or from files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from pipeline import estimators
from pipeline.estimators.protocols import FramePair, ModelSource
from pipeline.flow.frames import Flow, InputFrame, Neighbours, OpticalFlow, SyntheticFlow
from pipeline.flow.options import MotionOptions
from pipeline.motion import quantise_depth
from pipeline.shardset.schema import Estimator
from pipeline.sources.depth_maps import read_depth_map
from pipeline.sources.pictures import BadFile, Picture, read_picture

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class FlowMethod(ABC):
    """Gives frames their flow in two stages: `prepare` for each frame, then `estimate` for the stream."""

    model: ModelSource[Any] | None = None

    @abstractmethod
    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> Any:
        """Returns one frame's input for `estimate`, or raises `BadFile`. Any thread may call it."""

    def estimate(
        self, loaded: Any, inputs: Iterable[tuple[Tag, Any]], device: str
    ) -> Iterator[tuple[Tag, Flow]]:
        """Yields each input's flow, in order. `loaded` is `model.load(device)`, or None with no model."""
        return iter(inputs)

    def record(self) -> Estimator:
        """Describes the method for a set's listing."""
        assert self.model
        return self.model.record()

    def memory(self, pixels: int) -> int:
        """Estimates the bytes that it needs for frames of this size."""
        return self.model.memory(pixels) if self.model else 0


class EstimatedDepth(FlowMethod):
    """Synthetic flow from a depth model."""

    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> InputFrame:
        return frame

    def estimate(
        self, loaded: Any, inputs: Iterable[tuple[Tag, Any]], device: str
    ) -> Iterator[tuple[Tag, Flow]]:
        from pipeline.flow.batched import stored_depths

        images = (((tag, frame), frame.rgb) for tag, frame in inputs)
        for (tag, frame), depth in stored_depths(loaded, images, device):
            yield tag, SyntheticFlow(depth.checked(frame.path), frame.params)


class GivenDepth(FlowMethod):
    """Synthetic flow from the user's depth maps."""

    def record(self) -> Estimator:
        return Estimator(kind="depth", name="given")

    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> SyntheticFlow:
        assert frame.companion and frame.params
        depth, (height, width, _) = read_depth_map(frame.companion), frame.rgb.shape
        if depth.min() == depth.max():  # resizing would add rounding noise, and Eq. 3 would stretch it
            return SyntheticFlow(np.zeros((height, width), np.uint8), frame.params)
        upright = Image.fromarray(frame.picture.line_up(depth) if frame.picture else depth)
        # Bilinear, because overshoot at an edge would become the range that scales the whole map.
        resized = upright.resize((width, height), Image.Resampling.BILINEAR)
        return SyntheticFlow(quantise_depth(resized), frame.params)


@dataclass(frozen=True)
class EstimatedFlow(FlowMethod):
    """Optical flow to the first usable neighbour, at up to `max_side` pixels. A lone frame has no motion."""

    max_side: int | None = None

    def record(self) -> Estimator:
        record = super().record()
        return record.model_copy(update={"settings": {**record.settings, "flow_max_side": self.max_side}})

    def memory(self, pixels: int) -> int:
        return super().memory(min(pixels, self.max_side**2) if self.max_side else pixels)

    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> tuple[object, int, FramePair]:
        first, size, step = frame.shrunk(self.max_side), frame.rgb.shape[:2], 0
        for step, other in neighbours:
            if other and other.rgb.shape == frame.rgb.shape:
                return frame.path, step, FramePair(first, other.shrunk(self.max_side), size)
        if step:
            raise BadFile(frame.path, "has no readable frame of its own size next to it")
        return frame.path, 0, FramePair(first, first, size)

    def estimate(
        self, loaded: Any, inputs: Iterable[tuple[Tag, Any]], device: str
    ) -> Iterator[tuple[Tag, Flow]]:
        from pipeline.flow.batched import flow_pictures

        pairs = (((tag, path, step), pair) for tag, (path, step, pair) in inputs)
        for (tag, path, step), flow in flow_pictures(loaded, pairs, device):
            yield tag, OpticalFlow(flow.checked(path), flow.scale, step)


class GivenFlow(FlowMethod):
    """The user's flow pictures, which may have another size than their frames but not another shape."""

    def record(self) -> Estimator:
        return Estimator(kind="flow", name="given")

    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> Picture:
        assert frame.companion
        flow = read_picture(frame.companion)
        (height, width, _), (flow_width, flow_height) = frame.rgb.shape, flow.image.size
        # Estimators round sizes to multiples of 8 or so; any greater change of shape is another picture.
        if abs(flow_width * height / (flow_height * width) - 1) > 0.05:
            raise BadFile(flow.path, f"is {flow_width}x{flow_height}, but its image is {width}x{height}")
        return flow


def choose_method(options: MotionOptions) -> FlowMethod:
    """Returns the method that these options ask for, with its model's files on disk."""
    if options.depth_from:
        return GivenDepth()
    if options.flow_from:
        return GivenFlow()
    if options.motion == "depth":
        return EstimatedDepth(estimators.depth_model(options.depth_model))
    model = estimators.flow_model(options.flow_model, options.flow_weights)
    return EstimatedFlow(model, options.flow_max_side or None)
