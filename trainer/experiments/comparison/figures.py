"""Draws flows side by side (Figure 7) and features by t-SNE (Figure 8)."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from pipeline.shardset.pictures import picture_of
from trainer.experiments.comparison.samples import SceneSample

_THUMBNAIL = (400, 400)
_INCHES = 2.4
_PERPLEXITY = 30


class Column(NamedTuple):
    """One member of some samples, under a title."""

    title: str
    member: str
    samples: Sequence[SceneSample]


def side_by_side(columns: Sequence[Column]) -> bytes:
    """Draws the columns' pictures in a grid, and returns a PNG."""
    rows = max(len(column.samples) for column in columns)
    figure = Figure(figsize=(_INCHES * len(columns), 0.6 * _INCHES * rows + 0.4), layout="constrained")
    grid = figure.subplots(rows, len(columns), squeeze=False)
    for cells, (title, member, samples) in zip(grid.T, columns, strict=True):
        cells[0].set_title(title, parse_math=False, fontsize=10)
        for cell in cells:
            cell.set(xticks=[], yticks=[], frame_on=False)
        for cell, sample in zip(cells, samples, strict=False):
            picture = picture_of(*sample.stored, member)
            picture.thumbnail(_THUMBNAIL)
            cell.imshow(picture, cmap="gray", vmin=0, vmax=255)
            cell.set_frame_on(True)  # flow that is nearly white would have no edge
    return _png(figure)


def t_sne(panels: Mapping[str, Sequence[NDArray[np.float32]]], names: Sequence[str], seed: int) -> bytes:
    """Plots both sets' features by t-SNE, in one panel for each title, and returns a PNG."""
    figure = Figure(figsize=(5 * len(panels), 5.3), layout="constrained")
    for axes, (title, (a, b)) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        features = np.concatenate([a, b])
        perplexity = min(_PERPLEXITY, (len(features) - 1) / 3)
        # Starting from principal components fails where all pictures are alike.
        points = TSNE(perplexity=perplexity, init="random", random_state=seed).fit_transform(features)
        # Rings and crosses, so that a frame of both sets shows as both.
        rings = axes.scatter(*points[: len(a)].T, s=22, facecolors="none", edgecolors="C0", linewidths=0.8)
        crosses = axes.scatter(*points[len(a) :].T, s=12, marker="x", color="C1", linewidths=0.8)
        axes.set(title=title, xticks=[], yticks=[])
    legend = figure.legend([rings, crosses], names, loc="outside lower center", ncols=2, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()
