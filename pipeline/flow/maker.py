"""Flow for pictures with no labels: for `flow`, `predict` and users' own code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from pipeline.common.devices import find_devices
from pipeline.estimators.protocols import Rgb
from pipeline.flow.finding import Source
from pipeline.flow.frames import Flow, InputFrame, with_neighbours
from pipeline.flow.methods import FlowMethod, choose_method
from pipeline.flow.options import MotionOptions
from pipeline.motion import MotionParams, quantise_depth, synthetic_picture
from pipeline.shardset.schema import Kind
from pipeline.sources.folders import DEPTH_MAPS, FLOW_FILES, Folder
from pipeline.sources.photos import as_seen
from pipeline.sources.pictures import BadFile, upright

Frames = Iterable[InputFrame]
OnFault = Callable[[BadFile], None] | None  # is told of a photo that is passed over; with None, it is raised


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
        self._methods: dict[Kind, FlowMethod] = {}
        self._models: dict[Kind, tuple[Any, str]] = {}  # each with its device
        self._folders: dict[Kind, Folder] = {}

    def still(self, image: ArrayLike | Image.Image, seed: int | None = None) -> Flow:
        """Returns an image's flow from its depth. With no seed, each call draws other motion."""
        frame = InputFrame("image", as_rgb(image), params=MotionParams.sample(Random(seed)))
        ((_, flow),) = self.run([frame], "stills")
        return flow

    def video(self, frames: Iterable[ArrayLike | Image.Image]) -> Iterator[Flow]:
        """Yields each frame's flow to the next; the last frame's is to the one before."""
        return (flow for _, flow in self.run(numbered(frames), "videos"))

    def method(self, kind: Kind) -> FlowMethod:
        """Returns the way in which this kind of input gets its flow, with its model's files on disk."""
        if kind not in self._methods:
            self._methods[kind] = self._choose(self.options.for_kind(kind))
        return self._methods[kind]

    def settings(self, kind: Kind) -> list[object]:
        """Returns all that decides this kind of input's flow, but given files. Models count by content."""
        record, seed = self.method(kind).record(), self.options.seed
        return [record.sha256 or str(record), record.settings, self.options.flow_max_side, seed]

    def given_files(self, source: Source) -> list[Path]:
        """Returns an input's depth maps or flow pictures, where the user gives them."""
        folder = self._given(source.kind)
        return source.files_in(folder) if folder else []

    def prepare(self, kinds: Iterable[Kind]) -> None:
        """Loads the models for these kinds of input, once."""
        if new := sorted(set(kinds) - self._models.keys()):
            self.options.note_unused(sorted({*new, *self._models}))
        for kind in new:
            model = self.method(kind).model
            device = find_devices(self._device)[0] if model and model.uses_gpu else "cpu"
            self._models[kind] = model and model.load(device), device

    def run(self, frames: Frames, kind: Kind, on_fault: OnFault = None) -> Iterator[tuple[InputFrame, Flow]]:
        """Yields each of some stills, or of one video's frames, with its flow. Models load on first use."""
        self.prepare([kind])
        method, folder, (model, device) = self.method(kind), self._given(kind), self._models[kind]
        # One draw for all frames that have none, so that masks neither flicker nor depend on a file's name.
        params = MotionParams.sample(Random(self.options.seed))

        def prepared() -> Iterator[tuple[InputFrame, Any]]:
            for frame, neighbours in with_neighbours(of_one_size(frames) if kind == "videos" else frames):
                with passing_over(on_fault):
                    frame.params = frame.params or params
                    frame.companion = folder.find(frame.name_in(folder)) if folder else None
                    yield frame, method.prepare(frame, neighbours)

        return method.estimate(model, prepared(), device)

    def _choose(self, options: MotionOptions) -> FlowMethod:
        return choose_method(options)

    def _given(self, kind: Kind) -> Folder | None:
        options = self.options.for_kind(kind)
        if kind not in self._folders and (given := options.flow_from or options.depth_from):
            self._folders[kind] = Folder(Path(given), DEPTH_MAPS if options.depth_from else FLOW_FILES)
        return self._folders.get(kind)


@contextmanager
def passing_over(on_fault: OnFault) -> Iterator[None]:
    """Hands a `BadFile` to `on_fault`, or with none, lets it rise."""
    try:
        yield
    except BadFile as fault:
        if not on_fault:
            raise
        on_fault(fault)


def numbered(frames: Iterable[ArrayLike | Image.Image]) -> Frames:
    """Names a caller's frames as a video file's are."""
    return (InputFrame(f"{n:05d}", as_rgb(frame), video=".", place=n) for n, frame in enumerate(frames))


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
