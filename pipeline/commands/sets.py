"""The commands that work on a complete set; `copy` and `inspect` take a model too."""

import re
from pathlib import Path
from textwrap import indent
from typing import Any

import click
from click import IntRange, argument, option

from pipeline.common import cli
from pipeline.common.console import note, one_line, progress_bar, table
from pipeline.common.errors import UserError, some_of
from pipeline.common.outputs import claim_file
from pipeline.report.card import dataset_card
from pipeline.report.export import export_set
from pipeline.report.facts import facts_of, videos_of
from pipeline.report.model_card import model_card, model_facts, usage
from pipeline.shardset.errors import REMEDY
from pipeline.shardset.mix import estimator_notes
from pipeline.shardset.models import is_model
from pipeline.shardset.publish import copy_set
from pipeline.shardset.publish_model import copy_model, open_model
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.scenes import has_separation
from pipeline.shardset.schema import LISTING, Selection
from pipeline.shardset.select import select_set
from pipeline.shardset.storage.addresses import open_store
from pipeline.shardset.storage.cache import Cache
from pipeline.shardset.storage.errors import MissingFile, StorageError
from pipeline.shardset.storage.stores import LocalStore
from pipeline.shardset.verify import unlisted_tars, verify_shards

_set_argument = argument("location", metavar="SET")
_set_or_model_argument = argument("location", metavar="SET|RUN")


def _set_unless_model(location: str, cache: Cache | None = None) -> ShardSet | None:
    try:
        return ShardSet(location, cache)
    except StorageError as error:  # a bucket that may not be listed answers 403 for a missing file
        if is_model(location):
            return None
        if isinstance(error, MissingFile) and LISTING in str(error):
            raise MissingFile(f"{error} Nor is it a model, which `flowshards copy RUN` publishes.") from None
        raise


def _print_facts(title: str, facts: dict[str, str]) -> None:
    print(f"\n{one_line(title)}\n{indent(table(facts.items()), '  ')}")


def _up_to_one(text: str) -> float:
    if not 0 <= float(text) <= 1:  # unlike click's FloatRange, this refuses nan
        raise click.BadParameter(f"{text!r} is not between 0 and 1")
    return float(text)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise click.BadParameter(f"{text!r} is not a regular expression: {error}") from None
    return text


@click.command()
@_set_argument
@cli.out_option
@option("--rest", type=cli.path, metavar="DIR", help="A second new folder, for all that is not selected.")
@option("--fraction", type=_up_to_one, metavar="F", help="This share of each part, at random.")
@option("--count", type=cli.POSITIVE, metavar="N", help="This many stills and videos in all, at random.")
@option("--seed", type=IntRange(0), default=0, metavar="N", help="For --fraction and --count.")
@option("--match", multiple=True, metavar="GLOB", help="A still's path or a video's name. May be repeated.")
@option("--min-separation", type=_up_to_one, metavar="X", help="Drop stills that depth outlines worse.")
@option("--group", type=_pattern, metavar="REGEX", help="Names that give the same match stay on one side.")
@option("--split-similar", is_flag=True, help="Let pictures that only look alike lie on both sides.")
@option("--strip-metadata", is_flag=True, help="Clean the pictures of a set from an earlier release.")
@cli.cache_options
def select(
    location: str, out: Path, rest: Path | None, cache_dir: Path | None, cache_size: float, **options: Any
) -> None:
    """Makes a new set from some of a set's stills and videos.

    It needs no source files and no model, and keeps a video, or the copies of a picture, on one side.
    --match and --min-separation come first, and --fraction or --count draws from what they leave.
    """
    cli.refuse_both(options, "--fraction --count")
    if options["fraction"] == 0:
        raise click.UsageError("--fraction must be above 0.")
    if not (options["fraction"] or options["count"]):
        options["seed"] = None
        if not (options["match"] or options["strip_metadata"]) and options["min_separation"] is None:
            raise click.UsageError("Give --fraction, --count, --match, --min-separation or --strip-metadata.")
    source = ShardSet(location, Cache.of(cache_dir, cache_size))
    title = " + ".join(part.name for part in source.parts)
    selection = Selection(source=title, identity=source.identity, **options)
    for folder, listing in select_set(source, selection, out, rest, dataset_card).items():
        print(f"{folder} is complete.")
        kept = {part.name: part.contents for part in listing.parts}
        for part in source.parts:
            print(one_line(f"  {part.name}: {kept.get(part.name, 'left out')}"))
    unmeasured = [part.name for part in source.parts if not has_separation(part)]
    if unmeasured and selection.min_separation is not None:
        note(f"Note: --min-separation measures only stills with depth, and so not {some_of(unmeasured)}.")


@click.command()
@_set_or_model_argument
@argument("destination", metavar="DIR|URL")
def copy(location: str, destination: str) -> None:
    """Publishes a set or a model to a store, or fetches one.

    Give the copy's own address, such as s3://bucket/duts. Of a run it sends the weights and a card. Each file
    is checked. Run again, it sends only what is missing or damaged.
    """
    source, target = _set_unless_model(location), open_store(destination)
    if not source:
        address = None if isinstance(target, LocalStore) or "::" in destination else str(target)
        with open_model(location) as model, progress_bar(model.listing.weights.size, "B") as bar:
            copy_model(model, target, model_card(model.listing, address), bar.update)
        print(f"{target} is complete. Its weights have the SHA-256 {model.listing.weights.sha256}.")
        return
    with progress_bar(sum(part.size for part in source.parts), "B") as bar:
        sent = copy_set(source, target, dataset_card, bar.update)
    files = sum(len(part.files) for part in source.parts)
    print(f"{target} is complete. Copied {sent:,} of its {files:,} shard files.")


@click.command()
@_set_argument
def verify(location: str) -> None:
    """Checks a whole set, and names each damaged shard."""
    shard_set, damaged = ShardSet(location, check_sizes=False), 0
    samples = sum(part.samples for part in shard_set.parts)
    shards = sum(len(part.shards) for part in shard_set.parts)
    with progress_bar(samples, "sample") as bar:
        for shard, fault in verify_shards(shard_set):
            bar.update(shard.samples)
            if fault:
                damaged += 1
                bar.write(one_line(str(fault).removesuffix(REMEDY).rstrip()))
    if unlisted := unlisted_tars(shard_set):
        note(f"Note: these are not part of the set, but stock readers would take them: {some_of(unlisted)}.")
    if damaged:
        raise UserError(f"Damaged shards, named above: {damaged:,} of {shards:,}. {REMEDY}")
    print(f"{shard_set} is whole: {shards:,} shards, {samples:,} samples. Identity {shard_set.identity}")


@click.command()
@_set_or_model_argument
@option("--html", type=cli.path, metavar="FILE", help="Write a page of a set's samples and charts too.")
@cli.cache_options
def inspect(location: str, html: Path | None, cache_dir: Path | None, cache_size: float) -> None:
    """Shows what a set or a model is, and how it was made."""
    from pipeline.report.gallery import gallery
    from pipeline.report.survey import surveyed_shards

    if not (shard_set := _set_unless_model(location, Cache.of(cache_dir, cache_size))):
        if html:
            raise click.UsageError("--html shows a set. For a model's errors, use `evaluate --html`.")
        with open_model(location) as model:
            print(one_line(f"{(address := open_store(location))}: a model of format {model.listing.format}"))
            for section in model_facts(model.listing):
                _print_facts(*section)
            print(f"\nTo use it\n  {usage(model.listing, str(address))}")
        return
    print(f"{shard_set}: format {shard_set.listing.format}, identity {shard_set.identity}")
    for part in shard_set.parts:
        _print_facts(part.name, facts_of(part, shard_set.listing))
        if part.videos:
            print(f"\n{indent(table(videos_of(part), ['Video', 'Frames', 'Labelled']), '  ')}")
    for line in estimator_notes(shard_set.parts):
        print(f"\n{one_line(line)}")
    if html:
        store = shard_set.store
        inputs = [store.path / LISTING] if isinstance(store, LocalStore) else []
        samples = sum(shard.labelled for part in shard_set.parts for shard in surveyed_shards(part))
        with claim_file(html, inputs) as write, progress_bar(samples, "sample") as bar:
            write(gallery(shard_set, bar.update).encode())
        print(f"Wrote {html}.")


@click.command()
@_set_argument
@cli.out_option
@cli.cache_options
def export(location: str, out: Path, cache_dir: Path | None, cache_size: float) -> None:
    """Writes the folders that DepthFlow's authors' code reads.

    These are JPEGImages, JPEGFlows and Annotations, with the labelled samples.
    """
    shard_set = ShardSet(location, Cache.of(cache_dir, cache_size))
    labelled = sum(part.labelled for part in shard_set.parts)
    with progress_bar(labelled, "sample") as bar:
        with_gaps = export_set(shard_set, out, bar.update)
    print(f"Wrote {labelled:,} samples to {out}.")
    if unlabelled := sum(part.samples for part in shard_set.parts) - labelled:
        note(f"Left out, so that the three folders pair up: {unlabelled:,} unlabelled frames.")
    if with_gaps:
        note(
            f"The exported frames of {some_of(with_gaps)} are not neighbours, so no flow can be estimated "
            "from them. To give the set other flow, use `flowshards reflow`."
        )
