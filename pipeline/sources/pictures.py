"""Decodes picture files, whatever their extension claims, and turns them upright."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from pipeline.common.errors import UserError
from pipeline.shardset.limits import MAX_MEMBER_BYTES, MAX_PIXELS, MAX_SIDE

# Named, because Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_GREY_SPREAD = 16  # the channels of a grey picture differ a little after lossy saving

Scalar = TypeVar("Scalar", bound=np.generic)


class BadFile(UserError):
    """A file that cannot be used. The reason goes into listings, so it holds no absolute path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path} {self.reason}"


@dataclass(frozen=True)
class Picture:
    """A decoded picture file, with its bytes."""

    path: Path
    data: bytes
    format: str | None
    turn: Image.Transpose | None  # what its EXIF orientation asked for
    image: Image.Image  # upright, in the file's own mode

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether every decoder reads the file's own bytes as this upright RGB picture."""
        return self.format == "JPEG" and self.image.mode == "RGB" and self.turn is None

    @property
    def is_deep(self) -> bool:
        """Whether it is grey with more than 8 bits, which Pillow would clip on conversion."""
        return self.image.mode[0] in "IF"

    def rgb(self) -> NDArray[np.uint8]:
        """Returns uint8 [H, W, 3]."""
        if self.is_deep:
            return np.repeat(_eight_bits(np.asarray(self.image))[..., None], 3, axis=2)
        if self.image.has_transparency_data:
            return np.asarray(self.image.convert("RGBA"))[..., :3]
        return np.asarray(self.image if self.image.mode == "RGB" else self.image.convert("RGB"))

    def resized(self, size: tuple[int, int]) -> "Picture":
        """Returns it at this (width, height)."""
        if size == self.image.size:
            return self
        return replace(self, format=None, image=Image.fromarray(self.rgb()).resize(size))

    def line_up(self, companion: NDArray[Scalar]) -> NDArray[Scalar]:
        """Turns a mask or map whose size shows that it was made on this photo before it was turned."""
        width, height = self.image.size
        if self.turn is None or width == height or companion.shape != (width, height):
            return companion
        return np.asarray(Image.fromarray(companion).transpose(self.turn)).astype(companion.dtype)


def read_picture(path: Path) -> Picture:
    """Decodes a file and applies its EXIF orientation, or raises `BadFile`."""
    try:
        if path.stat().st_size > MAX_MEMBER_BYTES:
            raise BadFile(path, f"is over the limit of {MAX_MEMBER_BYTES:,} bytes")
        data = path.read_bytes()
    except OSError as error:
        raise BadFile(path, f"cannot be read ({error.strerror})") from None
    too_large = BadFile(path, f"is over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
            raise too_large
        image.load()
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise BadFile(path, f"is not a picture in a known format ({', '.join(_FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise BadFile(path, "is truncated or damaged") from None
    return Picture(path, data, image.format, turn, image if turn is None else image.transpose(turn))


def count_pixels(path: Path) -> int:
    """Returns a picture's area from its header; 0 for a file that `read_picture` will refuse."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            return image.width * image.height
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return 0


def is_grey(rgb: NDArray[np.uint8]) -> bool:
    """Whether RGB [H, W, 3] is grey, up to the noise of lossy saving."""
    red, green, blue = np.moveaxis(rgb, -1, 0).astype(np.int16)
    return bool(max(np.abs(red - green).max(), np.abs(green - blue).max()) <= _GREY_SPREAD)


def _eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Rounds up, so that no id vanishes. Values that already fit in 8 bits stay as they are."""
    values = np.nan_to_num(values).clip(0, 65535)
    if values.dtype.kind == "f" and values.max() <= 1:
        values = np.rint(values * 255)
    scaled: NDArray[np.uint8] = (np.ceil(values / 257) if values.max() > 255 else values).astype(np.uint8)
    return scaled
