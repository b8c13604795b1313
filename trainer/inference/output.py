"""The files that `predict` writes for one input: their names, and each frame's pictures and measures."""

import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import putchunk

from pipeline.common.opencv import import_opencv
from pipeline.flow.finding import Source
from pipeline.sources.folders import Folder
from pipeline.sources.labels.mask_folder import MASKS, REFINED, SOFT
from pipeline.sources.videos import Rgb
from trainer.inference.prediction import Prediction

CUTOUTS = "cutouts"
COLUMNS = ("mask", "seconds", "area", "left", "top", "width", "height", "confidence")
_ALPHA = np.rint(np.interp(np.arange(256), [12, 243], [0, 255])).astype(np.uint8)  # 5-95% to 0-255
_PNG_HEADER = 33  # bytes


@dataclass(frozen=True)
class Output:
    """The names of one input's results, relative to `--out`."""

    source: Source
    kinds: Collection[str]  # the folders with a PNG for each frame

    @property
    def overlay(self) -> str:
        if self.source.shares_folder:
            return self._name(f"overlays/{self._own(self.source.name)}.jpg")
        return self._name("overlay.jpg" if self.source.kind == "stills" else "overlay.mp4")

    @property
    def table(self) -> str:
        return self._name("frames.csv")

    @property
    def cutout_video(self) -> str:
        return self._name("cutout.webm")

    def png(self, kind: str, frame: str) -> str:
        """Returns the PNG of a frame, or of the photo, in `MASKS`, `SOFT` or `CUTOUTS`."""
        return self._name(f"{kind}/{self._own(frame)}.png")

    def includes(self, name: str) -> bool:
        """Whether one of its input's files is of a kind that is wanted."""
        kind = (
            CUTOUTS
            if name == self.cutout_video
            else PurePosixPath(name).relative_to(self.source.folder).parts[0]
        )
        return kind in self.kinds or kind not in (SOFT, CUTOUTS)

    def in_the_way(self, out: Path) -> Iterator[str]:
        """Yields the files that exist under names that it may write."""
        names, frames = [self.overlay], [self.source.name]
        if self.source.kind == "videos":
            names += [self.table, *[self.cutout_video] * (CUTOUTS in self.kinds)]
            if self.source.path.is_dir():
                frames = list(Folder(self.source.path, nested=False).files)
            else:
                pngs = (file for kind in self.kinds for file in (out / self._name(kind)).glob("?????*.png"))
                frames = sorted({file.stem for file in pngs if file.stem.isdigit()})
        names += [self.png(kind, frame) for kind in self.kinds for frame in frames]
        return (name for name in names if (out / name).exists() or (out / name).is_symlink())

    def _name(self, name: str) -> str:
        return str(PurePosixPath(self.source.folder, name))

    def _own(self, name: str) -> str:
        path = PurePosixPath(name)
        return str(path.relative_to(self.source.folder)) if self.source.shares_folder else path.name


def picture_of(kind: str, rgb: Rgb, prediction: Prediction) -> NDArray[np.uint8]:
    """Returns a frame's mask, soft map or cut-out. A cut-out is BGRA, and black where it is clear."""
    if kind == MASKS:
        return prediction.mask * np.uint8(255)
    if kind == SOFT:
        return prediction.grey
    cv2 = import_opencv()
    bgra, alpha = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA), cv2.LUT(prediction.grey, _ALPHA)
    return np.asarray(cv2.copyTo(cv2.insertChannel(alpha, bgra, 3), alpha))


def png_of(pixels: NDArray[np.uint8], *, refined: bool) -> bytes:
    """Encodes grey levels or BGRA. A refined one says so in its text, which stays with any copy."""
    data, mark = import_opencv().imencode(".png", pixels)[1].tobytes(), io.BytesIO()
    if refined:
        putchunk(mark, b"tEXt", "\0".join(REFINED).encode())
    return bytes(data[:_PNG_HEADER] + mark.getvalue() + data[_PNG_HEADER:])


def row_of(name: str, seconds: Fraction, prediction: Prediction) -> list[object]:
    """Returns a frame's row of `COLUMNS`. With no object it has no box and no confidence."""
    start: list[object] = [f"{PurePosixPath(name).name}.png", round(float(seconds), 4)]
    if not (area := int(np.count_nonzero(prediction.mask))):
        return [*start, 0, *[None] * 5]
    confidence = 0.5 + 0.5 * np.tanh(0.5 * prediction.margin[prediction.mask]).mean()
    return [
        *start,
        area,
        *import_opencv().boundingRect(prediction.mask.view(np.uint8)),
        round(float(confidence), 4),
    ]
