"""Affine warps. Small random ones stand in for a moving camera when a still plays a video."""

import math
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

_MOST_DEGREES = 5
_MOST_ZOOM = 0.05
_MOST_SHIFT = 0.04  # of the side


Affine = tuple[float, ...]  # the two rows of its matrix


def draw_affine(rng: Random) -> Affine:
    """Draws a small rotation, zoom and shift."""
    angle = math.radians(rng.uniform(-_MOST_DEGREES, _MOST_DEGREES))
    zoom = 1 + rng.uniform(-_MOST_ZOOM, _MOST_ZOOM)
    dx, dy = (2 * rng.uniform(-_MOST_SHIFT, _MOST_SHIFT) for _ in range(2))  # the grid spans -1..1
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    return cos, -sin, dx, sin, cos, dy


def warp(pictures: Tensor, affines: Tensor) -> Tensor:
    """Warps uint8 [N or 1, C, size, size] by affines [N, 6]. What comes into view mirrors the edge."""
    copies = pictures.float().expand(len(affines), -1, -1, -1)
    grid = affine_grid(affines.unflatten(1, (2, 3)), list(copies.shape), align_corners=False)
    return grid_sample(copies, grid, padding_mode="reflection", align_corners=False).round_().to(torch.uint8)
