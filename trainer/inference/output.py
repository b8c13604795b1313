"""The files that `predict` writes for one input: masks, soft maps, cut-outs and an overlay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from pipeline.common.files import SCRATCH, temporary_in
from pipeline.common.opencv import import_opencv
from pipeline.flow.finding import Source
from pipeline.flow.frames import InputFrame
from pipeline.sources.pictures import read_picture
from pipeline.sources.videos import Rgb, timing_of
from trainer.inference.segment import Prediction

MASKS, SOFT, CUTOUTS = "masks", "soft", "cutouts"
# A network is never quite sure. Unstretched, the object would be faintly clear and its background a haze.
_ALPHA = np.rint(np.interp(np.arange(256), [12, 243], [0, 255])).astype(np.uint8)


@dataclass(frozen=True)
class Output:
    """One input's results. A file has its name only once it is whole, so one that exists is done."""

    source: Source
    out: Path
    wanted: Sequence[str]  # folders with a PNG for each frame

    @property
    def folder(self) -> Path:
        return self.out / self.source.folder

    @property
    def overlay(self) -> Path:
        if self.source.shares_folder:
            return self.folder / "overlays" / f"{self._own(self.source.name)}.jpg"
        return self.folder / ("overlay.jpg" if self.source.kind == "stills" else "overlay.mp4")

    def file(self, folder: str, frame: str) -> Path:
        """Returns the PNG of a frame, or of the photo, in `MASKS`, `SOFT` or `CUTOUTS`."""
        return self.folder / folder / f"{self._own(frame)}.png"

    def lacks(self, frame: str) -> list[str]:
        """Returns the wanted folders that have no PNG for this frame yet."""
        return [folder for folder in self.wanted if not is_written(self.file(folder, frame))]

    def is_complete(self) -> bool:
        """Whether nothing is left to do."""
        if not is_written(self.overlay):
            return False
        if self.source.kind == "stills":
            return not self.lacks(self.source.name)
        frames = timing_of(self.overlay).frames
        return all(sum(map(is_written, self._pngs(folder))) == frames for folder in self.wanted)

    def existing(self) -> Iterator[Path]:
        """Yields every file that lies where this input's results go, wanted this time or not."""
        pngs = (file for folder in (MASKS, SOFT, CUTOUTS) for file in self._pngs(folder))
        return filter(Path.exists, chain([self.overlay], pngs))

    def write(self, frame: InputFrame, prediction: Prediction | None) -> NDArray[np.uint8]:
        """Writes the PNGs that a frame lacks, and returns its mask as 0 and 255.

        A frame that lacks none needs no prediction. Any thread may call it.
        """
        if prediction is None:
            return np.asarray(read_picture(self.file(MASKS, frame.name)).image)
        mask = prediction.mask * np.uint8(255)
        pictures = {
            MASKS: lambda: mask,
            SOFT: lambda: prediction.grey,
            CUTOUTS: lambda: _cutout(frame.rgb, prediction.grey),
        }
        for folder in self.lacks(frame.name):
            self.save(pictures[folder](), self.file(folder, frame.name))
        return mask

    def save(self, pixels: NDArray[np.uint8], file: Path) -> None:
        """Saves grey levels, BGR or BGRA. OpenCV takes half the time of Pillow."""
        _, data = import_opencv().imencode(file.suffix, pixels)
        file.parent.mkdir(parents=True, exist_ok=True)
        with temporary_in(self.out / SCRATCH) as draft:
            draft.write_bytes(data)
            draft.replace(file)  # with no flush, which would cost more than the frame

    def _own(self, name: str) -> str:
        path = PurePosixPath(name)
        return str(path.relative_to(self.source.folder)) if self.source.shares_folder else path.name

    def _pngs(self, folder: str) -> Iterator[Path]:
        if self.source.shares_folder:
            return iter([self.file(folder, self.source.name)])
        return (self.folder / folder).glob("*.png")


def is_written(file: Path) -> bool:
    """Whether a file is there. A power cut can leave an empty one."""
    return file.is_file() and file.stat().st_size > 0


def _cutout(rgb: Rgb, grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Returns BGRA, black where it is clear, so that the file does not hold the hidden background."""
    cv2 = import_opencv()
    bgra, alpha = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA), cv2.LUT(grey, _ALPHA)
    return np.asarray(cv2.copyTo(cv2.insertChannel(alpha, bgra, 3), alpha))
