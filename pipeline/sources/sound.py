"""Decodes a video file's sound."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pipeline.sources.folders import PICTURES
from pipeline.sources.videos import as_fraction, open_video

if TYPE_CHECKING:
    from av import AudioFrame


def decode_sound(path: Path) -> Iterator["AudioFrame"]:
    """Yields the main sound track, if there is one, timed from the video's first frame."""
    import av

    if path.is_dir() or path.suffix.lower() in PICTURES:
        return
    with open_video(path) as (container, video):
        stream = container.streams.best("audio")
        if stream is None or stream.codec_context is None:
            return
        origin, last_pts, end = (video.start_time or 0) * as_fraction(video.time_base), 0, None
        for packet in container.demux(stream):
            with suppress(av.FFmpegError):  # a player, too, passes over a damaged packet
                for frame in cast("list[AudioFrame]", packet.decode()):
                    pts = last_pts if frame.pts is None else frame.pts
                    seconds = pts * as_fraction(stream.time_base) - origin
                    if end is not None and seconds < end:  # rounded timestamps overlap a little
                        if pts < last_pts:  # joined streams restart their clock
                            origin += seconds - end
                        seconds = end
                    last_pts, end = pts, seconds + Fraction(frame.samples, frame.rate)
                    frame.pts, frame.time_base = round(seconds * frame.rate), Fraction(1, frame.rate)
                    yield frame
