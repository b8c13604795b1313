"""Decodes video files, upright, a frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.common.errors import UserError
from pipeline.shardset.limits import MAX_PIXELS

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoFrame, VideoStream

# Named, because FFmpeg would follow a playlist to other files and to the network.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,yuv4mpegpipe"


class Timing(NamedTuple):
    """A video's length and frame rate."""

    frames: int | None  # as the file's header says
    rate: Fraction | None  # frames a second, on average


def timing_of(path: Path) -> Timing:
    """Reads a video's timing from its header."""
    with _opened(path) as (_, stream):
        rate = stream.average_rate or stream.guessed_rate  # PyAV's own type, in some releases
        return Timing(stream.frames or None, Fraction(rate.numerator, rate.denominator) if rate else None)


def read_video(path: str | Path) -> Iterator[NDArray[np.uint8]]:
    """Yields each frame as uint8 RGB [H, W, 3], turned as a player would show it."""
    file, frames = Path(path).expanduser(), 0
    with _opened(file) as (container, stream):
        for packet in container.demux(stream):
            decoded = packet.decode()
            if packet.is_corrupt or any(frame.is_corrupt for frame in decoded):
                raise _damaged(file, f"after frame {frames}")
            frames += len(decoded)
            yield from map(_upright, decoded)
    if not frames:
        raise _damaged(file, "no frames")


@contextmanager
def _opened(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    import av

    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", options={"format_whitelist": _CONTAINERS}) as container,
        ):
            stream = container.streams.best("video")
            if stream is None:
                raise UserError(f"{path} holds no video. Check the path.")
            if (codec := stream.codec_context) is None:
                raise UserError(f"{path} is in a codec that FFmpeg cannot decode. Export it as H.264.")
            if codec.width * codec.height > MAX_PIXELS:
                raise UserError(f"{path} is over the limit of {MAX_PIXELS:,} pixels a frame. Scale it down.")
            yield container, stream
    except av.FFmpegError as error:
        raise _damaged(path, error.strerror) from None


def _damaged(path: Path, detail: object) -> UserError:
    return UserError(f"{path} is damaged, or is not a video ({detail}). Copy or export it again.")


def _upright(frame: "VideoFrame") -> NDArray[np.uint8]:
    rgb = np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # It shows the point (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
        if abs(b) > abs(a):
            rgb, a, d = rgb.swapaxes(0, 1), c, b
        rgb = rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(rgb)
