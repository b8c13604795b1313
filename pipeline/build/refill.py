"""Fills one shard from another set's, with new flow. This is `reflow`'s unit of work."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.build.encoding import encode_flow
from pipeline.common.threads import THREADS, in_threads
from pipeline.estimators import load_once
from pipeline.flow.frames import Flow, InputFrame, Neighbours, SyntheticFlow
from pipeline.flow.methods import FlowMethod
from pipeline.motion import MotionParams
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.privacy import refuse_members
from pipeline.shardset.reader import LocatedPart, ShardReader
from pipeline.shardset.schema import DEPTH, IMAGE, MASK, Entry, SampleInfo, Shard, Skipped
from pipeline.shardset.writer import EncodedSample, ShardSlot, write_shard
from pipeline.sources.folders import portable
from pipeline.sources.pictures import BadFile

Position = tuple[int, int]  # a shard's number in its part, and a sample's in that shard


class Inputs(NamedTuple):
    """What a sample's flow needs beside its own image."""

    neighbours: tuple[tuple[int, Position], ...] = ()  # (+1, the next frame), then (-1, the one before)
    companion: Path | None = None  # its depth map or flow picture, where the user gives them
    fault: BadFile | None = None  # why it can have none, if the names alone show it


@dataclass(frozen=True)
class RefillJob:
    """All that a worker needs to make one shard."""

    slot: ShardSlot
    source: LocatedPart  # with no shards, since each job would carry them all
    shards: Mapping[int, Shard]  # its own, and those that hold its frames' neighbours
    inputs: list[Inputs]  # for each of its samples
    method: FlowMethod | None  # None keeps the stored depth
    seed: int


class _Sample(NamedTuple):
    entry: Entry
    info: SampleInfo
    pictures: dict[str, bytes]
    size: tuple[int, int]


def refill_shard(job: RefillJob, device: str, on_progress: Callable[[int], object]) -> Shard:
    """Writes the source shard's samples in their order. The record lists those that can have no flow."""
    return write_shard(job.slot, _samples(job, device, on_progress))


def _samples(
    job: RefillJob, device: str, on_progress: Callable[[int], object]
) -> Iterator[EncodedSample | Skipped]:
    each: Callable[..., Iterator[Any]] = map if device == "cpu" else in_threads
    reader_of = cache(lambda number: ShardReader(job.source.store, job.shards[number]))
    own, faults = job.shards[job.slot.number], list[Skipped]()
    reader: ShardReader = reader_of(job.slot.number)

    @lru_cache(maxsize=3 if device == "cpu" else 3 * THREADS)  # a frame is its neighbours' neighbour too
    def rgb_at(position: Position) -> Any:
        holder = reader_of(position[0])
        return np.asarray(picture_of(holder, holder.entries[position[1]], IMAGE))

    def neighbours(inputs: Inputs) -> Neighbours:
        return ((step, InputFrame("", rgb_at(position))) for step, position in inputs.neighbours)

    def prepare(number: int) -> tuple[_Sample, Any] | Skipped:
        entry, inputs = reader.entries[number], job.inputs[number]
        info = reader.info(entry)
        pictures = {name: reader.read(entry, name) for name in (IMAGE, *{MASK} & entry.members.keys())}
        refuse_members(job.source, entry, pictures)
        params = MotionParams.for_source(job.seed, info.source)
        if not job.method:
            depth = picture_of(reader, entry, DEPTH)
            return _Sample(entry, info, pictures, depth.size), SyntheticFlow(np.asarray(depth), params)
        rgb = rgb_at((job.slot.number, number))
        frame = InputFrame(info.source, rgb, companion=inputs.companion, params=params)
        try:
            if inputs.fault:
                raise inputs.fault
            return _Sample(entry, info, pictures, rgb.shape[1::-1]), job.method.prepare(
                frame, neighbours(inputs)
            )
        except BadFile as fault:
            whose = f"its file {portable(fault.path.name)}" if fault.path.is_absolute() else "the image"
            return Skipped(source=info.source, reason=f"{whose} {fault.reason}")

    def usable() -> Iterator[tuple[_Sample, Any]]:
        for outcome in each(prepare, range(len(reader.entries))):
            if isinstance(outcome, Skipped):
                faults.append(outcome)
            else:
                yield outcome

    flows = usable()
    if job.method:
        flows = job.method.estimate(job.method.model and load_once(job.method.model, device), flows, device)
    for sample in each(partial(_encode, reader, bool(own.empty_masks or own.full_masks)), flows):
        yield sample
        on_progress(1)
    yield from [*own.skipped, *faults]


def _encode(reader: ShardReader, has_blank_masks: bool, estimated: tuple[_Sample, Flow]) -> EncodedSample:
    (entry, info, pictures, size), flow = estimated
    made, motion = encode_flow(flow, size)
    # Most shards have no empty or full mask, and so need no decoding.
    extrema = picture_of(reader, entry, MASK).getextrema() if has_blank_masks and MASK in pictures else None
    return EncodedSample(
        info.model_copy(update={"motion": motion}),
        pictures | made,
        entry.content,
        empty_mask=extrema == (0, 0),
        full_mask=extrema == (255, 255),
        labelled_by=entry.labelled_by,
    )
