"""How far apart two sets' features lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import euclidean_distances


class Cloud(NamedTuple):
    """A set's feature vectors, and the scene of each."""

    points: NDArray[np.float32]  # [samples, channels]
    scenes: Sequence[str]


def energy_distance(a: Cloud, b: Cloud) -> float | None:
    """Returns one minus the mean distance within a set over the mean distance between the sets.

    It is near 0 for draws from one distribution, whatever their number, and at most 1. Frames of one video
    are no independent draws, so their pairs are left out. None if a set has one scene alone.
    """
    within_a, within_b, between = (_mean_distance(*pair) for pair in ((a, a), (b, b), (a, b)))
    if within_a is None or within_b is None or between is None:
        return None
    return 1 - (within_a + within_b) / (2 * between) if between > 1e-6 else 0.0


def _mean_distance(a: Cloud, b: Cloud) -> float | None:
    _, numbers = np.unique([*a.scenes, *b.scenes], return_inverse=True)
    apart = numbers[: len(a.scenes), None] != numbers[len(a.scenes) :]
    distances = euclidean_distances(a.points.astype(float), b.points.astype(float))
    return float(distances.mean(where=apart)) if apart.any() else None
