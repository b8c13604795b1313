"""Reads a mask file as object or background. The table in docs/building.md lists every case."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from pipeline.sources.pictures import BadFile, Picture, is_grey, read_picture

Encoding = Literal["auto", "threshold", "ids", "alpha", "on-white"]
Mask = NDArray[np.bool_]

_HALF = 127
_VOID = 255
_VOID_COLOUR = (224, 224, 192)  # index 255 of the PASCAL VOC palette, which DAVIS 2017 uses
_FEW_LEVELS = 32  # more than this is shading, not ids


class MaskReading(NamedTuple):
    """How to read one kind of mask file."""

    encoding: Encoding
    above: float | None = None  # a threshold other than a half, as a share of full scale


class MaskFile(NamedTuple):
    """A `Label` that is a picture of the mask."""

    path: Path
    encoding: Encoding
    settings: MaskReading | None = None  # where a manifest reads this file otherwise than the others

    def mask(self, image: Picture) -> Mask:
        mask = image.line_up(read_mask(self.path, *self.settings or MaskReading(self.encoding)))
        (width, height), (mask_height, mask_width) = image.image.size, mask.shape
        if (mask_width, mask_height) != (width, height):
            raise BadFile(self.path, f"is {mask_width}x{mask_height}, but the image is {width}x{height}")
        return mask


def read_mask(path: Path, encoding: Encoding = "auto", above: float | None = None) -> Mask:
    """Reads a mask as bool [H, W]. `above` is a threshold as a share of full scale."""
    picture = read_picture(path)
    return _READERS[encoding](picture) if above is None else _levels(picture) > 255 * above


def read_soft_map(path: Path) -> NDArray[np.uint8]:
    """Reads a prediction's confidence [H, W], 0 to 255. A mask of ids or of 0 and 1 counts as 0 and 255."""
    picture = read_picture(path)
    if _holds_palette_ids(picture):
        return _by_content(picture) * np.uint8(255)
    levels = _levels(picture)
    return levels * np.uint8(255) if levels.max() == 1 else levels


def _on_white(picture: Picture) -> Mask:
    return np.asarray((picture.rgb() != 255).any(axis=2))


def _by_threshold(picture: Picture) -> Mask:
    return _levels(picture) > _HALF


def _by_ids(picture: Picture) -> Mask:
    if picture.image.mode == "P" and not is_grey(_palette(picture)):
        return _palette_ids(picture)
    levels = _levels(picture)
    if picture.image.mode.startswith("RGB"):
        return _coloured_ids(picture.rgb())
    ids = (levels > 0) & (levels != _VOID)
    # 255 is void beside other ids, and the object of a plain 0/255 mask.
    return ids if ids.any() else levels > 0


def _by_alpha(picture: Picture) -> Mask:
    if not picture.image.has_transparency_data:
        raise BadFile(picture.path, "has no alpha channel; choose another --mask-encoding")
    alpha = np.asarray(picture.image.convert("RGBA"))[..., 3]
    opaque: Mask = alpha > alpha.max() // 2
    return opaque


def _by_content(picture: Picture) -> Mask:
    if _holds_palette_ids(picture):
        ids = _palette_ids(picture)
        void: Mask = np.asarray(picture.image) == _VOID
        if ids.any() or not void.any():
            return ids
        if tuple(_palette(picture)[_VOID]) == _VOID_COLOUR:
            raise _ambiguous(picture, "its only index, 255, may be void or the object")
        return void
    levels = _levels(picture)
    if picture.image.has_transparency_data and not (opaque := _by_alpha(picture)).all():
        if _is_black_and_white(levels[opaque] if opaque.any() else levels):
            raise _ambiguous(picture, "both its alpha and its grey levels draw a shape")
        return opaque
    if picture.image.mode in ("1", "L") or is_grey(rgb := picture.rgb()):
        return _from_grey(picture, levels)
    if _is_lossy(picture) or levels.min() > 0 or np.mean(rgb.min(axis=2) == 255) > 0.5:
        raise _ambiguous(picture, "it is in colour, with no clean black background")
    return _coloured_ids(rgb) if len(_present(levels)) <= _FEW_LEVELS else _from_grey(picture, levels)


def _from_grey(picture: Picture, levels: NDArray[np.uint8]) -> Mask:
    present = _present(levels)
    noisy = _is_lossy(picture) or sum(level >= 240 for level in present) > 3  # as in a PNG made from a JPEG
    may_be_ids = present[0] == 0 and len(present) <= _FEW_LEVELS and not noisy
    if present[-1] <= _HALF:
        if may_be_ids or present in ([0], [1]):
            return levels > 0
        raise _ambiguous(picture, f"its levels, {present[0]} to {present[-1]}, are neither ids nor bright")
    if may_be_ids and _has_dim_region(levels):
        raise _ambiguous(picture, f"its levels {present} may be object ids or shades")
    if not may_be_ids and np.mean((levels >= 64) & (levels < 192)) > 0.25:
        raise _ambiguous(picture, "much of it is mid-grey, like a photo")
    return levels > _HALF


def _has_dim_region(levels: NDArray[np.uint8]) -> bool:
    """Whether a level that a threshold drops fills a 3x3 patch, as an id would and a soft edge would not."""
    dim = (levels > 0) & (levels <= _HALF)
    if not dim.any() or min(levels.shape) < 3:
        return bool(dim.any())
    patches = sliding_window_view(levels, (3, 3))[dim[1:-1, 1:-1]]
    return bool((patches == patches[:, :1, :1]).all(axis=(1, 2)).any())


def _holds_palette_ids(picture: Picture) -> bool:
    """False for a palette that only compresses a picture: its colours carry the meaning, not its indices."""
    if picture.image.mode != "P":
        return False
    palette = _palette(picture)
    used = palette[_present(np.asarray(picture.image))]
    return not palette[0].any() and (not is_grey(used) or not used.any())


def _palette_ids(picture: Picture) -> Mask:
    return np.isin(np.asarray(picture.image), (0, _VOID), invert=True)


def _coloured_ids(rgb: NDArray[np.uint8]) -> Mask:
    return np.asarray(rgb.any(axis=2) & (rgb != _VOID_COLOUR).any(axis=2))


def _palette(picture: Picture) -> NDArray[np.uint8]:
    colours = np.array(picture.image.getpalette() or [], dtype=np.uint8).reshape(-1, 3)
    return np.pad(colours, ((0, 256 - len(colours)), (0, 0)))


def _levels(picture: Picture) -> NDArray[np.uint8]:
    """The grey level. In colour it is the brightest channel, so that a pure red object counts as bright."""
    if picture.image.mode == "L":
        return np.asarray(picture.image)
    if is_grey(rgb := picture.rgb()) and rgb.max() > _HALF:  # a dim id in one channel would round to 0
        return np.asarray(Image.fromarray(rgb).convert("L"))
    return np.asarray(np.maximum.reduce(np.moveaxis(rgb, 2, 0).copy()))


def _present(levels: NDArray[np.uint8]) -> list[int]:
    flat = levels.ravel()
    runs = np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])  # few in a mask, and counting is slow
    return [int(level) for level in np.flatnonzero(np.bincount(runs))]


def _is_black_and_white(levels: NDArray[np.uint8]) -> bool:
    black, white = np.mean(levels == 0), np.mean(levels == 255)
    return bool(black > 0 and white > 0 and black + white > 0.9)


def _is_lossy(picture: Picture) -> bool:
    if picture.format == "WEBP":
        return b"VP8L" not in picture.data  # the chunk of a lossless one
    return picture.format in ("JPEG", "MPO", "AVIF")


def _ambiguous(picture: Picture, why: str) -> BadFile:
    return BadFile(
        picture.path, f"is ambiguous as a mask: {why}; give --mask-encoding threshold, ids, alpha or on-white"
    )


_READERS: dict[Encoding, Callable[[Picture], Mask]] = {
    "auto": _by_content,
    "threshold": _by_threshold,
    "ids": _by_ids,
    "alpha": _by_alpha,
    "on-white": _on_white,
}
