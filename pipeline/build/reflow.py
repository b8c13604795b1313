"""Makes a new set from another's images and masks, with other depth, other flow or another seed."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from posixpath import commonpath, dirname, relpath, splitext

from pipeline.build.distribute import Task, run_tasks
from pipeline.build.options import BuildOptions
from pipeline.build.plan import BUILD_VERSION
from pipeline.build.refill import Inputs, Position, RefillJob, refill_shard
from pipeline.build.shard_tasks import needs_of_shards
from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.common.files import sha256_of
from pipeline.common.threads import in_threads
from pipeline.flow.methods import EstimatedFlow, FlowMethod, choose_method
from pipeline.flow.options import USER_FLOW_MAX_SIDE
from pipeline.report.card import dataset_card
from pipeline.shardset.in_use import reading
from pipeline.shardset.output import OutputFolder, claim
from pipeline.shardset.privacy import outgoing
from pipeline.shardset.reader import LocatedPart, ShardReader, ShardSet
from pipeline.shardset.schema import FORMAT, IMAGE, Entry, Listing, Origin, Part, Reflow, Shard
from pipeline.shardset.storage.stores import LocalStore
from pipeline.sources.folders import DEPTH_MAPS, FLOW_FILES, Folder
from pipeline.sources.items import Item
from pipeline.sources.pairing import with_companions
from pipeline.sources.pictures import BadFile

_ALONE = "has neither the frame before it nor the one after in this set, so it can have no optical flow"


@dataclass(frozen=True)
class _Plan:
    """What becomes of one part."""

    located: LocatedPart
    origin: Origin
    method: FlowMethod | None = None  # None keeps the stored depth
    inputs: Sequence[list[Inputs]] = ()  # for each shard's samples; none where the part stays as it is
    fingerprints: Sequence[str] = ()


def reflow_set(source: ShardSet, out: Path, options: BuildOptions, seed: int | None) -> Listing:
    """Makes the shards that `out` lacks, publishes the set, and returns its listing.

    A part keeps its seed unless one is given, and its depth or flow unless the options concern it.
    """
    _check(source, out, options)
    with reading(source):
        plans = [_plan(source, located, options, seed) for located in source.located]
        if not any(plan.inputs for plan in plans):
            raise UserError(
                f"These options change nothing in {source}. --seed and --depth-model apply to stills, and "
                "to videos with --motion depth; --flow-model applies to videos."
            )
        if not options.skip_bad:  # what the names alone show is said now, not after hours of work
            faults = (each.fault for plan in plans for shard in plan.inputs for each in shard)
            _settle([str(fault) for fault in faults if fault], options)
        folder = source.store.path if isinstance(source.store, LocalStore) else None
        with claim(out, [folder, options.depth_from, options.flow_from]) as output:
            _refuse_another_set(output, plans, options)
            listing = Listing(format=FORMAT, parts=[_make_part(plan, output, options) for plan in plans])
            output.publish(listing, dataset_card(listing))
    return listing


def _check(source: ShardSet, out: Path, options: BuildOptions) -> None:
    if isinstance(source.store, LocalStore) and out.resolve().is_relative_to(source.store.path.resolve()):
        raise UserError(f"--out must be a new folder outside {source}, which stays as it is.")
    if source.parts[1:] and (options.depth_from or options.flow_from):
        raise UserError(
            "--depth-from and --flow-from belong to one dataset. Use them on each part's own set."
        )
    if options.maps_made_on:
        raise UserError("A set's pictures are upright, and maps must fit them so. Leave out --maps-made-on.")


def _plan(source: ShardSet, located: LocatedPart, options: BuildOptions, seed: int | None) -> _Plan:
    store, part = located
    if isinstance(store, LocalStore):  # a worker may have another current folder
        located = LocatedPart(LocalStore(store.path.absolute()), part)
    method, old = _method(part, options, seed), part.origin
    seed = old.seed if seed is None else seed
    if not method and (old.estimator.kind == "flow" or seed == old.seed):
        return _Plan(located, _without_names(old))
    reflow = Reflow(source=part.name, identity=source.identity, estimator=old.estimator)
    estimator = method.record() if method else old.estimator
    origin = _without_names(old).model_copy(
        update={"estimator": estimator, "seed": seed, "reflows": [*old.reflows, reflow]}
    )
    if options.depth_from or options.flow_from:
        inputs = _given_files(located, options)
    elif isinstance(method, EstimatedFlow):
        inputs = _true_neighbours(located)
    else:
        inputs = [[Inputs()] * shard.samples for shard in part.shards]
    fingerprints = [_fingerprint(part, number, origin, each) for number, each in enumerate(inputs)]
    return _Plan(located, origin, method, inputs, fingerprints)


def _method(part: Part, options: BuildOptions, seed: int | None) -> FlowMethod | None:
    """Returns how a part gets new depth or flow, or None if it keeps its own."""
    named = {
        "depth": options.depth_model or options.depth_from or options.depth_kind,
        "flow": options.flow_model or options.flow_weights or options.flow_max_side is not None,
    }
    own = part.origin.estimator
    if options.flow_from:
        motion = "flow"
    elif part.kind == "stills":
        motion = "depth"
    else:
        motion = options.motion or ("depth" if options.depth_from else "flow" if named["flow"] else own.kind)
    asked = named[motion] or options.flow_from or (part.kind == "videos" and options.motion)
    if not asked and (any(named.values()) or options.motion or seed is not None):
        return None
    if options.flow_max_side is None:
        side = own.settings.get("flow_max_side", USER_FLOW_MAX_SIDE)
        options = replace(options, flow_max_side=side if isinstance(side, int) else 0)
    return choose_method(replace(options, motion=motion).for_kind(part.kind))


def _without_names(origin: Origin) -> Origin:
    """Earlier releases listed what a selection withheld."""
    selections = [each.without_names() if each.rest else each for each in origin.selections]
    return origin.model_copy(update={"selections": selections})


def _true_neighbours(located: LocatedPart) -> list[list[Inputs]]:
    """Pairs each frame with those just before and after it in its video, in whichever shard they lie."""
    shards, origin = [shard.entries for shard in located.shards()], located.part.origin
    positions: dict[object, Position] = {
        (entry.video, entry.frame): (number, at)
        for number, entries in enumerate(shards)
        for at, entry in enumerate(entries)
    }
    single = {video.name for video in located.part.videos if video.frames == 1}
    built_with = origin.reflows[0].estimator if origin.reflows else origin.estimator
    # A build that paired no frames may have been given every tenth, and counted those as 0, 1, 2.
    was_paired = built_with.kind == "flow" and built_with.name != "given"

    def inputs(entry: Entry) -> Inputs:
        near = tuple(
            (step, at)
            for step in (1, -1)
            if (at := positions.get((entry.video, (entry.frame or 0) + step)))
            and (was_paired or abs(_number_in_name(entry) - _number_in_name(shards[at[0]][at[1]])) <= 1)
        )
        if near or entry.video in single:
            return Inputs(near)
        return Inputs(fault=BadFile(Path(f"Frame {entry.frame} of {entry.video}"), _ALONE))

    return [list(map(inputs, entries)) for entries in shards]


def _number_in_name(entry: Entry) -> int:
    """A key ends in its source's name and a hash, which spares reading each sample's JSON."""
    numbers = re.findall(r"\d+", entry.key.rpartition("-")[0][-48:])
    return int(numbers[-1]) if numbers else 0


def _given_files(located: LocatedPart, options: BuildOptions) -> list[list[Inputs]]:
    """Finds each sample's depth map or flow, by the names that a build of its dataset would look for."""
    infos = [shard.info(entry) for shard in located.shards() for entry in shard.entries]
    top = commonpath(dirname(info.source) for info in infos) or "."
    items = []
    for info in infos:
        name = f"{info.video}/{PurePosixPath(info.source).name}" if info.video else relpath(info.source, top)
        items.append(
            Item(info.source, splitext(name)[0], None, Path(info.source), None, info.video, info.frame)
        )
    if options.depth_from:
        items = with_companions(items, Folder(options.depth_from, DEPTH_MAPS), "depth map")
    elif options.flow_from:
        items = with_companions(items, Folder(options.flow_from, FLOW_FILES), "flow picture")
    inputs = (Inputs((), item.companion, item.fault) for item in items)
    return [[next(inputs) for _ in range(shard.samples)] for shard in located.part.shards]


def _fingerprint(part: Part, number: int, origin: Origin, inputs: list[Inputs]) -> str:
    """Hashes all that decides a shard. The origin holds the source set's identity."""
    given = [sha256_of(each.companion) if each.companion else bool(each.fault) for each in inputs]
    decisive = [BUILD_VERSION, part.name, number, origin.build_settings(), given]
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()


def _refuse_another_set(output: OutputFolder, plans: Sequence[_Plan], options: BuildOptions) -> None:
    planned = {plan.located.part.name: plan.origin.build_settings() for plan in plans}
    if output.parts and {part.name: part.origin.build_settings() for part in output.parts} != planned:
        raise output.refusal("another set, or one made with other options")
    ours = {
        (plan.located.part.name, each)
        for plan in plans
        for each in plan.fingerprints or [shard.fingerprint for shard in plan.located.part.shards]
    }
    # Given files may have been mended since, which changes their shards' fingerprints.
    if not output.parts and not output.fingerprints <= ours and not (options.depth_from or options.flow_from):
        raise output.refusal("another, unfinished set")


def _make_part(plan: _Plan, output: OutputFolder, options: BuildOptions) -> Part:
    old = plan.located.part
    if not plan.inputs:
        note(f"{old.name}: kept as it is, with {old.origin.estimator}.")
        list(in_threads(partial(output.take, old.name, fetch=outgoing(plan.located)), old.shards))
        return old.model_copy(update={"origin": plan.origin})
    shards = _make_shards(plan, output, options)
    before = {skipped.source for skipped in old.skipped}
    skipped = [each for shard in shards for each in shard.skipped if each.source not in before]
    _settle([f"{each.source}: {each.reason}" for each in skipped], options)
    if not any(shard.labelled for shard in shards):
        raise UserError(f"No labelled sample of {old.name} is left. Its videos can take --motion depth.")
    present = {piece.name for shard in shards for piece in shard.videos}
    videos = [video for video in old.videos if video.name in present]
    origin, labelled = plan.origin, sum(shard.labelled for shard in shards)
    if labelled < old.labelled:  # so that a score on it is not taken for one on the whole dataset
        shortfall = f"{labelled:,} of {old.labelled:,} labelled samples could be given new flow"
        origin = origin.model_copy(update={"partial": "; ".join(filter(None, [origin.partial, shortfall]))})
    return old.model_copy(update={"origin": origin, "videos": videos, "shards": shards})


def _make_shards(plan: _Plan, output: OutputFolder, options: BuildOptions) -> list[Shard]:
    store, part = plan.located
    source, jobs = LocatedPart(store, part.model_copy(update={"shards": [], "videos": []})), []
    for number, (inputs, fingerprint) in enumerate(zip(plan.inputs, plan.fingerprints, strict=True)):
        needed = {number, *(at[0] for each in inputs for _, at in each.neighbours)}
        slot, shards = output.slot(part.name, number, fingerprint), {at: part.shards[at] for at in needed}
        jobs.append(RefillJob(slot, source, shards, inputs, plan.method, plan.origin.seed))
    finished = [output.finished(job.slot) for job in jobs]
    missing = [job for job, shard in zip(jobs, finished, strict=True) if shard is None]
    note(f"{part.name}: {part.samples:,} samples; {len(missing)} of {len(jobs)} shards to make.")
    if not missing:
        return list(filter(None, finished))
    output.refuse_if_in_use(job.slot for job in missing)
    needs = needs_of_shards(plan.method, _largest_area(plan.located), output.scratch)
    made = iter(
        run_tasks([Task(partial(refill_shard, job), len(job.inputs)) for job in missing], needs, options)
    )
    for job in missing:
        if _fingerprint(part, job.slot.number, plan.origin, job.inputs) != job.slot.fingerprint:
            raise UserError(f"Files in {options.depth_from or options.flow_from} changed. Run this again.")
    return [shard or next(made) for shard in finished]


def _largest_area(located: LocatedPart) -> int:
    """Estimates it from one image, of the shard with the most bytes for each sample."""
    shard = max(located.part.shards, key=lambda shard: shard.samples and shard.tar.size / shard.samples)
    reader = ShardReader(located.store, shard)
    info = reader.info(max(reader.entries, key=lambda entry: entry.members.get(IMAGE, (0, 0))[1]))
    return info.width * info.height


def _settle(faults: list[str], options: BuildOptions) -> None:
    for fault in faults:
        note(f"  {fault}")
    if faults and not options.skip_bad:
        raise UserError(
            f"Samples with no flow, listed above: {len(faults):,}. Add --skip-bad to leave them out, "
            "or choose other motion: --motion depth needs no neighbours."
        )
