"""Which sample stands at each position of a run: a pure function of the listing and the seed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.shardset.schema import Part
from trainer.data.mixing import Schedule

_ORDER_STREAM = 1


class Place(NamedTuple):
    """Where a labelled sample lies in a set."""

    part: int
    shard: int
    sample: int  # counts the shard's labelled samples only


class SampleOrder:
    """Maps each position of a run to its `Place`, shuffled anew for each epoch."""

    def __init__(self, parts: Sequence[Part], schedule: Schedule, *, seed: int, window: int) -> None:
        self._schedule = schedule
        self._parts = [
            _PartOrder(part, (seed, _ORDER_STREAM, number), window) for number, part in enumerate(parts)
        ]

    def __getitem__(self, position: int) -> Place:
        part, visit = self._schedule[position]
        return Place(part, *self._parts[part][visit])


class _Piece(NamedTuple):
    """Consecutive labelled samples of one shard."""

    shard: int
    start: int
    length: int

    def places(self) -> NDArray[np.int32]:
        samples = np.arange(self.start, self.start + self.length, dtype=np.int32)
        return np.stack([np.full_like(samples, self.shard), samples], axis=1)


class _PartOrder:
    """Endless passes over one part. Only the current pass is kept, at 8 bytes a visit."""

    def __init__(self, part: Part, seed: tuple[int, ...], window: int) -> None:
        self._part, self._seed, self._window = part, seed, window
        self._videos = _pieces_of_videos(part)
        # Equal visits for long and short videos, and about as many in all as there are frames.
        self._visits_each = math.ceil(part.labelled / len(self._videos)) if self._videos else 0
        self._length = self._visits_each * len(self._videos) or part.labelled
        self._pass_number, self._pass = -1, np.empty((0, 2), np.int32)

    def __getitem__(self, visit: int) -> tuple[int, int]:
        number, offset = divmod(visit, self._length)
        if number != self._pass_number:
            self._pass_number, self._pass = (
                number,
                self._plan_pass(np.random.default_rng([*self._seed, number])),
            )
        shard, sample = self._pass[offset].tolist()
        return shard, sample

    def _plan_pass(self, rng: np.random.Generator) -> NDArray[np.int32]:
        if self._videos:
            visits = [self._visit_video(pieces, rng) for pieces in self._videos]
        else:
            visits = [
                _Piece(number, 0, shard.labelled).places() for number, shard in enumerate(self._part.shards)
            ]
        shuffled = np.concatenate(visits)
        shuffled = shuffled[rng.permutation(len(shuffled))]
        window_of_shard = rng.permutation(len(self._part.shards)) // self._window
        return shuffled[np.argsort(window_of_shard[shuffled[:, 0]], kind="stable")]

    def _visit_video(self, pieces: list[_Piece], rng: np.random.Generator) -> NDArray[np.int32]:
        frames = np.concatenate([piece.places() for piece in pieces])
        return frames[np.resize(rng.permutation(len(frames)), self._visits_each)]


def _pieces_of_videos(part: Part) -> list[list[_Piece]]:
    videos = defaultdict(list)
    for number, shard in enumerate(part.shards):
        start = 0
        for piece in shard.videos:
            if piece.labelled:
                videos[piece.name].append(_Piece(number, start, piece.labelled))
            start += piece.labelled
    return list(videos.values())
