"""Times two ways of doing one job, and says what came of it."""

import math
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch

from pipeline.common.errors import UserError

Output = TypeVar("Output")


class Lap(NamedTuple, Generic[Output]):
    rate: float  # items a second, in the best round
    output: Output  # of the first round


Plain = TypeVar("Plain")
Ours = TypeVar("Ours")


def race(
    plain: Callable[[], Plain], ours: Callable[[], Ours], *, items: int, rounds: int = 2
) -> tuple[Lap[Plain], Lap[Ours]]:
    """They take turns, so that a busy host slows both. Taking the best round leaves out warming up."""
    plains, ourses = zip(*((_lap(plain, items), _lap(ours, items)) for _ in range(rounds)), strict=True)
    best_plain, best_ours = (max(lap.rate for lap in laps) for laps in (plains, ourses))
    return Lap(best_plain, plains[0].output), Lap(best_ours, ourses[0].output)


def _lap(work: Callable[[], Output], items: int) -> Lap[Output]:
    started = time.perf_counter()
    output = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Lap(items / (time.perf_counter() - started), output)


class Cost(NamedTuple):
    wall: float
    cpu: float  # of all threads and processes


def cost_of(*command: object, cwd: Path | None = None) -> Cost:
    """Runs a command, and returns the seconds that it took."""
    before = os.times()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    if done.returncode:
        raise UserError(f"A command failed:\n{done.stderr}")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(after.elapsed - before.elapsed, cpu)


def largest_gap(ours: Any, theirs: Any) -> float:
    return float(np.abs(np.asarray(ours, float) - np.asarray(theirs, float)).max())


@dataclass(frozen=True, kw_only=True)
class Result:
    work: str
    unit: str
    plain: float  # units a second
    ours: float
    gap: float  # between the two outputs
    most_gap: float
    gap_in: str
    remark: str = ""

    @property
    def agrees(self) -> bool:
        return math.isfinite(self.gap) and self.gap <= self.most_gap

    def __str__(self) -> str:
        return (
            f"{self.work}: {self.ours / self.plain:.2f} times\n"
            f"    {self.ours:.4g} {self.unit} a second against {self.plain:.4g}. {self.remark}\n"
            f"    Apart by {self.gap:.2g} {self.gap_in} (at most {self.most_gap:.2g})."
        )


@dataclass(frozen=True)
class Timing:
    """A whole command, which has no baseline."""

    command: str
    items: int
    unit: str
    seconds: float
    remark: str = ""
    agrees = True

    def __str__(self) -> str:
        return f"{self.command}: {self.seconds:.1f} s for {self.items:,} {self.unit}. {self.remark}"
