"""Measures a part's labelled samples: mask area, flow direction, and how well depth outlines the object."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.common.threads import in_threads
from pipeline.motion import read_wheel
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import LocatedPart, ShardReader
from pipeline.shardset.schema import FLOW, Entry, Part, Shard
from pipeline.shardset.separation import mask_and_depth, separation

AREA_BINS = 20
DIRECTIONS = 24  # clockwise from the right, which the first is centred on
_MOST_SURVEYED = 20_000
_EXAMPLES = 8
_WORST = 12
_FLOW_GRID = (48, 48)


class Measured(NamedTuple):
    """One sample's mask area and depth separation."""

    shard: Shard
    entry: Entry
    area: float
    separation: float | None


@dataclass
class Survey:
    """A part's histograms, with some typical samples and its worst ones."""

    areas: NDArray[np.int64] = field(default_factory=lambda: np.zeros(AREA_BINS, np.int64))
    directions: NDArray[np.float64] = field(default_factory=lambda: np.zeros(DIRECTIONS))
    examples: list[Measured] = field(default_factory=list)
    worst: list[Measured] = field(default_factory=list)  # of stills, by separation
    separations: list[float] = field(default_factory=list)


def surveyed_shards(part: Part) -> list[Shard]:
    """Returns the shards to measure: all, or of a large part some that are evenly spaced."""
    labelled = [shard for shard in part.shards if shard.labelled]
    return labelled[:: math.ceil(part.labelled / _MOST_SURVEYED)]


def survey(located: LocatedPart, on_progress: Callable[[int], object]) -> Survey:
    """Measures the labelled samples of `surveyed_shards`."""
    shards, result = surveyed_shards(located.part), Survey()
    total = sum(shard.labelled for shard in shards)
    shown = {(2 * number + 1) * total // (2 * _EXAMPLES) for number in range(_EXAMPLES)}
    for samples, directions in in_threads(partial(_measure_shard, located), shards):
        before = int(result.areas.sum())
        result.examples += [sample for place, sample in enumerate(samples, before) if place in shown]
        result.areas += np.histogram([sample.area for sample in samples], AREA_BINS, (0, 1))[0]
        result.directions += directions
        scored = [sample for sample in samples if sample.separation is not None]
        result.separations += [sample.separation or 0 for sample in scored]
        if located.part.kind == "stills":
            result.worst = heapq.nsmallest(_WORST, result.worst + scored, lambda each: each.separation or 0)
        on_progress(len(samples))
    return result


def direction_shares(picture: Image.Image) -> NDArray[np.float64]:
    """Returns a flow picture's histogram of directions, weighted by length. It is 0 where nothing moves."""
    x, y = read_wheel(np.asarray(picture.resize(_FLOW_GRID, Image.Resampling.NEAREST))).reshape(-1, 2).T
    sectors = np.rint(np.arctan2(y, x) / (2 * np.pi) * DIRECTIONS).astype(int) % DIRECTIONS
    lengths = np.bincount(sectors, np.hypot(x, y), DIRECTIONS).astype(np.float64)
    return lengths / float(lengths.sum() or 1)


def _measure_shard(located: LocatedPart, shard: Shard) -> tuple[list[Measured], NDArray[np.float64]]:
    reader = ShardReader(located.store, shard)
    samples, directions = [], np.zeros(DIRECTIONS)
    for entry in reader.labelled:
        inside, depth = mask_and_depth(reader, entry)
        separated = None if depth is None else separation(depth, inside)
        samples.append(Measured(shard, entry, float(inside.mean()), separated))
        directions += direction_shares(picture_of(reader, entry, FLOW))
    return samples, directions
