"""What `flow` does: writes the flow of unlabelled photos and videos, named as `--flow-from` reads it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.build.encoding import encode_flow
from pipeline.common.console import note, progress_bar
from pipeline.common.errors import UserError, some_of
from pipeline.common.files import refuse_used
from pipeline.common.threads import in_threads
from pipeline.flow import FlowMaker
from pipeline.flow.frames import Flow, InputFrame
from pipeline.flow.inputs import open_input, read_frame
from pipeline.motion import MotionParams
from pipeline.shardset.schema import DEPTH, FLOW
from pipeline.sources.folders import PICTURES, VIDEO_FILES, Folder, portable
from pipeline.sources.pictures import BadFile, Picture
from pipeline.sources.videos import timing_of


class _Job(NamedTuple):
    name: str  # in the output folder: a still's file, or a video's folder
    path: Path
    is_still: bool


def write_flow(
    inputs: Sequence[Path], out: Path, maker: FlowMaker, *, stills: bool, raw: bool, seed: int
) -> None:
    """Writes every input's flow. One that cannot be read is named, and the others are finished first."""
    refuse_used(out)
    jobs = [job for path in inputs for job in _jobs(path, stills, alone=not inputs[1:])]
    if twice := [
        name for name, count in Counter((job.name, job.is_still) for job in jobs).items() if count > 1
    ]:
        raise UserError(
            f"Several inputs are called {some_of([name for name, _ in twice])}. Give them one at a time."
        )
    still_jobs, video_jobs = [job for job in jobs if job.is_still], [job for job in jobs if not job.is_still]
    faults: list[BadFile] = []

    def photos() -> Iterator[InputFrame]:
        for job in still_jobs:
            try:
                params = MotionParams.for_source(seed, job.name + job.path.suffix)  # as in a build
                yield replace(read_frame(job.name, job.path), params=params)
            except BadFile as fault:
                faults.append(fault)

    with progress_bar(None if video_jobs else len(jobs), "frame") as bar:

        def write(results: Iterable[tuple[InputFrame, Flow]]) -> None:
            for _ in in_threads(partial(_write, out, raw), results):
                bar.update()

        if still_jobs:
            write(maker.run(photos(), "stills"))
        for job in video_jobs:
            try:
                frames = (
                    replace(frame, name=str(Path(job.name, frame.name)))
                    for frame in open_input(job.path).frames
                )
                write(maker.run(frames, "videos"))
            except BadFile as fault:
                faults.append(fault)
    for each in faults:
        note(f"  {each}")
    print(f"Wrote {bar.n:,} flow pictures to {out}.")
    if faults:
        raise UserError(
            f"Inputs that cannot be used, named above: {len(faults):,}. For photos, add --stills."
        )


def _jobs(path: Path, stills: bool, *, alone: bool) -> Iterator[_Job]:
    """A single input's names start at the output folder, and those of several under each one's name."""
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path.")
    if not path.is_dir():
        is_still = path.suffix.lower() in PICTURES and (stills or timing_of(path).frames == 1)
        yield _Job("" if alone and not is_still else portable(path.stem), path, is_still)
        return
    top = Path() if alone else Path(portable(path.resolve().name))
    pictures, videos = Folder(path), Folder(path, VIDEO_FILES)
    if not (pictures.files or videos.files):
        raise UserError(f"{path} holds no pictures and no videos. Check the path.")
    yield from (_Job(str(top / name), file, False) for name, files in videos.files.items() for file in files)
    if stills:
        yield from (
            _Job(str(top / name), file, True) for name, files in pictures.files.items() for file in files
        )
    else:
        for name, frames in pictures.by_video().items():
            yield _Job(str(top / name), next(iter(frames.values()))[0].parent, False)


def _write(out: Path, raw: bool, result: tuple[InputFrame, Flow]) -> None:
    frame, flow = result
    height, width, _ = frame.rgb.shape
    members, _ = encode_flow(flow, (width, height))
    files = {f"{frame.name}.jpg": members[FLOW]}
    if raw and not isinstance(flow, Picture) and (vectors := flow.vectors) is not None:
        files[f"{frame.name}.flo"] = (
            b"PIEH" + np.array([width, height], "<i4").tobytes() + vectors.astype("<f4").tobytes()
        )
    if raw and DEPTH in members:
        files[f"depth/{frame.name}.png"] = members[DEPTH]
    for name, data in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(data)
