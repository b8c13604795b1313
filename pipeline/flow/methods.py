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
from pipeline.motion import colour_wheel, quantise_depth
from pipeline.shardset.schema import Estimator
from pipeline.sources.cuts import is_cut
from pipeline.sources.maps import DepthKind, is_padded, read_depth_map, read_flow
from pipeline.sources.pictures import BadFile, MadeOn, Picture, Pixels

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


@dataclass(frozen=True)
class GivenDepth(FlowMethod):
    """Synthetic flow from the user's depth maps."""

    kind: DepthKind | None = None
    made_on: MadeOn | None = None

    def record(self) -> Estimator:
        return Estimator(
            kind="depth", name="given", settings=_stated(depth_kind=self.kind, maps_made_on=self.made_on)
        )

    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> SyntheticFlow:
        assert frame.companion and frame.params
        depth, (height, width, _) = (
            _lined_up(frame, *read_depth_map(frame.companion, self.kind), self.made_on),
            frame.rgb.shape,
        )
        if len(depth) != depth.shape[1]:  # many models give a square for any image
            _check_shape(frame, depth, tolerance=0.1)
        if is_padded(depth, height, width):
            raise BadFile(
                frame.companion,
                f"has bars, as if its {width}x{height} image was padded to {depth.shape[1]}x{len(depth)}; "
                "crop them off, or if they are part of the scene, resize it to the image's shape",
            )
        if depth.min() == depth.max():  # resizing would add rounding noise, and Eq. 3 would stretch it
            return SyntheticFlow(np.zeros((height, width), np.uint8), frame.params)
        # Bilinear, because overshoot at an edge would become the range that scales the whole map.
        resized = Image.fromarray(depth).resize((width, height), Image.Resampling.BILINEAR)
        return SyntheticFlow(quantise_depth(resized), frame.params)


@dataclass(frozen=True)
class EstimatedFlow(FlowMethod):
    """Optical flow to the first usable neighbour in the same shot, at up to `max_side` pixels.

    A frame that is alone in its video or shot has no motion.
    """

    max_side: int | None = None
    raw: bool = False

    def record(self) -> Estimator:
        record = super().record()
        return record.model_copy(update={"settings": {**record.settings, "flow_max_side": self.max_side}})

    def memory(self, pixels: int) -> int:
        return super().memory(min(pixels, self.max_side**2) if self.max_side else pixels)

    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> tuple[object, int, FramePair]:
        first, size, step, is_alone = frame.shrunk(self.max_side), frame.rgb.shape[:2], 0, False
        for step, other in neighbours:
            if other and other.rgb.shape == frame.rgb.shape:
                earlier, later = (frame, other) if step > 0 else (other, frame)
                if not (is_alone := is_cut(earlier.rgb, later.rgb)):
                    return frame.path, step, FramePair(first, other.shrunk(self.max_side), size)
        if step and not is_alone:
            raise BadFile(frame.path, "has no readable frame of its own size next to it")
        return frame.path, 0, FramePair(first, first, size)

    def estimate(
        self, loaded: Any, inputs: Iterable[tuple[Tag, Any]], device: str
    ) -> Iterator[tuple[Tag, Flow]]:
        from pipeline.flow.batched import flow_pictures

        pairs = (((tag, path, step), pair) for tag, (path, step, pair) in inputs)
        for (tag, path, step), flow in flow_pictures(loaded, pairs, device, raw=self.raw):
            yield tag, OpticalFlow(flow.checked(path), flow.scale, step, flow.vectors)


@dataclass(frozen=True)
class GivenFlow(FlowMethod):
    """The user's flow pictures or vectors, which may have another size than their frames."""

    made_on: MadeOn | None = None

    def record(self) -> Estimator:
        return Estimator(kind="flow", name="given", settings=_stated(maps_made_on=self.made_on))

    def prepare(self, frame: InputFrame, neighbours: Neighbours) -> Picture:
        assert frame.companion
        flow = read_flow(frame.companion)
        if not isinstance(flow, Picture):
            flow = Picture(frame.companion, b"", None, 1, Image.fromarray(colour_wheel(flow)))
        rgb = flow.rgb()
        if not np.array_equal(_lined_up(frame, rgb, flow.orientation, self.made_on), rgb):
            raise BadFile(
                flow.path, "was made before its photo was turned upright, so its directions are wrong"
            )
        _check_shape(frame, rgb, tolerance=0.05)
        return flow


def _stated(**settings: str | None) -> dict[str, int | str | None]:
    return {name: value for name, value in settings.items() if value}


def _lined_up(frame: InputFrame, pixels: Pixels, orientation: int, made_on: MadeOn | None) -> Pixels:
    assert frame.companion
    if not frame.picture:
        return pixels
    return frame.picture.line_up(pixels, frame.companion, orientation, made_on, "--maps-made-on")


def _check_shape(frame: InputFrame, pixels: Pixels, tolerance: float) -> None:
    """Models round sizes to multiples of 8 or 32; any greater change of shape is another picture."""
    assert frame.companion
    (height, width, _), (own_height, own_width) = frame.rgb.shape, pixels.shape[:2]
    if abs(own_width * height / (own_height * width) - 1) > tolerance:
        raise BadFile(frame.companion, f"is {own_width}x{own_height}, but its image is {width}x{height}")


def choose_method(options: MotionOptions) -> FlowMethod:
    """Returns the method that these options ask for, with its model's files on disk."""
    if options.depth_from:
        return GivenDepth(None, options.depth_kind, options.maps_made_on)
    if options.flow_from:
        return GivenFlow(None, options.maps_made_on)
    if options.motion == "depth":
        return EstimatedDepth(estimators.depth_model(options.depth_model, options.depth_kind))
    model = estimators.flow_model(options.flow_model, options.flow_weights)
    return EstimatedFlow(model, options.flow_max_side or None, options.raw)
