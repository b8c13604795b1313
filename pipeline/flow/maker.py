"""Flow for pictures with no labels: for `flow`, `predict` and users' own code."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from pipeline.common.devices import find_devices
from pipeline.estimators.protocols import Rgb
from pipeline.flow.frames import Flow, InputFrame, Neighbours, with_neighbours
from pipeline.flow.methods import FlowMethod, choose_method
from pipeline.flow.options import MotionOptions
from pipeline.motion import MotionParams, quantise_depth, synthetic_picture
from pipeline.shardset.schema import Kind
from pipeline.sources.folders import DEPTH_MAPS, FLOW_FILES, Folder
from pipeline.sources.photos import as_seen
from pipeline.sources.pictures import BadFile, upright

Frames = Iterable[InputFrame]
OnFault = Callable[[BadFile], None] | None  # is told of a photo that is passed over; with None, it is raised
FlowPath = Callable[[Frames, OnFault], Iterator[tuple[InputFrame, Flow]]]


def flow_from_depth(depth: ArrayLike, seed: int | None = None) -> Rgb:
    """Turns inverse depth [H, W], in any unit, into a flow picture [H, W, 3]. With no seed, each is new."""
    values = np.asarray(depth)
    if values.ndim != 2 or not np.isfinite(values).all():
        raise ValueError(
            f"A depth map is finite numbers [H, W], and this has the shape {list(values.shape)}."
        )
    return synthetic_picture(quantise_depth(values), MotionParams.sample(Random(seed)))


class FlowMaker:
    """Makes flow pictures as a build does. It takes the build's options by name, as in `flow_model="dis"`."""

    def __init__(self, *, device: str = "auto", **options: Any) -> None:
        self.options, self._device = MotionOptions(**options).for_own_files(), device
        self._paths: dict[Kind, FlowPath] = {}

    def still(self, image: ArrayLike | Image.Image, seed: int | None = None) -> Flow:
        """Returns an image's flow from its depth. With no seed, each call draws other motion."""
        frame = InputFrame("image", as_rgb(image), params=MotionParams.sample(Random(seed)))
        ((_, flow),) = self.run([frame], "stills")
        return flow

    def video(self, frames: Iterable[ArrayLike | Image.Image]) -> Iterator[Flow]:
        """Yields each frame's flow to the next; the last frame's is to the one before."""
        return (flow for _, flow in self.run(numbered(frames), "videos"))

    def run(self, frames: Frames, kind: Kind, on_fault: OnFault = None) -> Iterator[tuple[InputFrame, Flow]]:
        """Yields each of some stills, or of one video's frames, with its flow. Models load on first use."""
        if kind not in self._paths:
            options = self.options.applied_to(kind)
            self._paths[kind] = load_path(choose_method(options), options, self._device)
        return self._paths[kind](of_one_size(frames) if kind == "videos" else frames, on_fault)


def load_path(method: FlowMethod, options: MotionOptions, device: str) -> FlowPath:
    """Loads a method's model, and returns the function that gives a stream of frames their flow."""
    device = find_devices(device)[0] if method.model and method.model.uses_gpu else "cpu"
    model, given = method.model and method.model.load(device), options.flow_from or options.depth_from
    folder = Folder(Path(given), DEPTH_MAPS if options.depth_from else FLOW_FILES) if given else None
    # One draw for all frames that have none, so that masks do not flicker and a file's name changes nothing.
    params = MotionParams.sample(Random(options.seed))

    def prepare(frame: InputFrame, neighbours: Neighbours) -> Any:
        if folder and frame.name not in folder:
            raise BadFile(
                folder.path, f"has no file named {frame.name}; give the folder of this input's files"
            )
        frame.params = frame.params or params
        frame.companion = folder.find(frame.name) if folder else None
        return method.prepare(frame, neighbours)

    def prepared(frames: Frames, on_fault: OnFault) -> Iterator[tuple[InputFrame, Any]]:
        for frame, neighbours in with_neighbours(frames):
            try:
                yield frame, prepare(frame, neighbours)
            except BadFile as fault:
                if not on_fault:
                    raise
                on_fault(fault)

    return lambda frames, on_fault: method.estimate(model, prepared(frames, on_fault), device)


def numbered(frames: Iterable[ArrayLike | Image.Image]) -> Frames:
    """Names a caller's frames as a video file's are."""
    return (InputFrame(f"{number:05d}", as_rgb(frame)) for number, frame in enumerate(frames))


def as_rgb(frame: ArrayLike | Image.Image) -> Rgb:
    """Returns a PIL image or an array as uint8 [H, W, 3]. It copies, since a reader may reuse its buffer."""
    rgb = np.array(as_seen(upright(frame), Path("The image")) if isinstance(frame, Image.Image) else frame)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise ValueError(f"A frame is a PIL image or uint8 RGB [H, W, 3], not {rgb.dtype} {list(rgb.shape)}.")
    return rgb


def of_one_size(frames: Frames) -> Iterator[InputFrame]:
    """Passes on a video's frames, and refuses one of another size than the first."""
    first = None
    for frame in frames:
        size = "{1}x{0}".format(*frame.rgb.shape)
        if (first := first or size) != size:
            raise BadFile(
                frame.path, f"is {size}, and the first frame is {first}; for separate photos, add --stills"
            )
        yield frame
