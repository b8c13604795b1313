"""What `build NAME` and `mix` do with their arguments."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from pipeline.build.dataset import build_dataset
from pipeline.build.options import BuildOptions
from pipeline.common.console import note, one_line
from pipeline.common.errors import UserError
from pipeline.flow.methods import choose_method
from pipeline.report.card import dataset_card
from pipeline.shardset.mix import combine, estimator_notes, write_mix
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import LISTING, Kind, Listing
from pipeline.sources.download import download
from pipeline.sources.manifest import DatasetManifest, Description, MixManifest, load_manifest
from pipeline.sources.roots import Location, default_root, locate

_DATA = Path("data")
_SHARDS = Path("shards")
_OWN_FOLDERS: dict[str, Kind] = {"stills": "stills", "videos": "videos"}


def build(target: str, options: BuildOptions) -> None:
    """Builds `stills`, `videos`, a manifest that ships, or a manifest file."""
    name = _part_name(options.name) if options.name else _set_name(target)
    out = options.out or _SHARDS / name
    if target in _OWN_FOLDERS:
        _build_own_folders(name, _OWN_FOLDERS[target], out, options)
        return
    manifest = load_manifest(target)
    if options.images or options.masks:
        raise UserError(
            f"{target} finds its own folders under --root. For yours, use `build stills` or `build videos`."
        )
    if isinstance(manifest, MixManifest):
        _build_mix(manifest, out, options)
    else:
        root = options.root or default_root(_DATA, _set_name(target), manifest.dataset)
        _download_if_missing([(manifest, root)], options)
        announce(out, build_dataset(name, manifest, locate(manifest, root), out, options))


def mix(sets: Sequence[str | Path], weights: Sequence[Fraction] | None, out: Path, *, prune: bool) -> None:
    """Writes the mix of complete sets, and prints what it holds."""
    if len(sets) < 2:
        raise UserError("A mix takes two sets or more.")
    announce(out, write_mix(combine(list(map(ShardSet, sets)), weights), out, dataset_card, prune=prune))


def _build_own_folders(name: str, kind: Kind, out: Path, options: BuildOptions) -> None:
    if not options.images or not (options.masks or options.keep_empty) or options.root:
        raise UserError(
            f"`build {kind}` takes --images DIR and --masks DIR, and no --root. "
            "For a set of negatives, give --keep-empty in place of --masks."
        )
    location, options = Location(options.images, options.masks), options.for_own_files()
    announce(out, build_dataset(name, Description(dataset=kind, kind=kind), [location], out, options))


def _build_mix(manifest: MixManifest, out: Path, options: BuildOptions) -> None:
    """Each part is the set of its name beside the mix; the root is the folder of the parts' roots."""
    for option in ("flow_from", "depth_from", "name", "credit", "terms"):
        if getattr(options, option):
            raise UserError(
                f"--{option.replace('_', '-')} belongs to one dataset. Build that part by itself first."
            )
    folders, missing = [], []
    for target in manifest.parts:
        name, part = _set_name(target), load_manifest(target)
        if isinstance(part, MixManifest):
            raise UserError(f"The part {target} is itself a mix. Combine mixes with `flowshards mix`.")
        folders.append(folder := out.parent / name)
        if (folder / LISTING).exists():
            _check_part(ShardSet(folder), part)
            note(f"Taking {folder} as it is.")
        else:
            root = default_root(options.root or _DATA, name, part.dataset)
            missing.append((name, part, root, folder))
    _download_if_missing([(part, root) for _, part, root, _ in missing], options)
    located = [(name, part, locate(part, root), folder) for name, part, root, folder in missing]
    for name, part, locations, folder in located:
        announce(folder, build_dataset(name, part, locations, folder, options))
    mix(folders, [Fraction(weight) for weight in manifest.parts.values()], out, prune=options.prune)


def _download_if_missing(datasets: Sequence[tuple[DatasetManifest, Path]], options: BuildOptions) -> None:
    """Only into the default root: one that the user names and that is not there is more likely a slip."""
    if options.root:
        return
    missing = [
        (manifest, root) for manifest, root in datasets if manifest.archives and not any(root.glob("*"))
    ]
    for manifest, _ in missing:  # a model that cannot be had is reported first
        choose_method(replace(options, motion=options.motion_for(manifest.kind)))
    for manifest, root in missing:
        download(manifest, root)


def _check_part(shard_set: ShardSet, manifest: DatasetManifest) -> None:
    """Keeps validation videos out of a training mix, whatever a folder is called."""
    held = [(part.origin.dataset, part.origin.split) for part in shard_set.parts]
    if held != [(manifest.dataset, manifest.split)]:
        described = " and ".join(f"{dataset} ({split or 'no split'})" for dataset, split in held)
        raise UserError(
            f"{shard_set} holds {described}, not {manifest.dataset} ({manifest.split or 'no split'}). "
            "Move it away, and the mix will build that part."
        )


def _set_name(target: str) -> str:
    return _part_name(Path(target).stem)


def _part_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-_")[:80] or "set"


def announce(out: Path, listing: Listing) -> None:
    """Prints what a complete set holds."""
    print(f"{out} is complete.")
    for part in listing.parts:
        weight = f"; weight {part.weight}" if listing.parts[1:] else ""
        print(one_line(f"  {part.name}: {part.contents}; {part.origin.estimator}{weight}"))
    for line in estimator_notes(listing.parts):
        note(f"Note: {line}")
