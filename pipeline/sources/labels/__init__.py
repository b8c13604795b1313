"""Labels, with one file for each way to store them. A label gives a mask."""

from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pipeline.sources.pictures import Picture


class Label(Protocol):
    """One image's label. It travels to a worker, so it holds no pixels."""

    @property
    def path(self) -> Path:
        """The file that holds it."""

    @property
    def settings(self) -> object:
        """JSON values that decide its mask, besides that file and the build's settings; or None."""

    def mask(self, image: Picture) -> NDArray[np.bool_]:
        """Returns the object's pixels [H, W] in the upright image, or raises `BadFile`."""
