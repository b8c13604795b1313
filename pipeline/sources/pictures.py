"""Decodes picture files, whatever their extension claims, and turns them upright."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from pipeline.common.errors import UserError
from pipeline.common.opencv import import_opencv
from pipeline.shardset.limits import MAX_MEMBER_BYTES, MAX_PIXELS, MAX_SIDE

# Named, because Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF", "HEIF")
_HAVE_A_MAIN_PICTURE = ("MPO", "HEIF")  # their others are previews, depth or gain maps
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSE = {6: 8, 8: 6}  # every other orientation undoes itself
_GREY_SPREAD = 16  # the channels of a grey picture differ a little after lossy saving

Pixels = NDArray[Any]
MadeOn = Literal["upright", "stored"]  # which pixels of a photo with an EXIF orientation a mask or map fits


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
    format: str | None  # None once the pixels are no longer the file's own
    orientation: int  # as in EXIF, where 1 is stored upright
    image: Image.Image  # upright, in the file's own mode
    deep_colour: bool = False  # 16 bits a channel, of which `image` has the upper 8

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether every decoder reads the file's own bytes as this upright RGB picture."""
        return self.format in ("JPEG", "MPO") and self.image.mode == "RGB" and self.orientation == 1

    def rgb(self) -> NDArray[np.uint8]:
        """Returns uint8 [H, W, 3]."""
        return np.asarray(self.image if self.image.mode == "RGB" else self.image.convert("RGB"))

    def values(self) -> Pixels:
        """Returns grey [H, W] or colour [H, W, 3] at the file's own bit depth, with no alpha."""
        if self.deep_colour:
            cv2 = import_opencv()
            bgr = cv2.imdecode(np.frombuffer(self.data, np.uint8), cv2.IMREAD_UNCHANGED)
            return turned(bgr[..., 2::-1], 1 if self.format == "TIFF" else self.orientation)
        if self.image.mode[0] in "IF" or self.image.mode == "L":
            return np.asarray(self.image)
        return np.asarray(self.image.convert("RGBA"))[..., :3]

    def resized(self, size: tuple[int, int]) -> "Picture":
        """Returns it at this (width, height)."""
        if size == self.image.size:
            return self
        return replace(self, format=None, image=Image.fromarray(self.rgb()).resize(size))

    def line_up(self, pixels: Pixels, path: Path, tag: int, made_on: MadeOn | None, option: str) -> Pixels:
        """Turns a mask or map [H, W, ...] to match this upright photo, or raises `BadFile` if in doubt.

        `pixels` are already turned by `tag`, their own file's orientation. Tools copy that from the photo
        whether or not they have turned the pixels, so it settles nothing.
        """
        orientation = self.orientation if self.orientation != 1 else tag
        stored, (width, height) = turned(pixels, _INVERSE.get(tag, tag)), self.image.size
        if orientation > 4 and width != height and len(stored) != stored.shape[1]:
            made_on = "upright" if (len(stored) > stored.shape[1]) == (height > width) else "stored"
        if orientation != 1 and not made_on:
            raise BadFile(
                path,
                f"may fit its photo as stored, or as turned by EXIF orientation {orientation}; "
                f"give {option} upright or stored",
            )
        return turned(stored, orientation) if made_on == "stored" else stored


def turned(pixels: Pixels, orientation: int) -> Pixels:
    """Applies an EXIF orientation to [H, W, ...]."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def read_picture(path: Path) -> Picture:
    """Decodes a file of one picture and applies its EXIF orientation, or raises `BadFile`."""
    with open_picture(path) as (image, data):
        if (frames := count_frames(image)) > 1:
            raise BadFile(path, f"holds {frames} frames, not one picture; save each as a file")
        # Pillow shows the bit depth only until it has decoded.
        deep_colour = image.format in ("PNG", "TIFF") and image.mode[:3] == "RGB" and ";16" in str(image.tile)
        return Picture(path, data, image.format, orientation_of(image), upright(image), deep_colour)


@contextmanager
def open_picture(path: Path) -> Iterator[tuple[ImageFile, bytes]]:
    """Opens a picture within the limits, with its bytes. Errors in decoding it become `BadFile`."""
    try:
        if path.stat().st_size > MAX_MEMBER_BYTES:
            raise BadFile(path, f"is over the limit of {MAX_MEMBER_BYTES:,} bytes")
        data = path.read_bytes()
    except OSError as error:
        raise BadFile(path, f"cannot be read ({error.strerror})") from None
    too_large = BadFile(path, f"is over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side")
    try:
        image = Image.open(io.BytesIO(data), formats=_formats())
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
            raise too_large
        yield image, data
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise BadFile(path, f"is not a picture in a known format ({', '.join(_FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError):
        raise BadFile(path, "is truncated or damaged") from None


def count_frames(image: Image.Image) -> int:
    """Returns the number of frames in an animation or a stack, and 1 for a photo."""
    return 1 if image.format in _HAVE_A_MAIN_PICTURE else getattr(image, "n_frames", 1)


def orientation_of(image: Image.Image) -> int:
    """Returns the EXIF orientation of a picture. Damaged EXIF counts as none, as it does in viewers."""
    if image.format != "TIFF":  # whose decoder drops the tag
        image.load()
    with suppress(Exception):  # Pillow's parser lets any error through
        tag = image.info.get("original_orientation") or image.getexif()[ExifTags.Base.Orientation]
        return int(tag) if tag in range(1, 9) else 1
    return 1


def upright(image: Image.Image) -> Image.Image:
    """Decodes a picture, and turns it by its EXIF orientation unless its decoder has."""
    turn = _TURNS.get(orientation_of(image))
    image.load()
    return image if turn is None or image.format in ("TIFF", "HEIF") else image.transpose(turn)


def count_pixels(path: Path) -> int:
    """Returns a picture's area from its header; 0 for a file that `read_picture` will refuse."""
    try:
        with Image.open(path, formats=_formats()) as image:
            return image.width * image.height
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, Image.DecompressionBombError):
        return 0


def is_grey(rgb: Pixels) -> bool:
    """Whether RGB [H, W, 3] is grey, up to the noise of lossy saving."""
    red, green, blue = np.moveaxis(rgb, -1, 0).astype(np.int32)
    return bool(max(np.abs(red - green).max(), np.abs(green - blue).max()) <= _GREY_SPREAD)


def rim_of(pixels: Pixels) -> Pixels:
    """Returns the pixels along the four edges of [H, W, ...]."""
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


@cache
def _formats() -> tuple[str, ...]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return _FORMATS
