"""What `predict` does: segments any number of videos and photos, as far as that is still to do."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from pipeline.common.console import note, printable, progress_bar
from pipeline.common.opencv import import_opencv
from pipeline.common.outputs import Draft, OwnedFolder
from pipeline.common.tables import csv_bytes
from pipeline.common.threads import in_threads, usable_threads
from pipeline.flow.finding import Faults, Source, find_sources
from pipeline.flow.frames import InputFrame
from pipeline.flow.inputs import Inputs, Video, open_inputs, read_photos
from pipeline.sources.labels.mask_folder import MASKS
from trainer.inference.ledger import Job, Ledger
from trainer.inference.output import COLUMNS, CUTOUTS, Output, picture_of, png_of, row_of
from trainer.inference.overlay import draw_overlay
from trainer.inference.prediction import Result
from trainer.inference.segmenter import Segmenter
from trainer.inference.video_writer import OVERLAY, TRANSPARENT, VideoWriter

_PIXELS_IN_A_GROUP = 4 * 10**8


def predict_all(
    segmenter: Segmenter,
    paths: Sequence[Path],
    folder: OwnedFolder,
    kinds: Collection[str],
    *,
    stills: bool | None,
) -> None:
    """Writes every input's results. One that cannot be used is reported, and the others are finished."""
    faults, ledger, out = Faults(), Ledger(folder), folder.path
    sources, jobs, done = find_sources(paths, out, stills, faults), dict[Source, Job](), 0
    settings = {kind: segmenter.settings(kind) for kind in sorted({source.kind for source in sources})}
    for source in sources:
        with faults.skipping():
            if job := ledger.plan(
                Output(source, kinds), settings[source.kind], segmenter.rough.given_files(source)
            ):
                jobs[source] = job
            done += not job
    inputs = open_inputs(jobs, stills, faults)
    if summary := _summary(inputs, done):
        note(f"Inputs: {summary}")
    if pending := {source.kind for source in chain(inputs.photos, inputs.videos)}:
        segmenter.prepare(pending, inputs.frames or 0)
        with progress_bar(inputs.frames, "frame") as bar:
            for job, drafts in _draft_photos(segmenter, [jobs[at] for at in inputs.photos], folder, faults):
                ledger.commit(job, drafts)
                bar.update()
            for source, video in inputs.videos.items():
                with faults.skipping():
                    ledger.commit(
                        jobs[source], _draft_video(segmenter, video, jobs[source], folder, bar.update)
                    )
                folder.discard()
    if sources[1:]:
        print(printable(f"Results: {out}"))
    elif sources and not faults.paths:
        masks, overlay = out / sources[0].folder / MASKS, out / Output(sources[0], kinds).overlay
        print(printable(f"Masks: {masks}\nOverlay: {overlay}"))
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


def _draft_photos(
    segmenter: Segmenter, jobs: Sequence[Job], folder: OwnedFolder, faults: Faults
) -> Iterator[tuple[Job, list[Draft]]]:
    by_name = {job.output.source.name: job for job in jobs}

    def draft(result: Result) -> tuple[Job, list[Draft]]:
        (frame, prediction), job = result, by_name[result[0].name]
        drafts, _ = _draft_pictures(job, result, folder)
        if job.output.overlay not in job.kept:
            _, jpeg = import_opencv().imencode(".jpg", draw_overlay(frame.rgb, prediction.mask)[..., ::-1])
            drafts.append(folder.draft(job.output.overlay, jpeg.tobytes()))
        return job, drafts

    for photos in _in_groups(read_photos((job.output.source for job in jobs), faults.add)):
        yield from in_threads(draft, segmenter.predict(photos, "stills", faults.add), usable_threads())


def _in_groups(photos: Iterable[InputFrame]) -> Iterator[Iterator[InputFrame]]:
    """Cuts a stream lazily by its pixels. A GPU's batches would hold over a hundred photos at full size."""
    pixels = 0

    def group_of(photo: InputFrame) -> int:
        nonlocal pixels
        pixels += math.prod(photo.rgb.shape[:2])
        return pixels // _PIXELS_IN_A_GROUP

    return (group for _, group in groupby(photos, group_of))


def _draft_video(
    segmenter: Segmenter, video: Video, job: Job, folder: OwnedFolder, advance: Callable[[], object]
) -> list[Draft]:
    output = job.output
    formats = {output.overlay: OVERLAY} | (
        {output.cutout_video: TRANSPARENT} if CUTOUTS in output.kinds else {}
    )
    files = {name: folder.draft_path() for name in formats if name not in job.kept}

    def draft(result: Result) -> tuple[InputFrame, list[Draft], list[object], dict[str, Any]]:
        (frame, prediction), (drafts, pictures) = result, _draft_pictures(job, result, folder)
        shown = {
            name: draw_overlay(frame.rgb, prediction.mask) if name == output.overlay else pictures[CUTOUTS]
            for name in files
        }
        frame.seconds = frame.place / video.rate if frame.seconds is None else frame.seconds
        row = row_of(frame.name, frame.seconds, prediction)
        return frame, drafts, row, {name: formats[name].convert(shown[name]) for name in files}

    drafts, rows = [], []
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(VideoWriter(file, formats[name], output.source.path, video.rate))
            for name, file in files.items()
        }
        for frame, own, row, shown in in_threads(
            draft, segmenter.predict(video.frames, "videos"), usable_threads()
        ):
            drafts += own
            rows.append(row)
            for name, writer in writers.items():
                writer.add(
                    shown[name], None if output.source.path.is_dir() else frame.seconds, frame.pixel_shape
                )
            advance()
        for writer in writers.values():
            writer.finish()
    whole: dict[str, bytes | Path] = {output.table: csv_bytes(COLUMNS, rows), **files}
    return drafts + [folder.draft(name, content) for name, content in whole.items() if name not in job.kept]


def _draft_pictures(job: Job, result: Result, folder: OwnedFolder) -> tuple[list[Draft], dict[str, Any]]:
    """Returns the drafts of the PNGs that a frame lacks, and its pixels of each kind."""
    frame, prediction = result
    pictures = {kind: picture_of(kind, frame.rgb, prediction) for kind in sorted(job.output.kinds)}
    named = ((job.output.png(kind, frame.name), pixels) for kind, pixels in pictures.items())
    return [
        folder.draft(name, png_of(pixels, refined=prediction.refined))
        for name, pixels in named
        if name not in job.kept
    ], pictures
