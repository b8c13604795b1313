"""Scores a network, or a checkpoint, on shard sets."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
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
from trainer.scores.protocols import DEFAULT_PROTOCOL, Protocol, find_protocol
from trainer.scores.provenance import provenance_notes
from trainer.scores.report import Measures, Report, measure_frame


class Scored(NamedTuple):
    """Each video's measures, and the rate at which they came."""

    videos: dict[str, Sequence[Measures | None]]  # within the protocol's ends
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
) -> dict[str, Report]:
    """Predicts and scores each set, and saves the masks under `out` if that is given."""
    network, config = load_checkpoint(checkpoint)
    # Every set is checked before the first is scored.
    reports = {
        name: Report(
            protocol_of(shard_set, protocol, all_frames),
            notes=provenance_notes(config, shard_set, allow_overlap=allow_overlap),
            partial=any(part.origin.partial for part in shard_set.parts),
            refined=refiner is not None,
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
            scored = score_videos(runner, videos, report.protocol, on_prediction, refiner=refiner)
            report.frames_per_second = scored.frames_per_second
            for video, frames in scored.videos.items():
                report.add(video, frames)
    return reports


def protocol_of(shard_set: ShardSet, name: str | None = None, all_frames: bool = False) -> Protocol:
    """Returns the named protocol, or else the set's own."""
    own = {part.origin.protocol or DEFAULT_PROTOCOL for part in shard_set.parts}
    if not name and len(own) > 1:
        raise UserError(
            f"The parts of {shard_set} have the protocols {' and '.join(sorted(own))}. "
            "Score each part's own set, or give --protocol."
        )
    stills = all(part.kind == "stills" for part in shard_set.parts)
    return find_protocol(name or min(own), all_frames=all_frames or stills)


def score_videos(
    runner: Runner,
    videos: Sequence[Sequence[FrameRef]],
    protocol: Protocol,
    on_prediction: Callable[[str, Prediction], None] = lambda name, prediction: None,
    until: Callable[[], bool] = lambda: False,
    refiner: Refiner | None = None,
) -> Scored:
    """Predicts and scores the labelled frames. `on_prediction` may be called from several threads."""

    def measure(result: tuple[StoredFrame, Prediction]) -> tuple[str, Measures | None]:
        frame, prediction = result
        assert frame.truth is not None
        on_prediction(frame.name, prediction)
        predicted = prediction.grey if protocol.is_soft else prediction.mask
        return frame.video or frame.name, measure_frame(protocol, predicted, frame.truth)

    scores, started = defaultdict(list), time.perf_counter()
    each: Callable[..., Iterator[Any]] = in_threads if runner.hardware.is_gpu else map
    with closing(predict_stored(runner, videos, refiner)) as predicted:
        for video, measures in each(measure, predicted):
            scores[video].append(measures)
            if until():
                break
    rate = sum(map(len, scores.values())) / (time.perf_counter() - started)
    return Scored({video: protocol.within_ends(frames) for video, frames in scores.items()}, rate)
