"""Overlays: the object tinted and outlined, as a picture or as a video with the input's sound."""

from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from pipeline.common.console import note
from pipeline.common.files import commit, temporary_in
from pipeline.common.opencv import import_opencv
from pipeline.sources.sound import decode_sound
from pipeline.sources.videos import Rgb

_MOST_SIDE = 1920
_TINT, _OPACITY = np.array([255, 40, 120]), 0.45
_TICK = Fraction(1, 90_000)  # of a second
_SAMPLE_RATE = 48_000
# A third of the time of `veryfast`. The two tools that `ultrafast` leaves out halve the file for little.
_X264 = {"preset": "ultrafast", "crf": "26", "x264-params": "cabac=1:deblock=1"}


def draw_overlay(rgb: Rgb, mask: NDArray[np.uint8]) -> Rgb:
    """Tints and outlines a mask [H, W] of 0 and 255. Both sides come out even, as H.264 needs them."""
    cv2 = import_opencv()
    scale = min(_MOST_SIDE / max(mask.shape), 1)
    size = [max(int(side * scale) // 2 * 2, 2) for side in mask.shape[::-1]]
    picture: Rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
    left, top, width, height = cv2.boundingRect(mask)
    if width:
        box = picture[top : top + height, left : left + width]
        tinted = cv2.transform(box, np.c_[np.eye(3) * (1 - _OPACITY), _TINT * _OPACITY])
        cv2.copyTo(tinted, mask[top : top + height, left : left + width], box)
        outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(picture, outlines, -1, _TINT.tolist())
    return picture


def as_video_frame(overlay: Rgb) -> av.VideoFrame:
    """Converts an overlay to the encoder's format. Any thread may call it."""
    cv2 = import_opencv()
    return av.VideoFrame.from_numpy_buffer(cv2.cvtColor(overlay, cv2.COLOR_RGB2YUV_I420), "yuv420p")


class OverlayVideo(ExitStack):
    """Writes H.264 and AAC in MP4 with its index first, which browsers play. It is named once it is whole."""

    def __init__(self, file: Path, scratch: Path, source: Path, rate: Fraction) -> None:
        super().__init__()
        self._file, self._scratch, self._source, self._rate = file, scratch, source, rate
        self._frames = self._samples = 0

    def __enter__(self) -> Self:
        self._draft = self.enter_context(temporary_in(self._scratch.absolute()))
        options = {"movflags": "+faststart"}
        self._container = self.enter_context(av.open(str(self._draft), "w", format="mp4", options=options))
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
        """Ends the file, and gives it its name."""
        self._container.mux(self._video.encode())
        for packet in self._sound:
            self._container.mux(packet)
        self._container.close()
        commit(self._draft, self._file)

    def _add_streams(self, first: av.VideoFrame, pixel_shape: Fraction) -> None:
        self._video = self._container.add_stream("libx264", self._rate.limit_denominator(1001), dict(_X264))
        codec = self._video.codec_context
        codec.width, codec.height, codec.pix_fmt = first.width, first.height, "yuv420p"
        # Unmarked, a large video would be shown with HD's colours, though converted with SD's.
        codec.colorspace = av.video.reformatter.Colorspace.ITU601
        codec.sample_aspect_ratio, codec.time_base = pixel_shape, _TICK
        codec.thread_type = "FRAME"  # so that `encode` returns while x264's own threads work
        self._sound: Iterator[Any] = iter(())
        sound = decode_sound(self._source)
        if start := next(sound, None):
            layout = "mono" if start.layout.nb_channels == 1 else "stereo"
            track = self._container.add_stream("aac", _SAMPLE_RATE, layout=layout)
            self._sound = self._encoded(track, chain([start], sound))

    def _encoded(self, track: Any, sound: Iterator[av.AudioFrame]) -> Iterator[Any]:
        for frame in sound:
            try:
                yield from track.encode(frame)
            except ValueError:
                note(f"The sound of {self._source} changes its format, so the overlay's ends there.")
                break
        yield from track.encode()
