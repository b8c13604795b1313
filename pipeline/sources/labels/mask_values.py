"""A mask picture's values: their counts, their flat regions, and those that the user lists."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pipeline.common.errors import UserError
from pipeline.sources.pictures import Picture, Pixels

Mask = NDArray[np.bool_]

FEW = 32  # more values than this are shading, not ids
NOISE = 16  # levels by which lossy saving moves a flat colour


def values_of(picture: Picture) -> Pixels:
    """Returns grey levels [H, W], also for a colour file with equal channels, or else colours [H, W, 3]."""
    values = picture.values()
    if values.ndim == 3 and all(np.array_equal(values[..., 0], values[..., other]) for other in (1, 2)):
        return values[..., 0]
    return values


def packed(values: Pixels) -> Pixels:
    """Returns one number for each pixel: its level, or its colour's channels side by side."""
    return values if values.ndim == 2 else values @ np.array([2**32, 2**16, 1])


def present(numbers: Pixels) -> Pixels:
    """Returns the distinct values of [H, W], in order."""
    flat = numbers.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))  # runs are few, and sorting is slow


def commonest(values: Pixels) -> str:
    """Lists the main values with their shares, as `--object` takes them."""
    numbers, first, counts = np.unique(packed(values), return_index=True, return_counts=True)
    samples = values.reshape(-1, *values.shape[2:])[first]
    spelt = "#{:02x}{:02x}{:02x}" if values.ndim == 3 else "{:g}"
    shown = [
        f"{spelt.format(*np.atleast_1d(samples[at]))} ({counts[at] / counts.sum():.0%})"
        for at in np.argsort(-counts, kind="stable")[:5]
    ]
    return ", ".join(shown) + (f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else "")


def fills(region: Mask, side: int) -> Mask:
    """Returns where a square of this side lies wholly in the region, by its top left corner."""
    for _ in range(side - 1):
        region = region[1:, 1:] & region[:-1, 1:] & region[1:, :-1] & region[:-1, :-1]
    return region


def flat_patches(numbers: Pixels, side: int = 3) -> Mask:
    """Returns where a square of this side holds one value, by its top left corner."""
    corner = numbers[:-1, :-1]
    flat = (corner == numbers[1:, :-1]) & (corner == numbers[:-1, 1:]) & (corner == numbers[1:, 1:])
    return fills(flat, side - 1)


def mid_greys(levels: Pixels) -> Mask:
    """Returns where 8-bit levels are neither nearly black nor nearly white."""
    return np.asarray((levels > 32) & (levels < 224))


def level_of_rim(levels: Pixels, *, exact: bool) -> int | None:
    """Returns the grey of a rim that was painted round the objects, if any. A soft edge has many greys."""
    grey = mid_greys(levels)
    if not grey.any():
        return None
    outline = sum(np.count_nonzero(np.diff(levels > 127, axis=axis)) for axis in (0, 1))
    near = np.convolve(np.bincount(levels[grey], minlength=256), np.ones(NOISE + 1), "same")
    painted = exact and (flat_patches(levels, 2) & grey[:-1, :-1]).sum() > outline / 20
    return (
        int(np.median(levels[grey])) if painted or near.max() > max(outline / 2, grey.sum() * 2 / 3) else None
    )


def is_lossy(picture: Picture) -> bool:
    """Whether saving has changed the file's values."""
    if picture.format == "WEBP":
        return b"VP8L" not in picture.data  # the chunk of a lossless one
    return picture.format in ("JPEG", "MPO", "AVIF", "HEIF")


def has_any_of(picture: Picture, listed: Sequence[str]) -> Mask:
    """Returns where a picture has one of these palette indices, grey levels or #rrggbb colours."""
    values, noise = values_of(picture), NOISE * is_lossy(picture)
    by_index = picture.image.mode == "P" and values.ndim == 3
    if not by_index and (noise or values.ndim == 3):
        values = _without_blends(np.atleast_3d(values).astype(np.int32), noise)
    found = np.zeros(values.shape[:2], bool)
    for name in listed:
        if name.isdecimal() and by_index:
            found |= np.asarray(picture.image) == int(name)
        elif name.isdecimal() or re.fullmatch(r"#[0-9a-fA-F]{6}", name):
            wanted = np.array([int(name)] if name.isdecimal() else list(bytes.fromhex(name[1:])))
            found |= np.abs(np.atleast_3d(values) - wanted).max(2) <= noise
        else:
            raise UserError(
                f"Mask pictures have no class {name!r}. Give ids, grey levels or #rrggbb colours."
            )
    return found


def _without_blends(values: Pixels, noise: int) -> Pixels:
    """Gives the edges that resizing or lossy saving has blurred the nearest of the flat regions' values."""
    numbers = packed(values) if values.shape[2] == 3 else values[..., 0]
    flat = flat_patches(numbers)
    _, first, counts = np.unique(numbers[:-2, :-2][flat], return_index=True, return_counts=True)
    regions: list[Pixels] = []
    for value in values[:-2, :-2][flat][first[np.argsort(-counts)]][: 8 * FEW]:
        if all(np.abs(value - other).max() > noise for other in regions):
            regions.append(value)
    if noise and values.shape[2] == 1 and (rim := level_of_rim(numbers, exact=False)):
        regions.append(np.array([rim]))  # too thin to stay flat
    _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    if len(regions) < 2 or (not noise and len(first) <= 2 * len(regions) + 2):
        return values
    distances = np.abs(values.reshape(numbers.size, -1)[first, None] - regions).max(2)
    if fills((distances.min(1) > noise)[places], 7).any():  # shading, as in a cut-out, and no edge
        return values
    return np.asarray(np.take(regions, distances.argmin(1)[places], axis=0))
