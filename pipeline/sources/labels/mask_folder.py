"""A folder of masks as `VIDEO/FRAME.png`, for scoring."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline.common.errors import UserError, some_of
from pipeline.sources.folders import Folder, read_video_list
from pipeline.sources.labels.mask_files import mask_of, prediction_of
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.options import Reading
from pipeline.sources.pictures import read_picture


class MaskFolder(Folder):
    """Reads the masks of a folder by name: as a build would with a `reading`, and else as predictions."""

    def __init__(self, path: Path, reading: Reading | None = None) -> None:
        super().__init__(path)
        self._reading = reading

    def read(self, name: str, *, soft: bool = False) -> Mask | NDArray[np.uint8]:
        """Returns a bool mask [H, W], or with `soft` a prediction's confidence from 0 to 255."""
        picture = read_picture(self.find(name))
        if self._reading:
            return mask_of(picture, self._reading)
        confidence = prediction_of(picture)
        return confidence if soft else confidence > 127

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
