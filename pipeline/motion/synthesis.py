"""Motion from depth: Eq. 3-7."""

from dataclasses import dataclass
from random import Random
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.motion.wheel import colour_wheel


@dataclass(frozen=True)
class MotionParams:
    """The random values of Eq. 4-6, each as (x, y)."""

    r: tuple[int, int]
    s: tuple[float, float]
    alpha: tuple[float, float]

    @classmethod
    def sample(cls, rng: Random) -> Self:
        """Draws new values."""
        # Only `random()` is promised to repeat across Python versions.
        unit = rng.random
        return cls(
            r=(int(unit() < 0.5), int(unit() < 0.5)),
            s=(2 * unit() - 1, 2 * unit() - 1),
            alpha=(unit(), unit()),
        )

    @classmethod
    def for_source(cls, seed: int, source: str) -> Self:
        """Returns the values that a build gives this file, whatever else the dataset holds."""
        return cls.sample(Random(f"{seed}/{source}"))


def normalise_depth(depth: Any, xp: Any = np) -> Any:
    """Eq. 3: stretches a depth map to [0, 1]. A flat map becomes 0. `xp` is as for `colour_wheel`."""
    values = xp.asarray(depth, dtype=xp.float64)
    above_least = values - values.min()
    span = above_least.max()
    above_least /= xp.where(span > 0, span, 1)
    return above_least


def quantise_depth(depth: Any, xp: Any = np) -> Any:
    """Eq. 3: stretches a depth map [H, W] to the 8 bits that a shard stores."""
    return xp.asarray(xp.round(255 * normalise_depth(depth, xp)), dtype=xp.uint8)


def synthesise(depth: ArrayLike, draw: MotionParams) -> NDArray[np.float64]:
    """Eq. 4-7: turns normalised depth [...] into motion [..., 2] in [-1, 1], as (x, y)."""
    d = np.asarray(depth, dtype=np.float64)[..., None]
    r, s, alpha = np.array([draw.r, draw.s, draw.alpha])
    reversed_ = 2 * r * (1 - d) + 2 * (1 - r) * d - 1  # Eq. 4
    shifted = reversed_ + s  # Eq. 5
    scaled: NDArray[np.float64] = alpha * shifted  # Eq. 6
    return scaled / (np.abs(scaled).max() or 1.0)  # Eq. 7


def synthetic_colours(depth: NDArray[np.uint8], draw: MotionParams) -> NDArray[np.uint8]:
    """Eq. 4-8: returns the colour of each of a stored depth map's 256 levels, as [256, 3].

    Motion is affine in depth, so its largest vector lies at the least or the greatest level. Colouring
    the levels between them once therefore equals colouring every pixel.
    """
    levels = np.arange(256).clip(int(depth.min()), int(depth.max()))
    colours: NDArray[np.uint8] = colour_wheel(synthesise(levels / 255, draw))
    return colours


def synthetic_picture(depth: NDArray[np.uint8], draw: MotionParams) -> NDArray[np.uint8]:
    """Turns stored depth [H, W] into a flow picture [H, W, 3]."""
    return synthetic_colours(depth, draw).take(depth, axis=0)
