"""Labels, with one file for each way to store them. A reader yields entries, and a label gives a mask."""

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


class Entry(NamedTuple):
    """What a label file says of one image. Readers yield these, and know nothing of the images."""

    name: str  # the image's path as the labels give it, with no extension
    path: Path  # the file that holds it
    label: Label | BadFile | None  # None where it has no object of a chosen class
    has_boxes: bool = False  # whether a chosen region is a box with no outline
    number: int | None = None  # its place, in a file of many entries
    file_name: str = ""  # as that file spells it

    def __str__(self) -> str:
        return str(self.path) if self.number is None else f"{self.file_name} in {self.path.name}"


class EmptyLabel(NamedTuple):
    """The `Label` of a negative: an image that shows no object."""

    path: Path
    files: tuple[Path, ...] = ()
    settings: object = "empty"

    def mask(self, image: Picture) -> NDArray[np.bool_]:
        return np.zeros(image.image.size[::-1], bool)
