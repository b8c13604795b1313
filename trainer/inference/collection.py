"""What `predict` does: segments any number of videos and photos, as far as that is still to do."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

from av import VideoFrame

from pipeline.common.console import note, printable, progress_bar
from pipeline.common.files import SCRATCH
from pipeline.common.threads import in_threads, usable_threads
from pipeline.flow.finding import Faults, find_sources
from pipeline.flow.frames import InputFrame
from pipeline.flow.inputs import Inputs, Video, open_inputs, read_photos
from trainer.inference.ledger import Ledger
from trainer.inference.output import MASKS, Output, is_written
from trainer.inference.overlay import OverlayVideo, as_video_frame, draw_overlay
from trainer.inference.segment import Prediction
from trainer.inference.segmenter import Segmenter

_PIXELS_IN_A_GROUP = 4 * 10**8

Result = tuple[InputFrame, Prediction | None]  # None where the frame's files are written already


def predict_all(
    segmenter: Segmenter, paths: Sequence[Path], out: Path, wanted: Sequence[str], *, stills: bool | None
) -> None:
    """Writes every input's results. One that cannot be used is named, and the others are finished."""
    faults = Faults()
    outputs = {source: Output(source, out, wanted) for source in find_sources(paths, out, stills, faults)}
    settings = {kind: segmenter.settings(kind) for kind in {source.kind for source in outputs}}
    ledger = Ledger(out, list(outputs.values()), settings)
    inputs = open_inputs((output.source for output in ledger.pending), stills, faults)
    if summary := _summary(inputs, done=len(outputs) - len(ledger.pending)):
        note(f"Inputs: {summary}")
    if kinds := {source.kind for source in chain(inputs.photos, inputs.videos)}:
        segmenter.prepare(kinds, inputs.frames or 0)
        with ledger.claim(), progress_bar(inputs.frames, "frame") as bar:
            _write_photos(segmenter, [outputs[source] for source in inputs.photos], faults, bar.update)
            for source, video in inputs.videos.items():
                with faults.skipping():
                    _write_video(segmenter, video, outputs[source], bar.update)
    if len(outputs) > 1:
        print(printable(f"Results: {out}"))
    elif only := next(filter(Output.is_complete, outputs.values()), None):
        print(printable(f"Masks: {only.folder / MASKS}\nOverlay: {only.overlay}"))
    faults.raise_if_any()


def _summary(inputs: Inputs, done: int) -> str:
    folders = sum(source.path.is_dir() for source in inputs.videos)
    counts = {
        "photos": len(inputs.photos),
        "video files": len(inputs.videos) - folders,
        "folders taken as a video's frames": folders,
        "done already": done,
    }
    return "; ".join(f"{what}: {count:,}" for what, count in counts.items() if count)


def _write_photos(
    segmenter: Segmenter, outputs: Sequence[Output], faults: Faults, advance: Callable[[], object]
) -> None:
    by_name = {output.source.name: output for output in outputs}

    def write(result: Result) -> None:
        frame, output = result[0], by_name[result[0].name]
        mask = output.write(*result)
        if not is_written(output.overlay):
            output.save(draw_overlay(frame.rgb, mask)[..., ::-1], output.overlay)

    for photos in _in_groups(read_photos((output.source for output in outputs), faults.add)):
        for _ in in_threads(write, segmenter.predict(photos, "stills", faults.add), usable_threads()):
            advance()


def _in_groups(photos: Iterable[InputFrame]) -> Iterator[Iterator[InputFrame]]:
    """Cuts a stream lazily by its pixels. A GPU's batches would hold over a hundred photos at full size."""
    pixels = 0

    def group_of(photo: InputFrame) -> int:
        nonlocal pixels
        pixels += math.prod(photo.rgb.shape[:2])
        return pixels // _PIXELS_IN_A_GROUP

    return (group for _, group in groupby(photos, group_of))


def _write_video(segmenter: Segmenter, video: Video, output: Output, advance: Callable[[], object]) -> None:
    needs_overlay = not is_written(output.overlay)

    def write(result: Result) -> tuple[InputFrame, VideoFrame | None]:
        frame, prediction = result
        if not (prediction or needs_overlay):  # nothing needs its mask read back
            return frame, None
        mask = output.write(frame, prediction)
        return frame, as_video_frame(draw_overlay(frame.rgb, mask)) if needs_overlay else None

    with OverlayVideo(output.overlay, output.out / SCRATCH, output.source.path, video.rate) as overlay:
        for frame, picture in in_threads(write, _resumed(segmenter, video.frames, output), usable_threads()):
            if picture:
                overlay.add(picture, frame.seconds, frame.pixel_shape)
            advance()
        if needs_overlay:
            overlay.finish()


def _resumed(segmenter: Segmenter, frames: Iterable[InputFrame], output: Output) -> Iterator[Result]:
    """Yields a video's frames. The models start at the first that lacks a file."""
    coming, before = iter(frames), deque[InputFrame](maxlen=2)
    for frame in coming:
        if output.lacks(frame.name):
            # The frame before is a neighbour in the clip, and may in turn take its flow from the one before.
            if len(before) == 2 and not before[1].follows(before[0]):
                before.popleft()
            yield from islice(segmenter.predict(chain(before, [frame], coming), "videos"), len(before), None)
            return
        before.append(frame)
        yield frame, None
