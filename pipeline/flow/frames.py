"""What goes into the flow path, and what comes out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.estimators.protocols import Rgb
from pipeline.estimators.sizes import shrink
from pipeline.motion import MotionParams, synthesise, synthetic_picture
from pipeline.sources.folders import Folder
from pipeline.sources.frame_order import ALONE
from pipeline.sources.pictures import BadFile, Picture


@dataclass
class InputFrame:
    """A still, or a frame of a video."""

    name: str
    rgb: Rgb
    picture: Picture | None = None  # where it came from a picture file
    companion: Path | None = None  # its depth map or flow picture, where the user gives them
    params: MotionParams | None = None  # for flow from depth
    video: str | None = None  # the name of its video
    place: int = 0  # in its video, where the frames' names may leave gaps
    shot: int = 0  # the same for the frames between two scene cuts, once those are looked for
    seconds: Fraction | None = None  # when a video file shows it
    pixel_shape: Fraction = Fraction(1)  # a pixel's width over its height
    original: "InputFrame | None" = None  # of which this is a smaller copy
    _shrunk: Rgb | None = field(default=None, init=False)

    @property
    def path(self) -> Path:
        """What messages call it."""
        return self.picture.path if self.picture else Path(self.name)

    def name_in(self, folder: Folder) -> str:
        """Returns the name of its file in a folder that the user gave. A lone video's may have a folder."""
        for name in (self.name, f"{self.video}/{PurePosixPath(self.name).name}"):
            if name in folder:
                return name
        raise BadFile(folder.path, f"has no file named {self.name}; give the folder of this input's files")

    def follows(self, other: "InputFrame") -> bool:
        """Whether no gap lies between the frame before and this one."""
        return self.place == other.place + 1

    def downscaled(self, max_side: int | None) -> "InputFrame":
        """Returns a copy of at most this size, which keeps the frame as its `original`."""
        return replace(self, rgb=shrink(self.rgb, max_side), original=self)

    def shrunk(self, max_side: int | None) -> Rgb:
        """Returns it at no more than this size. A frame in two pairs is resized once."""
        if self._shrunk is None:
            self._shrunk = shrink(self.rgb, max_side)
        return self._shrunk


# The frames to pair one with, best first: the step to each, and the frame, or None if it is unreadable.
Neighbours = Iterable[tuple[int, InputFrame | None]]


def with_neighbours(frames: Iterable[InputFrame]) -> Iterator[tuple[InputFrame, Neighbours]]:
    """Gives each frame of one video the next and the one before, reading one frame ahead."""
    before = current = None
    for after in chain(frames, [None]):
        if current:
            yield current, _next_to(current, before, after)
        before, current = current, after


def _next_to(frame: InputFrame, before: InputFrame | None, after: InputFrame | None) -> Neighbours:
    """Lazy, so that only a method that needs a neighbour meets the lack of one."""
    near = [(1, after)] * bool(after and after.follows(frame))
    near += [(-1, before)] * bool(before and frame.follows(before))
    if not near and (before or after):
        raise BadFile(frame.path, ALONE)
    yield from near


class SyntheticFlow(NamedTuple):
    """Flow from a depth map [H, W] of 8 bits, by Eq. 4-8."""

    depth: NDArray[np.uint8]
    params: MotionParams

    @property
    def vectors(self) -> NDArray[np.float32]:
        """The motion [H, W, 2] as (dx, dy), within -1 to 1."""
        return synthesise(self.depth / 255, self.params).astype(np.float32)

    def rgb(self) -> Rgb:
        """Returns the flow picture [H, W, 3]."""
        return synthetic_picture(self.depth, self.params)


class OpticalFlow(NamedTuple):
    """Flow to the frame `step` frames away. `peak` is its longest vector, in pixels."""

    pixels: Rgb
    peak: float
    step: int
    vectors: NDArray[np.float32] | None = None  # [H, W, 2] as (dx, dy) in pixels, if `raw` was asked for

    def rgb(self) -> Rgb:
        """Returns the flow picture [H, W, 3]."""
        return self.pixels


Flow = SyntheticFlow | OpticalFlow | Picture  # the last is the user's own flow picture
