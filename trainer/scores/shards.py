"""Scores a network, or a checkpoint, on shard sets."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.console import progress_bar
from pipeline.common.errors import UserError
from pipeline.common.outputs import OwnedFolder
from pipeline.common.threads import in_threads
from pipeline.shardset.in_use import reading
from pipeline.shardset.reader import ShardSet
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.data.frames import FrameRef, list_videos
from trainer.inference.output import png_of
from trainer.inference.path import Refiner
from trainer.inference.prediction import Prediction
from trainer.inference.runner import Runner
from trainer.inference.stored import StoredFrame, predict_stored
from trainer.runtime.hardware import Hardware
from trainer.runtime.memory import explain_out_of_memory
from trainer.scores.frames import Comparison, FrameScore, compare
from trainer.scores.protocols import Protocol, find_protocol
from trainer.scores.provenance import provenance_notes
from trainer.scores.report import Report
from trainer.scores.worst import Worst, scores_of

_UNRECORDED = "davis"  # the protocol of a listing that has none, as in every release


class Scored(NamedTuple):
    """Each video's scores, and the rate at which they came."""

    videos: dict[str, list[FrameScore | None]]  # within the protocol's ends
    frames_per_second: float


def score_checkpoint(
    checkpoint: Path,
    sets: Mapping[str, ShardSet],
    hardware: Hardware,
    *,
    protocol: str | None = None,
    all_frames: bool = False,
    allow_overlap: bool = False,
    refiner: Refiner | None = None,
    out: OwnedFolder | None = None,
    pictures: bool = False,
) -> dict[str, Report]:
    """Predicts and scores each set, and saves the masks under `out` if that is given.

    With `pictures`, each report keeps its worst frames.
    """
    network, config = load_checkpoint(checkpoint)
    # Every set is checked before the first is scored.
    reports = {
        name: Report(
            protocol_of(shard_set, protocol, all_frames),
            notes=provenance_notes(config, shard_set, allow_overlap=allow_overlap),
            partial=any(part.origin.partial for part in shard_set.parts),
            worst=Worst() if pictures else None,
        )
        for name, shard_set in sets.items()
    }
    labelled = sum(part.labelled for shard_set in sets.values() for part in shard_set.parts)
    with (
        progress_bar(labelled, "frame") as bar,
        explain_out_of_memory("Free some memory, or change --device."),
        ExitStack() as stack,
    ):
        for shard_set in sets.values():
            stack.enter_context(reading(shard_set))
        runner = Runner(network, config.architecture.size, hardware)
        runner.expect(labelled)
        if refiner:
            refiner.load(labelled)

        def keep(prefix: str, soft: bool, name: str, prediction: Prediction) -> None:
            bar.update()
            if out:
                pixels = prediction.grey if soft else prediction.mask * np.uint8(255)
                out.write(f"{prefix}{name}.png", png_of(pixels, refined=prediction.refined))

        for name, report in reports.items():
            on_prediction = partial(keep, f"{name}/" if len(sets) > 1 else "", report.protocol.is_soft)
            videos = list_videos(sets[name], config.recipe.get("still_flow", "stored"))
            scored = score_videos(
                runner,
                videos,
                report.protocol,
                on_prediction,
                refiner=refiner,
                worst=report.worst,
            )
            report.frames_per_second = scored.frames_per_second
            for video, frames in scored.videos.items():
                report.add(video, frames)
    return reports


def protocol_of(shard_set: ShardSet, name: str | None = None, all_frames: bool = False) -> Protocol:
    """Returns the named protocol, or else that of the set's videos. Stills alone are all scored."""
    videos = [part for part in shard_set.parts if part.kind == "videos"]
    own = {part.origin.protocol or _UNRECORDED for part in videos or shard_set.parts}
    if not name and len(own) > 1:
        raise UserError(
            f"The parts of {shard_set} have the protocols {' and '.join(sorted(own))}. "
            "Score each part's own set, or give --protocol."
        )
    return find_protocol(name or min(own), all_frames=all_frames or not videos)


def score_videos(
    runner: Runner,
    videos: Sequence[Sequence[FrameRef]],
    protocol: Protocol,
    on_prediction: Callable[[str, Prediction], None] = lambda name, prediction: None,
    until: Callable[[], bool] = lambda: False,
    refiner: Refiner | None = None,
    worst: Worst | None = None,
) -> Scored:
    """Predicts and scores the labelled frames. `on_prediction` may be called from several threads."""
    places = [range(sum(frame.labelled for frame in video)) for video in videos]
    within_ends = [place in protocol.within_ends(own) for own in places for place in own]

    def measure(result: tuple[bool, tuple[StoredFrame, Prediction]]) -> tuple[str, list[Comparison | None]]:
        """Returns the frame's video, and no comparison if the frame is at one of its ends."""
        counts, (frame, prediction) = result
        assert frame.truth is not None
        on_prediction(frame.name, prediction)
        video = frame.video or frame.name
        if not counts or (protocol.drops_empty and not frame.truth.any()):
            return video, [None] if counts else []
        predicted = prediction.grey if protocol.is_soft else prediction.mask
        return video, [
            compare(protocol, frame.name, predicted, frame.truth, refined=prediction.refined, rgb=frame.rgb)
        ]

    scores: dict[str, list[FrameScore | None]] = defaultdict(list)
    started = time.perf_counter()
    each: Callable[..., Iterator[Any]] = in_threads if runner.hardware.is_gpu else map
    with closing(predict_stored(runner, videos, refiner)) as predicted:
        measured = takewhile(lambda _: not until(), each(measure, zip(within_ends, predicted, strict=True)))
        for video, own in groupby(measured, lambda result: result[0]):
            scores[video] += scores_of(video, (frame for _, frames in own for frame in frames), worst)
    return Scored(scores, len(within_ends) / (time.perf_counter() - started))
