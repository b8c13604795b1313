"""Reads a mask picture as object or background. The table in docs/building.md lists every case."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.sources.labels import Label
from pipeline.sources.labels.marks import mark_of, model_of
from pipeline.sources.labels.mask_values import (
    FEW,
    NOISE,
    Mask,
    commonest,
    fills,
    flat_patches,
    has_any_of,
    is_lossy,
    level_of_rim,
    mid_greys,
    packed,
    present,
    values_of,
)
from pipeline.sources.labels.options import Reading
from pipeline.sources.pictures import BadFile, Picture, Pixels, is_grey, read_picture, rim_of

_HALF = 127
_VOID = 255
_VOID_COLOURS = np.array([(224, 224, 192), (192, 224, 224)])  # of PASCAL VOC and DAVIS 2017, as RGB and BGR
_SOFT_EDGE = 9  # pixels; anything grey that is wider is a region
_MOST_OF_THE_RIM = 0.75  # DUTS's objects take up to about half of it
_TWO_SHAPES = "both its alpha and its colours draw a shape"


class MaskFile(NamedTuple):
    """A `Label` that is a picture of the mask."""

    path: Path
    reading: Reading

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    @property
    def settings(self) -> object:
        return self.reading.encoding, self.reading.above

    def mask(self, image: Picture) -> Mask:
        picture = read_picture(self.path)
        mask = image.line_up(
            mask_of(picture, self.reading),
            self.path,
            picture.orientation,
            self.reading.drawn_on or ("upright" if mark_of(picture.image) else None),
            "--masks-drawn-on",
        )
        (width, height), (mask_height, mask_width) = image.image.size, mask.shape
        if (mask_width, mask_height) != (width, height):
            raise BadFile(self.path, f"is {mask_width}x{mask_height}, but the image is {width}x{height}")
        return mask


def labelled_by(label: Label | None) -> str | None:
    """Returns the model that made a label, if one did."""
    return model_of(label.path) if isinstance(label, MaskFile) else None


def mask_of(picture: Picture, reading: Reading) -> Mask:
    """Returns a mask picture as bool [H, W], or raises `BadFile` where `auto` cannot be certain."""
    if reading.object or reading.background:
        listed = has_any_of(picture, reading.object or reading.background)
        return (listed if reading.object else ~listed) & (_alpha(picture) > _HALF)
    match reading.encoding:
        case "threshold":
            return _levels(picture) > (255 * reading.above if reading.above else _HALF)
        case "ids":
            return _by_ids(picture)
        case "alpha" if not picture.image.has_transparency_data:
            raise BadFile(picture.path, "has no alpha channel; choose another --mask-encoding")
        case "alpha":
            return _alpha(picture) > _HALF
        case "on-white":
            return np.asarray((picture.rgb() != 255).any(axis=2))
    mask = _by_content(picture)
    if not mask.all() and rim_of(mask).mean() > _MOST_OF_THE_RIM and not mark_of(picture.image):
        raise _ambiguous(picture, "what would be its object surrounds the picture, as a background does")
    return mask


def prediction_of(picture: Picture) -> NDArray[np.uint8]:
    """Returns a prediction's confidence [H, W], 0 to 255. Ids, flat colours and 0/1 count as 0 and 255."""
    values, levels = values_of(picture), _levels(picture)
    if (alpha := _alpha(picture)).min() <= _HALF:
        if _has_background_inside(picture, alpha):
            raise BadFile(picture.path, f"is ambiguous as a mask: {_TWO_SHAPES}. Save it without alpha")
        return alpha
    coloured = _holds_palette_ids(picture) or (values.ndim == 3 and not is_grey(values))
    found = present(packed(values))
    dim_ids = levels.max() <= _HALF and len(found) == found[-1] - found[0] + 1 <= 8  # 0, 1, 2 and so on
    if (coloured and len(found) <= FEW) or (dim_ids and not is_lossy(picture)):
        return _by_ids(picture) * np.uint8(255)
    return levels


def _by_ids(picture: Picture) -> Mask:
    values = values_of(picture)
    if _holds_palette_ids(picture):
        ids, has_void = np.asarray(picture.image), True
    else:
        ids, has_void = packed(values), values.ndim == 2
    objects = ids != 0
    if values.ndim == 3:
        objects &= ~np.isin(packed(values), packed(_VOID_COLOURS[None]))
    others: Mask = objects & (ids != _VOID)
    return others if has_void and others.any() else objects  # alone, 255 is a plain 0/255 mask's object


def _by_content(picture: Picture) -> Mask:
    values = values_of(picture)
    alpha = _alpha(picture)
    if _holds_palette_ids(picture) and not ((mask := _by_ids(picture)) & (alpha == 0)).any():
        if not mask.any() and (np.asarray(picture.image) == _VOID).any():
            raise _ambiguous(picture, "its only index, 255, may be void or the object")
        return mask
    if alpha.min() <= _HALF:
        if 0 < alpha.max() <= _HALF:
            raise _ambiguous(picture, f"its alpha reaches only {alpha.max()} of 255")
        if _has_background_inside(picture, alpha):
            raise _ambiguous(picture, _TWO_SHAPES)
        return alpha > _HALF
    if values.ndim == 2 or (values.max() > _HALF and _is_nearly_all_grey(values)):
        return _from_grey(picture, values)
    colours = present(packed(values))
    if is_lossy(picture) or len(colours) > FEW or colours[0] != 0:
        raise _ambiguous(picture, "it is in colour, and not a few flat colours on black")
    if len(colours) > 2 and (values == 255).all(2).any():
        raise _ambiguous(picture, "white beside other colours may be an object or a region to ignore")
    return _by_ids(picture)


def _from_grey(picture: Picture, values: Pixels) -> Mask:
    levels = _levels(picture)
    found = present(values if values.ndim == 2 else levels)
    few = len(found) <= FEW and not is_lossy(picture)
    if few and len(found) <= 2 and found[0] == 0:
        return np.asarray(values > 0 if values.ndim == 2 else levels > 0)
    if few and found[0] == 0 and found[-1] <= _HALF and (found % 1 == 0).all():
        return np.asarray(values > 0)
    if levels.max() <= _HALF and found.tolist() != [1]:
        raise _ambiguous(picture, "its levels are neither small ids on 0 nor bright")
    if fills(mid_greys(levels), _SOFT_EDGE).any() or level_of_rim(levels, exact=few):
        raise _ambiguous(picture, "it has grey regions or rims, which may be objects, shades or unknown")
    if few and found[0] == 0 and _has_dim_id(levels):
        raise _ambiguous(picture, "its dim levels may be object ids or shades")
    return np.asarray(levels > _HALF if len(found) > 1 else levels > 0)


def _has_dim_id(levels: NDArray[np.uint8]) -> bool:
    """Whether a level that a threshold drops fills a patch, or much of a hard edge, as no soft edge does."""
    dim = (levels > 0) & (levels <= _HALF)
    if not dim.any() or (flat_patches(levels) & dim[:-2, :-2]).any():
        return bool(dim.any())
    counts = np.bincount(levels.ravel(), minlength=256)
    return bool(not counts[_HALF + 1 : 255].any() and counts[1 : _HALF + 1].max() > counts[255] / 20)


def _holds_palette_ids(picture: Picture) -> bool:
    """False for a palette that only compresses a picture: its colours carry the meaning, not its indices."""
    if picture.image.mode != "P":
        return False
    colours = np.array(picture.image.getpalette() or [], dtype=np.uint8).reshape(-1, 3)
    palette = np.pad(colours, ((0, 256 - len(colours)), (0, 0)))
    used = palette[present(np.asarray(picture.image))]
    return not palette[0].any() and (not is_grey(used) or not used.any())


def _levels(picture: Picture) -> NDArray[np.uint8]:
    """The grey level in 8 bits. In colour it is the brightest channel, so that a red object is bright."""
    values = picture.values()
    if values.dtype != np.uint8:
        values = np.nan_to_num(values).clip(0, 65535)
        white = (
            1 if values.dtype.kind == "f" and values.max() <= 1.25 else 255 if values.max() <= 255 else 65535
        )
        values = np.ceil(values / white * 255 - 1e-6).clip(0, 255).astype(np.uint8)  # so that no id vanishes
    if values.ndim == 2:
        return values
    if is_grey(values) and values.max() > _HALF:  # a dim id in one channel would round to 0
        return np.asarray(Image.fromarray(values).convert("L"))
    return np.asarray(np.maximum.reduce(np.moveaxis(values, 2, 0).copy()))


def _alpha(picture: Picture) -> NDArray[np.uint8]:
    if not picture.image.has_transparency_data:
        return np.full((1, 1), 255, np.uint8)
    return np.asarray(picture.image.convert("RGBA").getchannel("A"))


def _is_nearly_all_grey(rgb: Pixels) -> bool:
    """Painting programs leave a stray tinted pixel here and there."""
    tinted = np.ptp(rgb, axis=2) > 16
    return bool(tinted.sum() <= (rgb.max(2) > _HALF).sum() / 100 and not fills(tinted, 3).any())


def _has_background_inside(picture: Picture, alpha: NDArray[np.uint8]) -> bool:
    """Whether the opaque part is a drawing of several colours, of which one may be the background.

    That is what turning or padding a mask leaves. A cut-out is shaded, and painted objects are of
    neither black nor white, and leave most of the picture clear.
    """
    values, opaque = picture.values(), alpha == alpha.max()
    if (flat_patches(packed(values), 2) & opaque[:-1, :-1]).sum() <= fills(opaque, 2).sum() / 2:
        return False
    colours = np.atleast_3d(values)[opaque]
    if np.ptp(colours, axis=0).max() <= (_HALF // 2 if is_lossy(picture) else 0):
        return False
    return bool(opaque.mean() > 0.5 or (colours.max(1) <= NOISE).any() or (colours.min(1) == 255).any())


def _ambiguous(picture: Picture, why: str) -> BadFile:
    return BadFile(
        picture.path,
        f"is ambiguous as a mask: {why}. It holds {commonest(values_of(picture))}; "
        "list some as --object or --background, or give --mask-encoding threshold, ids, alpha or on-white",
    )
