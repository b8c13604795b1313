"""Scores averaged over each video's frames, and then over videos."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.common.errors import UserError, some_of
from trainer.scores.measures import Mask, contour_accuracy, over_video, region_similarity
from trainer.scores.protocols import Protocol

Measures = Mapping[str, Any]  # numbers, and the curve `F_curve`
Row = dict[str, float]


def measure_frame(protocol: Protocol, predicted: NDArray[Any], truth: Mask) -> Measures | None:
    """Scores a mask [H, W], or for a soft protocol 8-bit confidence. None for a frame that is left out."""
    if protocol.drops_empty and not truth.any():
        return None
    if protocol.is_soft:
        from trainer.scores.saliency import saliency_measures  # slow to import

        return saliency_measures(predicted, truth)
    region = {"J": region_similarity(predicted, truth)}
    return region if protocol.measures == "J" else {**region, "F": contour_accuracy(predicted, truth)}


@dataclass
class Report:
    """Collects one set's scores, video by video."""

    protocol: Protocol
    frames: int = 0
    empty_frames: int = 0  # left out
    unscored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    partial: bool = False
    refined: bool = False  # by SAM 2, which learnt from other labelled video
    frames_per_second: float | None = None
    _videos: dict[str, Measures] = field(default_factory=dict)

    def add(self, video: str, frames: Sequence[Measures | None]) -> None:
        """Adds a video's measures, for the frames within the protocol's ends."""
        scored = [frame for frame in frames if frame]
        self.frames += len(scored)
        self.empty_frames += len(frames) - len(scored)
        if not scored:
            self.unscored.append(video)
        elif self.protocol.is_soft:
            self._videos[video] = _mean(scored)
        else:
            row = {
                f"{measure}_{statistic}": value
                for measure in scored[0]
                for statistic, value in over_video([frame[measure] for frame in scored]).items()
            }
            both = {"JF_mean": (row["J_mean"] + row["F_mean"]) / 2} if "F_mean" in row else {}
            self._videos[video] = both | row

    @property
    def videos(self) -> dict[str, Row]:
        return {video: _row(measures) for video, measures in self._videos.items()}

    @property
    def classes(self) -> dict[str, Row]:
        members = defaultdict(list)
        for video, measures in self._videos.items() if self.protocol.by_class else ():
            if "/" in video:
                members[video.partition("/")[0]].append(measures)
        return {name: _row(_mean(videos)) for name, videos in members.items()}

    def overall(self) -> Row:
        """Returns the means over videos."""
        if not self._videos:
            dropped = (
                "each video's first and last frame" if self.protocol.drops_ends else "frames with no object"
            )
            raise UserError(
                f"Nothing to score in {some_of(self.unscored)}: the {self.protocol.name} protocol leaves out "
                f"{dropped}. Add --all-frames."
            )
        return _row(_mean(list(self._videos.values())))

    def as_json(self) -> dict[str, Any]:
        """Returns what `--json` writes."""
        facts = {name: value for name, value in vars(self).items() if name != "_videos" and value is not None}
        classes = {"classes": self.classes} if self.protocol.by_class else {}
        protocol = {"protocol": self.protocol.name, "all_frames": self.protocol.all_frames}
        return {**self.overall(), **facts, **protocol, **classes, "videos": self.videos}


def _mean(members: Sequence[Measures]) -> Measures:
    return {name: np.mean([member[name] for member in members], axis=0) for name in members[0]}


def _row(measures: Measures) -> Row:
    """The F curve's maximum is taken last, after all averaging."""
    return {name.replace("_curve", "_max"): float(np.max(value)) for name, value in measures.items()}
