"""Plain measures of a flow picture, which say in what way two sets' flows differ."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.motion import read_wheel

# Lengths are shares of the picture's largest vector.
TRAITS = {
    "contrast": "Object against background",
    "object_spread": "Spread within the object",
    "background_spread": "Spread within the background",
    "off_line": "Spread off one line",
}
_GRID = (96, 96)


def traits_of(flow: Image.Image, mask: Image.Image) -> dict[str, float]:
    """Measures `TRAITS`. Empty where the mask is all object or all background."""
    colours, levels = (np.asarray(each.resize(_GRID, Image.Resampling.NEAREST)) for each in (flow, mask))
    vectors, inside = read_wheel(colours).reshape(-1, 2), levels.ravel() > 127
    if inside.all() or not inside.any():
        return {}
    return {
        "contrast": float(np.linalg.norm(vectors[inside].mean(0) - vectors[~inside].mean(0))),
        "object_spread": _spread(vectors[inside]),
        "background_spread": _spread(vectors[~inside]),
        "off_line": float(np.sqrt(max(np.linalg.eigvalsh(np.cov(vectors.T))[0], 0))),
    }


def _spread(vectors: NDArray[np.float64]) -> float:
    return float(np.sqrt(vectors.var(axis=0).sum()))
