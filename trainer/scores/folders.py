"""Scores a folder of predicted masks against a folder of true ones."""

import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pipeline.common.console import progress_bar
from pipeline.common.errors import UserError, some_of
from pipeline.common.threads import in_threads
from trainer.scores.frames import Comparison, compare
from trainer.scores.protocols import Protocol
from trainer.scores.report import Report
from trainer.scores.worst import Worst, scores_of


class Masks(typing.Protocol):
    """Masks by name, such as the pipeline's `MaskFolder`."""

    path: Path
    refined: set[str]

    def __contains__(self, name: str) -> bool: ...
    def find(self, name: str) -> Path: ...
    def read(self, name: str, *, soft: bool = False) -> NDArray[Any]: ...


def score_folders(
    predictions: Masks,
    truth: Masks,
    frames: Mapping[str, list[str]],
    protocol: Protocol,
    *,
    pictures: bool = False,
) -> Report:
    """Scores these frames of each video, as far as the protocol takes them.

    With `pictures`, the report keeps its worst frames.
    """
    videos = {video: protocol.within_ends(names) for video, names in frames.items()}
    report = Report(protocol, worst=Worst() if pictures else None)

    def read(name: str) -> tuple[NDArray[Any], NDArray[Any]] | None:
        true = truth.read(name)
        if protocol.drops_empty and not true.any():
            return None
        predicted = predictions.read(name, soft=protocol.is_soft)
        if predicted.shape != true.shape:
            ours, theirs = ("{1}x{0}".format(*mask.shape) for mask in (predicted, true))
            raise UserError(
                f"{predictions.find(name)} is {ours}, but its truth is {theirs}. Save it at that size."
            )
        return predicted, true

    def measure(name: str, masks: tuple[NDArray[Any], NDArray[Any]] | None) -> Comparison | None:
        return masks and compare(protocol, name, *masks, refined=name in predictions.refined)

    absent = (name for names in videos.values() for name in names if name not in predictions)
    if missing := [name for name in absent if not protocol.drops_empty or truth.read(name).any()]:
        raise UserError(
            f"{predictions.path} lacks predictions for {some_of(missing)}. "
            "Add them, or name the videos to score with --videos."
        )
    with progress_bar(sum(map(len, videos.values())), "frame") as bar:
        for video, names in videos.items():
            title = truth.path.resolve().name if video == "." else video
            report.add(title, scores_of(title, map(measure, names, in_threads(read, names)), report.worst))
            bar.update(len(names))
    return report
