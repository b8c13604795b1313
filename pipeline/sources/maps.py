"""Reads the depth maps and flow fields that a user already has."""

from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pipeline.sources.pictures import BadFile, Picture, is_grey, read_picture, rim_of

DepthKind = Literal["inverse", "metric"]  # whether near or far is greater
Floats = NDArray[np.float32]

_FLO_UNKNOWN = 1e9  # Middlebury's mark of a vector that is not known


def read_depth_map(path: Path, kind: DepthKind | None) -> tuple[Floats, int]:
    """Returns inverse depth [H, W] in any unit, and the EXIF orientation by which it was turned."""
    picture = None if path.suffix.lower() == ".npy" else read_picture(path)
    depth = _depth_in(picture) if picture else _read_array(path, "one number", ())
    if kind == "metric":
        # Sensors and renderers give 0, infinity or NaN where they see nothing.
        known = (depth > 0) & np.isfinite(depth)
        inverse = np.divide(1, depth, out=np.zeros_like(depth), where=known)
        depth = np.where(known, inverse, inverse[known].min() if known.any() else 0)
    if not np.isfinite(depth).all():
        raise BadFile(path, "holds depths that are not finite; if far is greater, give --depth-kind metric")
    if kind != "inverse" and _has_collapsed(depth):
        remedy = (
            "clip its nearest values" if kind else "give --depth-kind metric if far is greater, else inverse"
        )
        raise BadFile(path, f"has a few values so large that the rest would be flat; {remedy}")
    return depth, picture.orientation if picture else 1


def is_padded(depth: Floats, height: int, width: int) -> bool:
    """Whether a map has bars just where padding an image of this size to its shape would put them."""
    if len(depth) * width < depth.shape[1] * height:
        depth, height, width = depth.T, width, height
    rows, span = len(depth), np.ptp(depth)
    padding = rows - round(depth.shape[1] * height / width)
    if padding < max(4, rows / 50) or padding > rows - 4 or not span:
        return False

    def step_at(row: int) -> float:
        return float(np.median(np.abs(depth[min(row + 1, rows - 1)] - depth[max(row - 2, 0)])))

    for edges in ([padding // 2, rows - padding + padding // 2], [rows - padding]):  # on both sides, or after
        bars = np.concatenate([depth[: edges[0] - 1 if edges[1:] else 0], depth[edges[-1] + 1 :]])
        # A model that saw the bars gives them some depth of its own, but draws their edge.
        if np.ptp(np.quantile(bars, [0.02, 0.98])) < span / 200 or any(
            step_at(edge)
            > max(float(span) / 10, 4 * step_at(max(edge - 6, 0)), 4 * step_at(min(edge + 6, rows)))
            for edge in edges
        ):
            return True
    return False


def read_flow(path: Path) -> Picture | Floats:
    """Returns a flow picture, or the vectors [H, W, 2] of a .flo file, a .npy file or KITTI's 16-bit PNG."""
    if path.suffix.lower() == ".npy":
        return np.nan_to_num(_read_array(path, "two numbers", (2,)), nan=0, posinf=0, neginf=0)
    if path.suffix.lower() == ".flo":
        data = path.read_bytes()
        width, height = (int.from_bytes(data[at : at + 4], "little") for at in (4, 8))
        if data[:4] != b"PIEH" or not 0 < 8 * width * height == len(data) - 12:
            raise BadFile(path, "is not a whole .flo file")
        vectors = np.frombuffer(data, "<f4", offset=12).reshape(height, width, 2)
        return np.where(np.abs(vectors) < _FLO_UNKNOWN, vectors, np.float32(0))
    picture = read_picture(path)
    if picture.deep_colour and (values := picture.values())[..., 2].max() <= 1:  # blue says where it is known
        return np.asarray((values[..., :2] - 2.0**15) / 64 * values[..., 2:], np.float32)
    return picture


def _read_array(path: Path, what: str, channels: tuple[int, ...]) -> Floats:
    try:
        # Mapped, so that a header cannot claim more memory than the file has bytes.
        values = np.lib.format.open_memmap(path, mode="r").squeeze()
    except (OSError, ValueError, EOFError):
        raise BadFile(path, "is not a whole NumPy array of numbers") from None
    if channels and values.ndim == 3 and values.shape[:1] == channels != values.shape[2:]:
        values = np.moveaxis(values, 0, 2)
    if values.ndim < 2 or values.shape[2:] != channels or not values.size or values.dtype.kind not in "fiu":
        raise BadFile(path, f"holds {values.dtype} of shape {values.shape}, not {what} for each pixel")
    return np.array(values, dtype=np.float32)


def _depth_in(picture: Picture) -> Floats:
    values = picture.values()
    if values.ndim == 3 and not is_grey(values):
        raise BadFile(
            picture.path, "is a colour-mapped picture, not depth; save the values as grey or as .npy"
        )
    if values.ndim == 3 and (rim_of(values) == 255).all() and values.min() < 255:
        raise BadFile(picture.path, "has a white margin, like a plot; save the values alone, as grey or .npy")
    return (values[..., 1] if values.ndim == 3 else values).astype(np.float32)


def _has_collapsed(depth: Floats) -> bool:
    """Whether much of the scene has depths of its own, which Eq. 3 would squeeze into a few of 256 levels."""
    sampled = depth.ravel()[:: max(depth.size // 50_000, 1)]
    low = sampled[sampled <= depth.min() + 0.02 * (depth.max() - depth.min())]
    return len(low) > 0.3 * len(sampled) and len(np.unique(np.quantile(low, np.linspace(0, 1, 21)))) > 10
