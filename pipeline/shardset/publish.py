"""Copies a set between any two stores. The copy has the same identity, and is complete or has no listing."""

from collections.abc import Callable

from pipeline.shardset.output import signed
from pipeline.shardset.privacy import outgoing, private_data
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import LISTING, Listing
from pipeline.shardset.storage.stores import Store
from pipeline.shardset.storage.transfer import copy_files, own_card


def copy_set(
    source: ShardSet, target: Store, card: Callable[[Listing], str], on_progress: Callable[[int], object]
) -> int:
    """Copies the files that the target does not hold whole, and returns how many shard files it sent."""
    for located in source.located:
        if any(selection.rest and selection.match for selection in located.part.origin.selections):
            raise private_data(located, "its card and listing name what --match withheld from it")
    files = {f"{part.name}/{file.name}": file for part in source.parts for file in part.files}
    fetchers = {located.part.name: outgoing(located) for located in source.located}
    return copy_files(
        target,
        files,
        lambda name: fetchers[name.partition("/")[0]](files[name]),
        card=lambda: own_card(source.store) or signed(card(source.listing)),
        index=(LISTING, source.listing_bytes),
        what="set",
        on_progress=on_progress,
    )
