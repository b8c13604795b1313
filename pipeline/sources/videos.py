"""Decodes video files and animated pictures, upright, in sRGB and on white, a frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.shardset.limits import MAX_PIXELS
from pipeline.sources.folders import PICTURES
from pipeline.sources.photos import as_seen, read_animation
from pipeline.sources.pictures import BadFile, count_frames, open_picture, turned

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoFrame, VideoStream

# Named, because FFmpeg would follow a playlist to other files and to the network.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,yuv4mpegpipe"
_STATE_THEIR_LENGTH = ("matroska", "flv")  # and so can be cut with no other sign
_BT709, _UNSPECIFIED, _HDR, _WIDE_GAMUTS = 1, 2, (16, 18), (9, 11, 12)  # code points of ITU-T H.273
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
USUAL_RATE = Fraction(24)

Rgb = NDArray[np.uint8]


class Timing(NamedTuple):
    """What a video's header says."""

    frames: int | None
    rate: Fraction = USUAL_RATE  # frames a second; in a variable-rate file, of its closest frames


class TimedFrame(NamedTuple):
    """A decoded frame, which is converted only on request."""

    seconds: Fraction  # since the first
    rgb: Callable[[], Rgb]  # [H, W, 3], at the first frame's size
    pixel_shape: Fraction = Fraction(1)  # an upright pixel's width over its height
    orientation: int = 1  # by which `rgb` turns the stored frame, as in EXIF


def timing_of(path: Path) -> Timing:
    """Reads a video's timing from its header. A still picture has one frame."""
    if _is_picture(path):
        with open_picture(path) as (image, _):
            frames = count_frames(image)
            if frames > 1:
                image.load()
            milliseconds = round(image.info.get("duration") or 0)
            return Timing(frames, Fraction(1000, milliseconds) if milliseconds else USUAL_RATE)
    with open_video(path) as (_, stream):
        return Timing(stream.frames or None, _rate(stream))


def read_video(path: str | Path) -> Iterator[Rgb]:
    """Yields each frame as uint8 RGB [H, W, 3], turned as a player would show it."""
    return (frame.rgb() for frame in decode_video(Path(path).expanduser()))


def decode_video(path: Path) -> Iterator[TimedFrame]:
    """Yields a video's frames in order, or raises `BadFile` where it is damaged or cut."""
    if _is_picture(path):
        rate, size = timing_of(path).rate, None
        for number, rgb in enumerate(read_animation(path)):
            size = size or rgb.shape[1::-1]
            yield TimedFrame(number / rate, partial(np.array, Image.fromarray(rgb).resize(size)))
        return

    from av.video.reformatter import VideoReformatter

    with open_video(path) as (container, stream):
        reformatter = VideoReformatter()  # one for all frames: it takes seconds to set up for HDR
        interval, seconds = 1 / _rate(stream), Fraction(0)
        first: VideoFrame | None = None
        stamp: Fraction | None = None
        for frame in _decoded(path, container, stream):
            before, stamp = stamp, None if frame.pts is None else frame.pts * as_fraction(stream.time_base)
            if first is not None:  # joined streams restart their clock, and raw ones have none
                seconds += stamp - before if stamp and before is not None and stamp > before else interval
            first = first or frame
            orientation = _orientation(first)
            shape = as_fraction(stream.sample_aspect_ratio or 1) ** (-1 if orientation > 4 else 1)
            yield TimedFrame(seconds, partial(_convert, reformatter, frame, first), shape, orientation)


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURES - {".gif"}


def _decoded(path: Path, container: "InputContainer", stream: "VideoStream") -> Iterator["VideoFrame"]:
    frames, end, decoder = 0, 0.0, _alpha_decoder(path, stream)
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream_index != stream.index:
            continue
        decoded = cast("list[VideoFrame]", decoder.decode(packet) if decoder else packet.decode())
        # Where transport streams are joined, FFmpeg marks a sound packet as corrupt.
        if any(each.is_corrupt for each in decoded) or (
            packet.is_corrupt and container.format.name != "mpegts"
        ):
            raise _damaged(path, f"after frame {frames}")
        frames += len(decoded)
        yield from decoded
    if not frames:
        raise _damaged(path, "no frames")
    stated = (container.duration or 0) / 10**6
    if container.format.name.startswith(_STATE_THEIR_LENGTH) and stated - end > max(
        0.25, 2.0 / _rate(stream)
    ):
        raise _damaged(path, f"cut at {end:.1f} of {stated:.1f} seconds")


def _alpha_decoder(path: Path, stream: "VideoStream") -> Any:
    """FFmpeg's own decoders of VP8 and VP9 pass over the alpha, and would show what it hides."""
    import av

    name = _ALPHA_DECODERS.get(stream.codec_context.name)
    if not name or {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") != "1":
        return None
    if name not in av.codecs_available:
        raise BadFile(
            path, f"has transparency, which FFmpeg reads only with {name}; export it as ProRes 4444"
        )
    return av.CodecContext.create(name, "r")


@contextmanager
def open_video(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Opens a video file with its main stream. Errors in reading it become `BadFile`."""
    import av

    options = {"format_whitelist": _CONTAINERS}
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", options=options) as container,
        ):
            stream = container.streams.best("video")
            if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                raise BadFile(path, "holds no video; check the path")
            if (codec := stream.codec_context) is None:
                raise BadFile(path, "is in a codec that FFmpeg cannot decode; export it as H.264")
            if codec.width * codec.height > MAX_PIXELS:
                raise BadFile(path, f"is over the limit of {MAX_PIXELS:,} pixels a frame; scale it down")
            yield container, stream
    except av.FFmpegError as error:
        raise _damaged(path, error.strerror) from None
    except OSError as error:
        raise BadFile(path, f"cannot be read ({error.strerror})") from None


def _damaged(path: Path, detail: object) -> BadFile:
    return BadFile(path, f"is damaged, or is not a video ({detail}); copy or export it again")


def as_fraction(number: Any) -> Fraction:
    """Converts one of PyAV's ratios, which have a type of their own."""
    return Fraction(number.numerator, number.denominator)


def _rate(stream: "VideoStream") -> Fraction:
    return as_fraction(stream.guessed_rate or stream.average_rate or USUAL_RATE)


def _convert(reformatter: Any, frame: "VideoFrame", first: "VideoFrame") -> Rgb:
    # Players take an untagged picture for HD by its size, and FFmpeg would take it for SD.
    is_hd = frame.colorspace == _UNSPECIFIED and (first.width >= 1280 or first.height > 576)
    # Between the kinds of SDR, converting would take seconds to set up, and depart from every player.
    target = _BT709 if frame.color_trc in _HDR or frame.color_primaries in _WIDE_GAMUTS else None
    has_alpha = frame.format.has_palette or any(each.is_alpha for each in frame.format.components)
    converted = reformatter.reformat(
        frame,
        first.width,
        first.height,
        "rgba" if has_alpha else "rgb24",
        src_colorspace="ITU709" if is_hd else None,
        dst_color_trc=target,
        dst_color_primaries=target,
    )
    pixels = np.asarray(converted.to_ndarray(), np.uint8)
    if has_alpha:
        pixels = np.array(as_seen(Image.fromarray(pixels), Path()))
    return np.ascontiguousarray(turned(pixels, _orientation(first)))


def _orientation(frame: "VideoFrame") -> int:
    """Returns the EXIF orientation by which a player turns the frame."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    # It shows the point (x, y) at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return ((5, 6), (8, 7))[int(b < 0)][int(c < 0)]
    return ((1, 2), (4, 3))[int(d < 0)][int(a < 0)]
