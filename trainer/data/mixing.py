"""Which part of the data each position of a run belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.schema import Part


class Schedule(Protocol):
    """Decides which part each position of a run belongs to."""

    def __getitem__(self, position: int) -> tuple[int, int]:
        """The part that owns a position, and how many positions it owned before."""


@dataclass(frozen=True)
class Weighted:
    """Mixes the parts by weight: each in turn takes its quota of the positions left, evenly spaced."""

    weights: Sequence[int]

    def __getitem__(self, position: int) -> tuple[int, int]:
        remaining = sum(self.weights)
        for part, weight in enumerate(self.weights):
            taken = position * weight // remaining
            if (position + 1) * weight // remaining > taken:
                return part, taken
            position -= taken
            remaining -= weight
        raise AssertionError("the last part with a weight takes every position that is left")


@dataclass(frozen=True)
class Joint:
    """The parts take equal turns, whatever their weights."""

    parts: int
    turn: int  # in positions

    def __getitem__(self, position: int) -> tuple[int, int]:
        turns, within = divmod(position, self.turn)
        rounds, part = divmod(turns, self.parts)
        return part, rounds * self.turn + within


@dataclass(frozen=True)
class Sequential:
    """Stills up to one position, and videos from there on."""

    stills: Weighted
    videos: Weighted
    switch: int

    @classmethod
    def of(cls, parts: Sequence[Part], *, switch: int) -> Self:
        """Splits the parts by their kind. Both kinds must be there."""
        if {part.kind for part in parts} != {"stills", "videos"}:
            raise ShardSetError(
                f"--schedule sequential needs stills and videos, and this data holds only {parts[0].kind}. "
                "Give a mix of both, or another --schedule."
            )
        stills, videos = (
            Weighted([part.weight if part.kind == kind else 0 for part in parts])
            for kind in ("stills", "videos")
        )
        return cls(stills, videos, switch)

    def __getitem__(self, position: int) -> tuple[int, int]:
        return self.stills[position] if position < self.switch else self.videos[position - self.switch]
