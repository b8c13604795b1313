"""Labels, with one file for each way to store them. A label gives a mask."""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pipeline.sources.pictures import BadFile, Picture


class Label(Protocol):
    """One image's label. It travels to a worker, so it is small."""

    @property
    def path(self) -> Path:
        """The file that holds it."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that `mask` reads."""

    @property
    def settings(self) -> object:
        """JSON values that decide its mask, besides those files and the build's settings; or None."""

    def mask(self, image: Picture) -> NDArray[np.bool_]:
        """Returns the object's pixels [H, W] in the upright image, or raises `BadFile`."""


class Annotations(NamedTuple):
    """What a file or a folder of annotations holds for some images."""

    labels: dict[str, Label | BadFile]  # by the image's name; absent where nothing is chosen
    unused: list[Path]  # images that have labels, but are not there
