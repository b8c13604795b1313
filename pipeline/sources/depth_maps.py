"""Reads the depth maps that a user already has."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline.sources.pictures import BadFile, is_grey, read_picture


def read_depth_map(path: Path) -> NDArray[np.float32]:
    """Reads a depth map [H, W], in any unit, near or far being greater."""
    depth = _from_array(path) if path.suffix.lower() == ".npy" else _from_picture(path)
    if not np.isfinite(depth).all():
        raise BadFile(path, "holds depths that are not finite")
    return depth


def _from_array(path: Path) -> NDArray[np.float32]:
    try:
        # Mapped, so that a header cannot claim more memory than the file has bytes.
        values = np.lib.format.open_memmap(path, mode="r").squeeze()
    except (OSError, ValueError, EOFError):
        raise BadFile(path, "is not a whole NumPy array of numbers") from None
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu":
        raise BadFile(path, f"holds {values.dtype} of shape {values.shape}, not one number for each pixel")
    return np.array(values, dtype=np.float32)


def _from_picture(path: Path) -> NDArray[np.float32]:
    picture = read_picture(path)
    if picture.is_deep:
        return np.asarray(picture.image, dtype=np.float32)
    if not is_grey(rgb := picture.rgb()):
        raise BadFile(path, "is a colour-mapped picture, not depth; save the values as grey or as .npy")
    return rgb[..., 1].astype(np.float32)
