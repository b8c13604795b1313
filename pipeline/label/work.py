"""Labels one video or a few stills. This is `label`'s unit of work, and it knows nothing of Dask."""

import hashlib
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pipeline.common.outputs import Draft
from pipeline.estimators import load_once
from pipeline.estimators.sam import Sam
from pipeline.label.frames import FrameReader
from pipeline.label.plan import Unit
from pipeline.label.segment import Frame, segment
from pipeline.sources.cuts import is_cut
from pipeline.sources.items import Item
from pipeline.sources.labels.marks import marked_png
from pipeline.sources.labels.mask_files import labelled_by
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.regions import DrawnLabel, Regions
from pipeline.sources.pictures import BadFile, Picture


class Scores(NamedTuple):
    """How far a mask that SAM made can be trusted."""

    confidence: float
    fill: float
    is_empty: bool


@dataclass
class Labelled:
    """What came of a unit. Its masks go by their images' names, and its faults by their sources."""

    name: str
    drafts: dict[str, Draft] = field(default_factory=dict)
    scores: dict[str, Scores | None] = field(default_factory=dict)  # None for a given mask
    faults: dict[str, str] = field(default_factory=dict)


def label_units(
    units: Sequence[Unit], sam: Sam, scratch: Path, device: str, on_progress: Callable[[int], object]
) -> list[Labelled]:
    """Writes a draft of each mask into `scratch`."""
    work = _Work(units, sam.size, scratch, on_progress)
    frames = (frame for unit in units for frame in (work.video if unit.frames[1:] else work.still)(unit))
    for item, mask, confidence, fill in segment(load_once(sam, device), frames):
        work.write(item, mask, str(sam), Scores(round(confidence, 4), round(fill, 4), not mask.any()))
    return work.results


def runs_of(shot: Sequence[int], anchors: Collection[int]) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Gives each frame to its nearest anchor. Yields each anchor with those before, backwards, and after."""
    places = [place for place, index in enumerate(shot) if index in anchors]
    ends = [0, *((one + other) // 2 + 1 for one, other in pairwise(places)), len(shot)]
    for place, (start, stop) in zip(places, pairwise(ends), strict=False):
        yield shot[start : place + 1][::-1], shot[place + 1 : stop]


class _Work:
    """Yields the frames that need the model, and meanwhile records the given masks and the faults."""

    def __init__(self, units: Sequence[Unit], side: int, scratch: Path, progress: Callable[[int], object]):
        self.results = [Labelled(unit.name) for unit in units]
        self._of = {
            item.source: at for unit, at in zip(units, self.results, strict=True) for item in unit.frames
        }
        self._side, self._scratch, self._progress = side, scratch, progress

    def still(self, unit: Unit) -> Iterator[Frame]:
        for _, picture, regions in self._usable(unit):
            if regions and regions.boxes:
                yield Frame.of(unit.frames[0], picture, self._side, regions)

    def video(self, unit: Unit) -> Iterator[Frame]:
        shots, anchors = self._survey(unit)
        reader = FrameReader(unit)

        def followers(indices: Sequence[int], pictures: Iterable[Picture]) -> Iterator[Frame]:
            for index, picture in zip(indices, pictures, strict=True):
                frame = Frame.of(unit.frames[index], picture, self._side)
                yield frame._replace(starts_track=index == indices[0])

        for shot in shots:
            self._progress(len(shot) if anchors.keys().isdisjoint(shot) else 0)
            for backwards, after in runs_of(shot, anchors):
                if backwards[1:] or after or anchors[backwards[0]]:
                    item, pictures = unit.frames[backwards[0]], reader.backwards(backwards, self._scratch)
                    picture = next(pictures)
                    yield Frame.of(item, picture, self._side, _regions_of(item, picture))
                    yield from followers(backwards[1:], pictures)
                    yield from followers(after, map(reader.read, after))

    def write(self, item: Item, mask: Mask, model: str | None, scores: Scores | None = None) -> None:
        data, result = marked_png(mask, model), self._of[item.source]
        (path := self._scratch / f".{uuid.uuid4().hex}.draft").write_bytes(data)
        result.drafts[item.name] = Draft(item.name, path, hashlib.sha256(data).hexdigest())
        result.scores[item.name] = scores
        self._progress(1)

    def _survey(self, unit: Unit) -> tuple[list[list[int]], dict[int, bool]]:
        """Returns each shot's anchors and unlabelled frames, and for each anchor whether it has boxes."""
        shots: list[list[int]] = []
        anchors, before = {}, None
        for index, picture, regions in self._usable(unit):
            rgb = picture.rgb()
            if before is None or is_cut(before, rgb):
                shots.append([])
            if regions and (regions.boxes or regions.mask.any()):
                anchors[index] = bool(regions.boxes)
            if not regions or index in anchors:
                shots[-1].append(index)
            before = rgb
        return shots, anchors

    def _usable(self, unit: Unit) -> Iterator[tuple[int, Picture, Regions | None]]:
        reader = FrameReader(unit)
        for index, item in enumerate(unit.frames):
            try:
                if item.fault:
                    raise item.fault
                picture = reader.read(index)
                regions = _regions_of(item, picture)
                if regions and not regions.boxes:
                    self.write(item, regions.mask, labelled_by(item.label))
            except BadFile as fault:
                self._of[item.source].faults[item.source] = f"{fault.path.name} {fault.reason}"
                self._progress(1)
            else:
                yield index, picture, regions


def _regions_of(item: Item, picture: Picture) -> Regions | None:
    if isinstance(item.label, DrawnLabel):
        return item.label.regions(picture)
    return Regions(item.label.mask(picture), []) if item.label else None
