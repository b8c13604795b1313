"""Equations 3-8 of the DepthFlow paper as pure functions: from a depth map to a flow picture."""

from pipeline.motion.synthesis import (
    MotionParams,
    normalise_depth,
    quantise_depth,
    synthesise,
    synthetic_colours,
    synthetic_picture,
)
from pipeline.motion.wheel import colour_wheel, read_wheel

__all__ = [
    "MotionParams",
    "colour_wheel",
    "normalise_depth",
    "quantise_depth",
    "read_wheel",
    "synthesise",
    "synthetic_colours",
    "synthetic_picture",
]
