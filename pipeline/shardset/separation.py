"""Measures how well a sample's depth outlines its object."""

import numpy as np
from numpy.typing import NDArray

from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import ShardReader
from pipeline.shardset.schema import DEPTH, MASK, Entry

_DEPTH_BINS = 32


def separation(depth: NDArray[np.uint8], mask: NDArray[np.bool_]) -> float | None:
    """Returns one minus the overlap of the object's and the background's depth histograms.

    Synthetic flow is a function of depth alone, so at 0 no draw tells the two apart.
    """
    if mask.all() or not mask.any():
        return None
    levels = depth // (256 // _DEPTH_BINS)
    inside, outside = (
        np.bincount(levels[side], minlength=_DEPTH_BINS) / side.sum() for side in (mask, ~mask)
    )
    return float(1 - np.minimum(inside, outside).sum())


def mask_and_depth(reader: ShardReader, entry: Entry) -> tuple[NDArray[np.bool_], NDArray[np.uint8] | None]:
    """Decodes a labelled sample's mask, and its depth if it has one, both as [H, W]."""
    mask = picture_of(reader, entry, MASK)
    depth = np.asarray(picture_of(reader, entry, DEPTH).resize(mask.size)) if DEPTH in entry.members else None
    return np.asarray(mask) > 127, depth
