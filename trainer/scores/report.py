"""Scores averaged over each video's frames, and then over videos."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.common.errors import UserError, some_of
from trainer.scores.frames import FrameScore, Measures, false_alarms, precision_and_recall, share
from trainer.scores.measures import over_video
from trainer.scores.protocols import Protocol
from trainer.scores.worst import Worst

Row = dict[str, float | None]  # None where a share has nothing to count


@dataclass
class Report:
    """Collects one set's scores, video by video."""

    protocol: Protocol
    notes: list[str] = field(default_factory=list)
    partial: bool = False
    worst: Worst | None = None  # where pictures are wanted
    frames_per_second: float | None = None
    empty_frames: int = 0  # left out
    unscored: list[str] = field(default_factory=list)
    scored: dict[str, list[FrameScore]] = field(default_factory=dict)  # by video
    _measures: dict[str, Measures] = field(default_factory=dict)

    def add(self, video: str, frames: Sequence[FrameScore | None]) -> None:
        """Adds a video's frames within the protocol's ends. None is a frame left out for having no object."""
        scored = [frame for frame in frames if frame]
        self.empty_frames += len(frames) - len(scored)
        if not scored:
            self.unscored.append(video)
            return
        self.scored[video] = scored
        if self.protocol.is_soft:
            measures = _mean([frame.measures for frame in scored])
        else:
            row = {
                f"{measure}_{statistic}": value
                for measure in scored[0].measures
                for statistic, value in over_video([frame.measures[measure] for frame in scored]).items()
            }
            measures = ({"JF_mean": (row["J_mean"] + row["F_mean"]) / 2} if "F_mean" in row else {}) | row
        self._measures[video] = {**measures, **precision_and_recall(scored)}

    @property
    def frames(self) -> list[FrameScore]:
        return self._frames_of(self.scored)

    @property
    def refined(self) -> bool:
        """Whether SAM 2, which learnt from other labelled video, refined any of the scored masks."""
        return any(frame.refined for frame in self.frames)

    @property
    def videos(self) -> dict[str, Row]:
        return {video: self._row([video]) for video in self.scored}

    @property
    def classes(self) -> dict[str, Row]:
        members = defaultdict(list)
        for video in self.scored if self.protocol.by_class else ():
            if "/" in video:
                members[video.partition("/")[0]].append(video)
        return {name: self._row(videos) for name, videos in members.items()}

    def overall(self) -> Row:
        """Returns the means over videos, and the share of false alarms among all object-free frames."""
        if not self.scored:
            raise UserError(
                f"Nothing to score in {some_of(self.unscored)}: the {self.protocol.name} protocol leaves out "
                f"{self.protocol.leaves_out}. Add --all-frames."
            )
        return self._row(list(self.scored))

    def as_json(self) -> dict[str, Any]:
        """Returns what `--json` writes."""
        alarms, object_free = false_alarms(self.frames)
        return {
            **self.overall(),
            "protocol": self.protocol.name,
            "all_frames": self.protocol.all_frames,
            "frames": len(self.frames),
            "object_free_frames": object_free,
            "false_alarms": alarms,
            "empty_frames": self.empty_frames,
            "unscored": self.unscored,
            "notes": self.notes,
            "partial": self.partial,
            "refined": self.refined,
            **({"frames_per_second": self.frames_per_second} if self.frames_per_second else {}),
            **({"classes": self.classes} if self.protocol.by_class else {}),
            "videos": self.videos,
        }

    def _frames_of(self, videos: Iterable[str]) -> list[FrameScore]:
        return [frame for video in videos for frame in self.scored[video]]

    def _row(self, videos: Sequence[str]) -> Row:
        """The F curve's maximum is taken last, after all averaging."""
        row = {
            name.replace("_curve", "_max"): None if value is None else float(np.max(value))
            for name, value in _mean([self._measures[video] for video in videos]).items()
        }
        return row | {"false_alarm_rate": share(*false_alarms(self._frames_of(videos)))}


def _mean(members: Sequence[Measures]) -> Measures:
    """Averages each measure over the members that have it."""
    known = {name: [each[name] for each in members if each[name] is not None] for name in members[0]}
    return {name: np.mean(values, axis=0) if values else None for name, values in known.items()}
