"""Writes the videos that browsers play, with the input's timing and sound: overlays and cut-outs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import av

from pipeline.common.console import note
from pipeline.common.opencv import import_opencv
from pipeline.sources.sound import decode_sound

_TICK = Fraction(1, 90_000)  # of a second
_SAMPLE_RATE = 48_000


class Format(NamedTuple):
    """A kind of video file."""

    container: str
    container_options: Mapping[str, str]
    codec: str
    codec_options: Mapping[str, str]
    sound_codec: str
    convert: Callable[[Any], av.VideoFrame]  # from a picture; any thread may call it


def _from_rgb(rgb: Any) -> av.VideoFrame:
    cv2 = import_opencv()
    return av.VideoFrame.from_numpy_buffer(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), "yuv420p")


def _from_bgra(bgra: Any) -> av.VideoFrame:
    return av.VideoFrame.from_numpy_buffer(bgra, "bgra").reformat(format="yuva420p", dst_colorspace="ITU601")


# A third of the time of `veryfast`. The two tools that `ultrafast` leaves out halve the file for little.
_X264 = {"preset": "ultrafast", "crf": "26", "x264-params": "cabac=1:deblock=1"}
_VP9 = {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "20", "b": "0"}
OVERLAY = Format("mp4", {"movflags": "+faststart"}, "libx264", _X264, "aac", _from_rgb)
TRANSPARENT = Format("webm", {"fflags": "+bitexact"}, "libvpx-vp9", _VP9, "libopus", _from_bgra)


class VideoWriter(ExitStack):
    """Writes one file. It is whole once `finish` returns."""

    def __init__(self, file: Path, kind: Format, source: Path, rate: Fraction) -> None:
        super().__init__()
        self._file, self._format, self._source, self._rate = file, kind, source, rate
        self._frames = self._samples = 0

    def __enter__(self) -> Self:
        name, options = self._format.container, dict(self._format.container_options)
        self._container = self.enter_context(av.open(str(self._file), "w", format=name, options=options))
        return self

    def add(self, frame: av.VideoFrame, seconds: Fraction | None, pixel_shape: Fraction) -> None:
        """Encodes the next frame, and the sound up to it. With no time, it follows at the usual rate."""
        if not self._frames:
            self._add_streams(frame, pixel_shape)
        seconds = self._frames / self._rate if seconds is None else seconds
        frame.pts, frame.time_base = round(seconds / _TICK), _TICK
        self._container.mux(self._video.encode(frame))
        self._frames += 1
        while self._samples <= seconds * _SAMPLE_RATE and (packet := next(self._sound, None)):
            self._samples = packet.pts
            self._container.mux(packet)

    def finish(self) -> None:
        """Ends the file."""
        self._container.mux(self._video.encode())
        for packet in self._sound:
            self._container.mux(packet)
        self._container.close()

    def _add_streams(self, first: av.VideoFrame, pixel_shape: Fraction) -> None:
        rate, options = self._rate.limit_denominator(1001), dict(self._format.codec_options)
        self._video = self._container.add_stream(self._format.codec, rate, options)
        codec = self._video.codec_context
        codec.width, codec.height, codec.pix_fmt = first.width, first.height, first.format.name
        # Unmarked, a large video would be shown with HD's colours, though converted with SD's.
        codec.colorspace = av.video.reformatter.Colorspace.ITU601
        codec.sample_aspect_ratio, codec.time_base = pixel_shape, _TICK
        codec.thread_type = "FRAME"  # so that `encode` returns while x264's own threads work
        self._sound: Iterator[Any] = iter(())
        sound = decode_sound(self._source)
        if start := next(sound, None):
            layout = "mono" if start.layout.nb_channels == 1 else "stereo"
            track = self._container.add_stream(self._format.sound_codec, _SAMPLE_RATE, layout=layout)
            self._sound = self._encoded(track, chain([start], sound))

    def _encoded(self, track: Any, sound: Iterator[av.AudioFrame]) -> Iterator[Any]:
        for frame in sound:
            try:
                yield from track.encode(frame)
            except ValueError:
                note(f"The sound of {self._source} changes its format, so the result's ends there.")
                break
        yield from track.encode()
