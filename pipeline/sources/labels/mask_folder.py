"""A folder of masks as `VIDEO/FRAME.png`, to score or to refine."""

from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from pipeline.common.errors import UserError, some_of
from pipeline.sources.folders import Folder, read_video_list
from pipeline.sources.labels.marks import mark_of
from pipeline.sources.labels.mask_files import mask_of, prediction_of
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.options import Reading
from pipeline.sources.pictures import read_picture

MASKS, SOFT = "masks", "soft"  # folders that `predict` writes
REFINED = ("Comment", "Refined by SAM 2")  # the PNG text of a refined mask


class MaskFolder(Folder):
    """Reads the masks of a folder by name: as a build would with a `reading`, and else as predictions.

    Predictions may lie as `predict` writes them. `refined` names those that were read and are marked so.
    """

    def __init__(self, path: Path, reading: Reading | None = None) -> None:
        super().__init__(path)
        self._reading, self.refined = reading, set[str]()
        self._models: dict[str, str | None] = {}  # that made each true mask that was read
        self._soft: dict[Path, Path] = {}
        for name, files in [] if reading else list(self.files.items()):
            *folders, frame = name.split("/")
            if MASKS in folders:
                at = folders.index(MASKS)
                plain, soft = (
                    "/".join([*folders[:at], *kind, *folders[at + 1 :], frame]) for kind in ([], [SOFT])
                )
                # One of several photos has a folder of its own name.
                for alias in [plain, *[plain.rpartition("/")[0]] * (folders[-2:] == [frame, MASKS])]:
                    self.files.setdefault(alias, files)
                if soft in self.files:
                    self._soft[files[0]] = self.files[soft][0]

    def call_lone_video(self, video: str) -> None:
        """Takes the masks that lie in no video's folder for those of this video."""
        for name in [name for name in self.files if "/" not in name]:
            self.files.setdefault(str(PurePosixPath(video, name)), self.files[name])

    def read(self, name: str, *, soft: bool = False) -> Mask | NDArray[np.uint8]:
        """Returns a bool mask [H, W], or with `soft` a prediction's confidence from 0 to 255."""
        file = self.find(name)
        picture = read_picture(self._soft.get(file, file) if soft else file)
        if self._reading:
            self._models[name] = mark.model if (mark := mark_of(picture.image)) else None
            return mask_of(picture, self._reading)
        if REFINED in picture.image.info.items():
            self.refined.add(name)
        confidence = prediction_of(picture)
        return confidence if soft else confidence > 127

    def truth_notes(self) -> list[str]:
        """Says how many of the true masks that were read each model made."""
        return [
            f"Note: the truth is model-labelled: {count:,} of {len(self._models):,} masks, by {model}. "
            "Scores on those masks measure agreement with that model."
            for model, count in sorted(Counter(filter(None, self._models.values())).items())
        ]

    def videos(self, video_list: Path | None = None) -> dict[str, list[str]]:
        """Returns the names of each video's masks, for all videos or for those of a split list."""
        videos = self.by_video()
        if not videos:
            raise UserError(f"{self.path} holds no masks. Give --truth a folder of VIDEO/FRAME.png files.")
        wanted = read_video_list(video_list) if video_list else list(videos)
        if absent := [video for video in wanted if video not in videos]:
            raise UserError(
                f"{self.path} lacks videos that {video_list} names: {some_of(absent)}. Check --truth."
            )
        return {video: list(videos[video]) for video in wanted}
