"""What `predict` does: segments any number of videos and photos, as far as that is still to do."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from av import VideoFrame

from pipeline.common.console import note, progress_bar
from pipeline.common.files import SCRATCH
from pipeline.common.threads import in_threads, usable_threads
from pipeline.flow.finding import Faults, find_sources
from pipeline.flow.frames import InputFrame
from pipeline.flow.inputs import Video, count_pictures, open_source, read_photos
from trainer.inference.ledger import Ledger
from trainer.inference.output import Output, is_written
from trainer.inference.overlay import OverlayVideo, as_video_frame, draw_overlay
from trainer.inference.segment import Prediction
from trainer.inference.segmenter import Segmenter

Result = tuple[InputFrame, Prediction | None]  # None where the frame's files are written already


def predict_all(
    segmenter: Segmenter, paths: Sequence[Path], out: Path, wanted: Sequence[str], *, stills: bool | None
) -> None:
    """Writes every input's results. One that cannot be used is named, and the others are finished."""
    faults = Faults()
    outputs = [Output(source, out, wanted) for source in find_sources(paths, out, stills, faults)]
    kinds = {output.source.kind for output in outputs}
    ledger = Ledger(out, outputs, {kind: segmenter.settings(kind) for kind in kinds})
    if outputs:
        note(_summary(outputs, len(ledger.pending)))
    if ledger.pending:
        photos, videos = (
            [at for at in ledger.pending if at.source.kind == kind] for kind in ("stills", "videos")
        )
        total = count_pictures(output.source for output in ledger.pending)
        segmenter.prepare({output.source.kind for output in ledger.pending}, total or 0)
        with ledger.claim(), progress_bar(total, "frame") as bar:
            if photos:
                _write_photos(segmenter, photos, faults, bar.update)
            for output in videos:
                with faults.skipping():
                    video = open_source(output.source, trusted=stills is False)
                    _write_video(segmenter, video, output, bar.update)
    if outputs[1:]:
        print(f"Results: {out}")
    elif outputs and outputs[0].is_complete():
        print(f"Masks: {outputs[0].folder / 'masks'}\nOverlay: {outputs[0].overlay}")
    faults.raise_if_any()


def _summary(outputs: Sequence[Output], pending: int) -> str:
    counts = Counter(
        "photos"
        if kind == "stills"
        else "folders taken as a video's frames"
        if path.is_dir()
        else "video files"
        for path, kind, *_ in (output.source for output in outputs)
    )
    counts["done already"] = len(outputs) - pending
    return "Inputs: " + "; ".join(f"{what}: {count:,}" for what, count in counts.items() if count)


def _write_photos(
    segmenter: Segmenter, outputs: Sequence[Output], faults: Faults, advance: Callable[[], object]
) -> None:
    by_name = {output.source.name: output for output in outputs}

    def write(result: Result) -> None:
        frame, output = result[0], by_name[result[0].name]
        mask = output.write(*result)
        if not is_written(output.overlay):
            output.save(draw_overlay(frame.rgb, mask)[..., ::-1], output.overlay)

    frames = read_photos((output.source for output in outputs), faults.add)
    for _ in in_threads(write, segmenter.predict(frames, "stills", faults.add), usable_threads()):
        advance()


def _write_video(segmenter: Segmenter, video: Video, output: Output, advance: Callable[[], object]) -> None:
    needs_overlay = not is_written(output.overlay)

    def write(result: Result) -> tuple[InputFrame, VideoFrame | None]:
        frame, mask = result[0], output.write(*result)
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
