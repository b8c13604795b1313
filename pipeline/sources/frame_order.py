"""Puts a folder's frames in the order of time, by their names, and finds the gaps between them."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate, pairwise
from pathlib import Path, PurePosixPath
from statistics import median_low

from pipeline.shardset.exported import exported_places
from pipeline.sources.folders import Folder
from pipeline.sources.pictures import BadFile

ALONE = (
    "has a gap in the frame numbers on both sides, so it has no flow; "
    "number the frames evenly or, if `export` wrote them, use `reflow` on the set"
)
_CLOCK = re.compile(r"(?<!\d)[0-2]\d([-_:.])[0-5]\d\1[0-5]\d")


def is_a_series(names: Sequence[str]) -> bool:
    """Whether these names are of one numbered series of frames."""
    return _numbered_places(names) is not None


def frame_places(names: Sequence[str], folder: Path) -> dict[str, int]:
    """Returns each name's place in its video, in order. A gap in the numbers leaves a place out.

    `names` are of pictures in `folder`, in natural order. Raises `BadFile` unless they are one series.
    """
    places = _exported_places(names, folder) or _numbered_places(names)
    if places is None:
        raise BadFile(
            folder,
            f"holds frames that are not one numbered series ({PurePosixPath(names[0]).name} to "
            f"{PurePosixPath(names[-1]).name}); give each video a folder of its own, with numbered frames",
        )
    return places


def _exported_places(names: Sequence[str], folder: Path) -> dict[str, int] | None:
    """An export of every tenth frame is evenly numbered, so only its record shows the gaps."""
    if exported_places(folder, ()) is None:
        return None
    files = Folder(folder, nested=False).files
    named = {files[PurePosixPath(name).name][0].name: name for name in names}
    places = exported_places(folder, named) or {}
    return {named[file]: places[file] for file in sorted(places, key=places.__getitem__)}


def _numbered_places(names: Sequence[str]) -> dict[str, int] | None:
    times = _times([PurePosixPath(name).name for name in names]) if names[1:] else [Decimal(0)] * len(names)
    if times is None or len(set(times)) < len(times):
        return None
    steps = [after - before for before, after in pairwise(sorted(times))]
    usual = median_low(steps) if steps else 0
    places = accumulate((1 if 2 * step <= 3 * usual else 2 for step in steps), initial=0)
    return dict(zip((name for _, name in sorted(zip(times, names, strict=True))), places, strict=False))


def _times(names: list[str]) -> list[Decimal] | None:
    """Reads the first number in which the names differ, with its decimals."""
    if all(map(_CLOCK.search, names)):
        rests = {re.sub(r"\d+", "", name) for name in names}
        return list(map(Decimal, range(len(names)))) if len(rests) == 1 else None
    pieces = [re.split(r"([0-9]+(?:\.[0-9]+)?)", name) for name in names]
    for place, column in enumerate(zip(*pieces, strict=False)):
        if len(set(column)) > 1:
            return list(map(Decimal, column)) if place % 2 else None
    return None
