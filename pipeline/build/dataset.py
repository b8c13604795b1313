"""Builds one dataset: finds its files, fills the shards that are missing, and publishes the set."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pipeline.build.fill import ShardJob
from pipeline.build.options import SHARD_SIZES, BuildOptions
from pipeline.build.plan import describe_videos, files_of, hash_inputs, plan_shards, shard_fingerprint
from pipeline.build.reuse import earlier_estimates, estimate_keys
from pipeline.build.shard_tasks import fill_shards, head_start_for_shards
from pipeline.build.video_files import add_video_files
from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.flow.methods import choose_method
from pipeline.report.card import dataset_card
from pipeline.shardset.limits import MAX_SHARD_SAMPLES
from pipeline.shardset.output import OutputFolder, SampleId, claim, sample_ids
from pipeline.shardset.reader import LocatedPart
from pipeline.shardset.schema import FORMAT, OWN_PROTOCOL, Listing, Origin, Part, Shard, sample_key
from pipeline.shardset.storage.stores import LocalStore
from pipeline.sources.folders import DEPTH_MAPS, FLOW_FILES, Folder
from pipeline.sources.frame_order import ALONE
from pipeline.sources.items import Inventory
from pipeline.sources.manifest import Description
from pipeline.sources.outcomes import refuse_known_faults, report, settle_faults
from pipeline.sources.pairing import take_inventory, with_companions
from pipeline.sources.pictures import BadFile
from pipeline.sources.roots import Location


def build_dataset(
    name: str, dataset: Description, locations: Sequence[Location], out: Path, options: BuildOptions
) -> Listing:
    """Builds the shards that `out` lacks, publishes the set, and returns its listing."""
    dataset = dataset.overridden_by(vars(options))
    options = replace(options, depth_kind=dataset.depth_kind, maps_made_on=dataset.maps_made_on)
    options = _with_own_flow(options, locations).applied_to(dataset.kind)
    shard_size = options.shard_size or SHARD_SIZES[dataset.kind]
    if shard_size > MAX_SHARD_SAMPLES:
        raise UserError(f"--shard-size {shard_size} is over the limit of {MAX_SHARD_SAMPLES:,}.")
    given = filter(None, [options.depth_from, options.flow_from])
    inventory = take_inventory(dataset, locations, without=[out, *given])
    if not inventory.video_files:
        if (dataset.mask_every or 1) > 1:
            raise UserError("--mask-every counts a video file's frames. Name these masks like their images.")
        _check_files(inventory, options)
    method = choose_method(options)
    stated = dataset.model_dump(include={"masks_drawn_on", "mask_every"}, exclude_none=True)
    stated |= {"keep_empty": "yes"} if dataset.keep_empty else {}
    stated |= {
        side: ",".join(values)
        for side in ("object", "background")
        if (values := getattr(dataset.reading, side))
    }
    origin = Origin(
        dataset=dataset.dataset,
        split=dataset.split,
        credit=dataset.credit,
        terms=dataset.terms,
        protocol=dataset.protocol,
        estimator=method.record(),
        settings={"mask_encoding": dataset.mask_encoding, "shard_size": shard_size}
        | {name: str(value) for name, value in stated.items()},
        seed=options.seed,
    )
    with claim(out) as output, ExitStack() as stack:
        _refuse_other_settings(output, name, origin)
        if inventory.video_files:
            stack.callback(shutil.rmtree, output.scratch / "frames", ignore_errors=True)
            add_video_files(inventory, output.scratch / "frames", dataset)
            _check_files(inventory, options)
        shard_items = plan_shards(dataset.kind, inventory.items, shard_size)
        if not output.fingerprints:  # so every shard is missing, whatever the hashes will be
            stack.enter_context(head_start_for_shards(shard_items, method, output.scratch, options))
        hashes, stamps = hash_inputs(inventory, method)
        if not options.prune:
            planned = (
                SampleId(sample_key(at.source), hashes[at.image], bool(at.label))
                for at in inventory.items
                if not at.fault
            )
            output.refuse_losses(name, planned, describe_videos(inventory, hashes))
        jobs, keys = [], estimate_keys(inventory.items, method, hashes)
        for number, items in enumerate(shard_items):
            slot = output.slot(name, number, shard_fingerprint(number, items, origin, method, hashes))
            own_stamps = {file: stamps[file] for item in items for file in files_of(item, method)}
            own_keys = {item.source: keys[item.source] for item in items} if keys else {}
            jobs.append(ShardJob(slot, items, method, options.seed, own_stamps, own_keys))
        shards = _finish(name, jobs, output, options)
        report(inventory, {bad.source for shard in shards for bad in shard.skipped})
        _check_contents(shards, options, dataset.keep_empty)

        present = {piece.name for shard in shards for piece in shard.videos}
        videos = [video for video in describe_videos(inventory, hashes) if video.name in present]
        labelled = sum(shard.labelled for shard in shards)
        partial = dataset.published.shortfall(videos=len(videos), labelled=labelled)
        origin = origin.model_copy(update={"partial": partial, "protocol": _protocol(dataset, output)})
        part = Part(name=name, kind=dataset.kind, weight=1, origin=origin, videos=videos, shards=shards)
        listing = Listing(format=FORMAT, parts=[part])
        if not options.prune and part.skipped:
            output.refuse_losses(name, sample_ids(LocatedPart(LocalStore(out / name), part)), videos)
        output.publish(listing, dataset_card(listing))
    return listing


def _protocol(dataset: Description, output: OutputFolder) -> str | None:
    """A set that was built with no protocol keeps none, so that its scores stay as they were."""
    stays = dataset.kind == "stills" or (output.parts and not output.parts[0].origin.protocol)
    return dataset.protocol or (None if stays else OWN_PROTOCOL)


def _with_own_flow(options: BuildOptions, locations: Sequence[Location]) -> BuildOptions:
    """A dataset that comes with flow pictures needs no model, unless one is asked for."""
    flows = locations[0].flows
    if not flows or options.chooses_motion:
        return options
    note(f"Flow comes from {flows}. To estimate it anew, name a model.")
    return replace(options, flow_from=flows)


def _check_files(inventory: Inventory, options: BuildOptions) -> None:
    if not inventory.items:
        raise UserError("The folders hold no image with a mask. Check the paths.")
    if options.depth_from:
        inventory.items = with_companions(
            inventory.items, Folder(options.depth_from, DEPTH_MAPS), "depth map"
        )
    if options.flow_from:
        inventory.items = with_companions(
            inventory.items, Folder(options.flow_from, FLOW_FILES), "flow picture"
        )
    elif options.motion == "flow":
        inventory.items = [
            replace(item, fault=item.fault or BadFile(item.image, ALONE))
            if item.video and not item.neighbours and inventory.videos[item.video].frames > 1
            else item
            for item in inventory.items
        ]
    if not options.skip_bad:
        refuse_known_faults(inventory, inventory.items)
    if inventory.without_image:
        note(f"Labels with no image, which are left out: {len(inventory.without_image):,}.")


def _refuse_other_settings(output: OutputFolder, name: str, origin: Origin) -> None:
    if not output.parts:
        return
    if (names := [part.name for part in output.parts]) != [name]:
        raise output.refusal(f"a set of {' and '.join(names)}, not {name}")
    old, new = output.parts[0].origin.build_settings(), origin.build_settings()
    differences = [
        f"{key} {_brief(old.get(key))}, not {_brief(new.get(key))}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if differences:
        raise output.refusal(f"a set built with other settings ({'; '.join(differences)})")


def _brief(setting: object) -> str:
    text = str(setting)
    return text[:12] if len(text) == 64 else text  # a hash


def _finish(name: str, jobs: list[ShardJob], output: OutputFolder, options: BuildOptions) -> list[Shard]:
    finished = [output.finished(job.slot) for job in jobs]
    missing = [job for job, shard in zip(jobs, finished, strict=True) if shard is None]
    samples = sum(len(job.items) for job in jobs)
    note(f"{name}: {samples:,} samples; {len(missing)} of {len(jobs)} shards to build.")
    output.refuse_if_in_use(job.slot for job in missing)
    if missing and missing[0].keys and (earlier := earlier_estimates(output.folder, output.parts)):
        missing = [
            replace(job, earlier={source: earlier[key] for source, key in job.keys.items() if key in earlier})
            for job in missing
        ]
        note(f"Samples that need the model: {sum(len(job.items) - len(job.earlier) for job in missing):,}.")
    filled = iter(fill_shards(missing, options) if missing else [])
    return [shard or next(filled) for shard in finished]


def _check_contents(shards: list[Shard], options: BuildOptions, keep_empty: bool) -> None:
    faults = [f"{bad.source}: {bad.reason}" for shard in shards for bad in shard.skipped]
    settle_faults(faults, options.skip_bad)
    if not any(shard.labelled for shard in shards):
        raise UserError("No labelled sample is left. Fix the files named above.")
    if not keep_empty and all(shard.empty_masks == shard.labelled for shard in shards):
        raise UserError(
            "Every mask is empty. Check the masks, and --object, --background or --mask-encoding; "
            "or give --keep-empty for a set of negatives."
        )
    if all(shard.full_masks == shard.labelled for shard in shards):
        raise UserError(
            "Every mask is all object. List the object's values as --object, or give --background."
        )
