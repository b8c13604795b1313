"""Writes video files."""

import struct

import av
import numpy as np

# The display matrices (a, b, c, d) that phones write, and what each does to the stored frame.
TURNS = {
    "upright": ((1, 0, 0, 1), lambda frame: frame),
    "clockwise": ((0, 1, -1, 0), lambda frame: np.rot90(frame, -1)),
    "anticlockwise": ((0, -1, 1, 0), np.rot90),
    "upside down": ((-1, 0, 0, -1), lambda frame: np.rot90(frame, 2)),
    "mirrored": ((-1, 0, 0, 1), np.fliplr),
}


def write_video(path, frames, codec="libx264", rate=25, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(
            codec, rate, {"crf": "8", "preset": "ultrafast"} if codec == "libx264" else {}
        )
        for number, frame in enumerate(frames):
            if not number:
                stream.codec_context.height, stream.codec_context.width, _ = frame.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return path


def set_display_matrix(path, a, b, c, d):
    """In the track header of an MP4, as ISO 14496-12 lays it out."""
    data = bytearray(path.read_bytes())
    start = data.index(b"tkhd") + 44
    data[start : start + 20] = struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(data)
