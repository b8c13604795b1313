"""What `flow` does: writes the flow of unlabelled photos and videos, named as `--flow-from` reads it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.build.encoding import encode_flow
from pipeline.common.console import progress_bar
from pipeline.common.outputs import OwnedFolder
from pipeline.common.threads import in_threads
from pipeline.flow import FlowMaker
from pipeline.flow.finding import Faults, find_sources
from pipeline.flow.frames import Flow, InputFrame
from pipeline.flow.inputs import open_inputs, read_photos
from pipeline.motion import MotionParams
from pipeline.shardset.schema import DEPTH, FLOW
from pipeline.sources.pictures import Picture


def write_flow(paths: Sequence[Path], folder: OwnedFolder, maker: FlowMaker, *, stills: bool | None) -> None:
    """Writes every input's flow. One that cannot be used is reported, and the others are finished."""
    faults, options, out = Faults(), maker.options, folder.path
    inputs = open_inputs(find_sources(paths, out, stills, faults), stills, faults)

    maker.prepare(source.kind for source in (*inputs.photos, *inputs.videos))

    def with_params(photo: InputFrame) -> InputFrame:
        source = photo.name + photo.path.suffix  # as in a build
        return replace(photo, params=MotionParams.for_source(options.seed, source))

    with progress_bar(inputs.frames, "frame") as bar:

        def write(results: Iterable[tuple[InputFrame, Flow]]) -> None:
            for _ in in_threads(partial(_write, folder, options.raw), results):
                bar.update()

        if inputs.photos:
            write(maker.run(map(with_params, read_photos(inputs.photos, faults.add)), "stills", faults.add))
        for video in inputs.videos.values():
            with faults.skipping():
                write(maker.run(video.frames, "videos"))
    print(f"Wrote {bar.n:,} flow pictures to {out}.")
    faults.raise_if_any()


def _write(folder: OwnedFolder, raw: bool, result: tuple[InputFrame, Flow]) -> None:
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
    folder.commit([folder.draft(name, data) for name, data in files.items()])
