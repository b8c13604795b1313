"""Reads a photo as it is seen: 8-bit sRGB, with nothing hidden under its transparency or in its metadata."""

import io
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageCms, ImageSequence

from pipeline.shardset.metadata import END, needed_segments
from pipeline.sources.pictures import BadFile, Picture, Pixels, open_picture, read_picture, upright

_SAME_COLOUR = 2  # levels by which one sRGB profile may differ from another
_SLACK = 16  # bytes; fewer may be the last of a progressive JPEG's data, and yet change no pixel


def read_photo(path: Path) -> Picture:
    """Decodes a photo or a frame as upright 8-bit sRGB, or raises `BadFile`."""
    picture = read_picture(path)
    image = as_seen(picture.image, path, picture.values() if picture.deep_colour else None)
    return (
        picture if image is picture.image else replace(picture, image=image, format=None, deep_colour=False)
    )


def read_animation(path: Path) -> Iterator[NDArray[np.uint8]]:
    """Yields each frame of an animated picture or a TIFF stack as RGB [H, W, 3]."""
    with open_picture(path) as (image, _):
        for frame in ImageSequence.Iterator(image):
            yield np.array(as_seen(upright(frame), path))


def as_seen(image: Image.Image, path: Path, deep_colour: Pixels | None = None) -> Image.Image:
    """Converts to 8-bit sRGB on white, or returns the image itself if it is that already."""
    profile = image.info.get("icc_profile")
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if deep_colour is not None or image.mode[0] in "IF":
        image = Image.fromarray(_eight_bits(np.asarray(image) if deep_colour is None else deep_colour, path))
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGBA" if alpha else "RGB").convert("RGB")
    seen = image if image.mode == "RGB" else image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError):  # viewers pass over a damaged or unfitting profile too
            managed = ImageCms.applyTransform(image, _to_srgb(profile, image.mode))
            if managed and np.max(ImageChops.difference(managed, seen).getextrema()) > _SAME_COLOUR:
                seen = managed
    return Image.composite(seen, Image.new("RGB", seen.size, "white"), alpha) if alpha else seen


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")


def _eight_bits(values: Pixels, path: Path) -> NDArray[np.uint8]:
    """A file does not say what is white, so its brightest value must fit one of the usual ranges."""
    brightest = np.nan_to_num(values).max()
    for white in (1, 255, 65535):
        if white / 4 <= brightest <= white * 1.25 or brightest == 0:
            return np.asarray(np.rint(np.nan_to_num(values) / white * 255).clip(0, 255), np.uint8)
    raise BadFile(path, f"has values up to {brightest:g}, so it is unclear what is white; save it in 8 bits")


def without_metadata(jpeg: bytes) -> bytes:
    """Returns a JPEG's first picture with no EXIF, XMP, comment, profile, thumbnail or appended data.

    Its compressed pixels keep their bytes. They have no stated length, and an end marker may be missing or
    belong to what was appended, so a decoder settles where they end.
    """
    kept, has_end = needed_segments(jpeg)
    if (not has_end or _has_slack(kept)) and (pixels := _decoded(kept + END)):

        def suffices(length: int) -> bool:
            # Whatever follows: a decoder takes missing bits for zeros, which may happen to fit.
            return all(_decoded(kept[:length] + more + END) == pixels for more in (b"", b"\xfe\xaa"))

        return kept[: bisect_left(range(len(kept)), True, key=suffices)] + END
    return kept + END


def _has_slack(unended: bytes) -> bool:
    """Whether a decoder can do without the last bytes before a JPEG's end marker."""
    with suppress(OSError), Image.open(io.BytesIO(unended[:-1]), formats=["JPEG"]) as image:
        if image.info.get("progressive"):  # which gives no pixel before its end marker
            return _decoded(unended[:-_SLACK] + END) == _decoded(unended + END)
        image.draft("L", (1, 1))
        image.load()
        return True
    return False


def _decoded(jpeg: bytes) -> bytes | None:
    with suppress(OSError):
        return Image.open(io.BytesIO(jpeg), formats=["JPEG"]).tobytes()
    return None
