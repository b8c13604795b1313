"""Reads a unit's frames, forwards or backwards, with one in memory at a time."""

import io
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from pipeline.build.encoding import jpeg
from pipeline.label.plan import Unit
from pipeline.sources.pictures import Picture
from pipeline.sources.videos import Rgb, decode_video


class FrameReader:
    """One pass over a unit. Each call must ask only for frames after those of the call before."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._decoded = enumerate(decode_video(unit.file) if unit.file else ())

    def read(self, index: int) -> Picture:
        """Returns a frame, or raises `BadFile`."""
        item = self._unit.frames[index]
        if not self._unit.file:
            return item.read(item.image)
        return self._picture(index, Image.fromarray(self._decode(index)))

    def backwards(self, indices: Sequence[int], scratch: Path) -> Iterator[Picture]:
        """Yields the frames of falling indices. A file plays only forwards, so its frames wait on disk."""
        if not self._unit.file:
            yield from map(self.read, indices)
            return
        with tempfile.TemporaryFile(dir=scratch) as spool:
            spans = {
                index: (spool.tell(), spool.write(jpeg(self._decode(index)))) for index in indices[:0:-1]
            }
            yield self.read(indices[0])
            for index, (start, length) in reversed(spans.items()):
                spool.seek(start)
                yield self._picture(index, Image.open(io.BytesIO(spool.read(length))))

    def _decode(self, index: int) -> Rgb:
        return next(frame for at, frame in self._decoded if at == index).rgb()

    def _picture(self, index: int, image: Image.Image) -> Picture:
        item = self._unit.frames[index]
        return Picture(item.image, b"", None, item.orientation, image)
