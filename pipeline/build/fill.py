"""Fills one shard. This is a build's unit of work, and it knows nothing of Dask."""

import hashlib
import heapq
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pipeline.build.encoding import encode_flow, png, upright_jpeg
from pipeline.build.plan import Stamp, shared_stamp
from pipeline.build.reuse import Earlier, Reused, read_reused
from pipeline.common.errors import UserError, some_of
from pipeline.common.threads import in_threads
from pipeline.estimators import load_once
from pipeline.flow.frames import Flow, InputFrame, Neighbours, SyntheticFlow
from pipeline.flow.methods import FlowMethod
from pipeline.motion import MotionParams
from pipeline.shardset.schema import DEPTH, IMAGE, MASK, SampleInfo, Shard, Skipped
from pipeline.shardset.writer import EncodedSample, ShardSlot, write_shard
from pipeline.sources.folders import VIDEO_FILES, portable
from pipeline.sources.items import Item
from pipeline.sources.labels.mask_files import labelled_by
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.pictures import BadFile, Picture


@dataclass(frozen=True)
class ShardJob:
    """All that a worker needs to fill one shard."""

    slot: ShardSlot
    items: list[Item]
    method: FlowMethod
    seed: int
    stamps: dict[Path, Stamp]  # of its files, when they were hashed for its fingerprint
    keys: dict[str, str]  # of each sample's model output, by source
    earlier: dict[str, Earlier] = field(default_factory=dict)  # those that the complete set holds, likewise


class _Decoded(NamedTuple):
    item: Item
    image: Picture
    mask: Mask | None


def fill_shard(job: ShardJob, device: str, on_progress: Callable[[int], object]) -> Shard:
    """Writes every usable sample; the shard's record lists the others."""
    return write_shard(job.slot, _samples(job, device, on_progress))


def _samples(
    job: ShardJob, device: str, on_progress: Callable[[int], object]
) -> Iterator[EncodedSample | Skipped]:
    # Threads decode and encode while a GPU works. On a CPU, other workers have the other cores.
    each: Callable[..., Iterator[Any]] = map if device == "cpu" else in_threads
    faults: list[Skipped] = []

    reused = read_reused(job.slot.folder, job.earlier)

    def usable(items: list[Item]) -> Iterator[tuple[_Decoded, Any]]:
        for outcome in each(lambda item: _decode(item, job, reused.get(item.source)), items):
            if isinstance(outcome, Skipped):
                faults.append(outcome)
            else:
                yield outcome

    streams = [usable([item for item in job.items if item.source in reused])]
    if new := [item for item in job.items if item.source not in reused]:
        model = job.method.model and load_once(job.method.model, device)
        streams.append(job.method.estimate(model, usable(new), device))
    places = {item.source: place for place, item in enumerate(job.items)}
    in_order = heapq.merge(*streams, key=lambda result: places[result[0].item.source])
    for sample in each(partial(_encode, job), in_order):
        yield sample
        on_progress(1)
    yield from sorted(faults, key=lambda fault: places[fault.source])
    if changed := [file for file, stamp in job.stamps.items() if shared_stamp(file) != stamp]:
        raise UserError(f"These files changed during the build: {some_of(changed)}. Run it again.")
    on_progress(len(faults))


def _decode(item: Item, job: ShardJob, reused: Reused | None) -> tuple[_Decoded, Any] | Skipped:
    try:
        if item.fault:
            raise item.fault
        image = item.read(item.image)
        filmed = item.as_filmed(image)
        decoded = _Decoded(item, image, item.label.mask(filmed) if item.label else None)
        params = MotionParams.for_source(job.seed, item.source)
        if reused and reused.member == DEPTH:  # coloured again, since a renamed still has other motion
            return decoded, SyntheticFlow(
                np.asarray(Image.open(io.BytesIO(reused.data), formats=["PNG"])), params
            )
        if reused:
            return decoded, reused
        frame = InputFrame(item.name, image.rgb(), filmed, item.companion, params)
        return decoded, job.method.prepare(frame, _neighbours(item))
    except BadFile as fault:
        return _skipped(item, fault)


def _neighbours(item: Item) -> Neighbours:
    """Reads each only when it is asked for."""
    for step, path in item.neighbours:
        try:
            yield step, InputFrame(path.name, item.read(path).rgb())
        except BadFile:
            yield step, None


def _skipped(item: Item, fault: BadFile) -> Skipped:
    """Names a file by the end of its path, since a listing holds no absolute one."""
    if fault.path == item.image:
        kind = "video" if item.image.suffix.lower() in VIDEO_FILES else "image"
        return Skipped(source=item.source, reason=f"the {kind} {fault.reason}")
    role = {item.image.parent: "folder", item.label and item.label.path: "mask"}.get(fault.path, "file")
    return Skipped(source=item.source, reason=f"its {role} {portable(fault.path.name)} {fault.reason}")


def _encode(job: ShardJob, estimated: tuple[_Decoded, Flow | Reused]) -> EncodedSample:
    (item, image, mask), flow = estimated
    if isinstance(flow, Reused):
        pictures, motion = {flow.member: flow.data}, flow.motion
    else:
        pictures, motion = encode_flow(flow, image.image.size)
    pictures[IMAGE] = upright_jpeg(image)
    if mask is not None:
        pictures[MASK] = png(mask * np.uint8(255))
    info = SampleInfo(
        source=item.source,
        width=image.image.width,
        height=image.image.height,
        split=item.split,
        video=item.video,
        frame=item.frame,
        motion=motion,
    )
    content = hashlib.sha256(image.data).hexdigest()
    return EncodedSample(
        info,
        pictures,
        content,
        empty_mask=mask is not None and not mask.any(),
        full_mask=mask is not None and bool(mask.all()),
        estimate=job.keys.get(item.source),
        labelled_by=labelled_by(item.label),
    )
