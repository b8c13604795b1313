"""Scores a network, or a checkpoint, on shard sets."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from PIL import Image

from pipeline.common.console import progress_bar
from pipeline.common.errors import UserError
from pipeline.common.files import refuse_used
from pipeline.common.threads import in_threads
from pipeline.shardset.in_use import reading
from pipeline.shardset.reader import ShardSet
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.data.frames import Frame, FrameRef, list_videos
from trainer.data.workers import load_in_workers
from trainer.inference.runner import Runner
from trainer.inference.segment import Prediction, segment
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
    out: Path | None = None,
) -> dict[str, Report]:
    """Predicts and scores each set, and saves the masks under `out` if that is given."""
    if out:
        refuse_used(out)
    network, config = load_checkpoint(checkpoint)
    # Every set is checked before the first is scored.
    reports = {
        name: Report(
            protocol_of(shard_set, protocol, all_frames),
            notes=provenance_notes(config, shard_set, allow_overlap=allow_overlap),
            partial=any(part.origin.partial for part in shard_set.parts),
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

        def keep(folder: Path | None, soft: bool, name: str, prediction: Prediction) -> None:
            bar.update()
            if folder:
                _save_png(prediction.grey if soft else prediction.mask, folder, name)

        for name, report in reports.items():
            folder = out / name if out and len(sets) > 1 else out
            on_prediction = partial(keep, folder, report.protocol.is_soft)
            scored = score_videos(runner, list_videos(sets[name]), report.protocol, on_prediction)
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
) -> Scored:
    """Predicts and scores the labelled frames. `on_prediction` may be called from several threads."""

    def measure(result: tuple[Frame, Prediction]) -> tuple[str, Measures | None]:
        frame, prediction = result
        assert frame.truth is not None
        on_prediction(frame.name, prediction)
        predicted = prediction.grey if protocol.is_soft else prediction.mask
        return frame.video, measure_frame(protocol, predicted, frame.truth.numpy())

    needs_neighbours, hardware = len(runner.clip) > 1, runner.hardware
    listed = [frame for video in videos for frame in video if frame.labelled or needs_neighbours]
    scores, started = defaultdict(list), time.perf_counter()
    each: Callable[..., Iterator[Any]] = in_threads if hardware.is_gpu else map
    with load_in_workers(
        partial(FrameRef.load, size=runner.size), listed, workers=hardware.workers, pin=False
    ) as frames:
        for video, measures in each(measure, segment(runner, frames)):
            scores[video].append(measures)
            if until():
                break
    rate = sum(map(len, scores.values())) / (time.perf_counter() - started)
    return Scored({video: protocol.within_ends(frames) for video, frames in scores.items()}, rate)


def _save_png(pixels: NDArray[Any], folder: Path, name: str) -> None:
    file = folder / f"{name}.png"
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert("L").save(file, compress_level=3)
