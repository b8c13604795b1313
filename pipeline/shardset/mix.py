"""Combines sets by weight, with no repacking."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import chain, count, pairwise
from pathlib import Path

from pipeline.common.threads import in_threads
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.output import claim, sample_ids
from pipeline.shardset.privacy import outgoing, refuse_metadata
from pipeline.shardset.reader import LocatedPart, ShardSet
from pipeline.shardset.schema import FORMAT, Listing, Part
from pipeline.shardset.storage.stores import LocalStore


def combine(sets: Sequence[ShardSet], weights: Sequence[Fraction] | None = None) -> list[LocatedPart]:
    """Returns the parts of all sets under distinct names, with nested weights multiplied and reduced."""
    weights = weights or [Fraction(1)] * len(sets)
    if len(weights) != len(sets):
        raise ShardSetError(f"Give --weights one number for each set: {len(sets)}, not {len(weights)}.")
    shares = [
        (store, part, weight * part.weight / sum(sibling.weight for sibling in shard_set.parts))
        for shard_set, weight in zip(sets, weights, strict=True)
        for store, part in shard_set.located
    ]
    unit = Fraction(
        math.gcd(*(share.numerator for *_, share in shares)),
        math.lcm(*(share.denominator for *_, share in shares)),
    )
    combined: list[LocatedPart] = []
    for store, part, share in shares:
        taken = {located.part.name.lower() for located in combined}
        names = chain([part.name], (f"{part.name[:90]}-{number}" for number in count(2)))
        name = next(name for name in names if name.lower() not in taken)
        # Earlier releases recorded the names that a rest was kept from.
        selections = [each.without_names() if each.rest else each for each in part.origin.selections]
        origin = part.origin.model_copy(update={"selections": selections})
        weighted = part.model_copy(update={"name": name, "weight": int(share / unit), "origin": origin})
        combined.append(LocatedPart(store, weighted))
    return combined


def estimator_notes(parts: Sequence[Part]) -> list[str]:
    """Returns a note where parts have one kind of motion from different models or settings."""
    notes = []
    for kind in ("depth", "flow"):
        made_by = {part.name: part.origin.estimator for part in parts if part.origin.estimator.kind == kind}
        estimators = list(made_by.values())
        if any(
            not one.same_model(other) or one.settings != other.settings for one, other in pairwise(estimators)
        ):
            each = "; ".join(f"{name} has {estimator.in_full()}" for name, estimator in made_by.items())
            notes.append(f"The parts' {kind} estimators differ: {each}.")
    return notes


def write_mix(
    parts: Sequence[LocatedPart], out: Path, card: Callable[[Listing], str], *, prune: bool = False
) -> Listing:
    """Links or copies the parts' shards into `out`, and publishes them as one set."""
    if any(
        isinstance(store, LocalStore) and store.path.parent.resolve() == out.resolve() for store, _ in parts
    ):
        raise ShardSetError(f"{out} is one of the sets to mix. Give another --out.")
    listing = Listing(format=FORMAT, parts=[part for _, part in parts])
    sources = [outgoing(located) for located in parts]
    with claim(out, [store.path for store, _ in parts if isinstance(store, LocalStore)]) as output:
        if output.parts and _proportions(output.parts) != _proportions(listing.parts):
            raise output.refusal(f"{_proportions(output.parts)}, not {_proportions(listing.parts)}")
        for old, new in zip(output.parts, listing.parts, strict=False):
            if old.origin.selections and old.origin.selections != new.origin.selections:
                raise output.refusal(f"a selection of {old.name} that this mix would replace")
        for located in () if prune else parts:
            output.refuse_losses(located.part.name, sample_ids(located), located.part.videos)
        if listing.parts != output.parts:
            output.refuse_change()
        for (store, part), fetch in zip(parts, sources, strict=True):
            list(in_threads(partial(output.take, part.name, fetch=fetch), part.shards))
            if output.parts and not isinstance(store, LocalStore):  # what it held already was not fetched
                refuse_metadata(LocatedPart(LocalStore(out / part.name), part))
        output.publish(listing, card(listing))
    return listing


def _proportions(parts: Sequence[Part]) -> str:
    return f"{' and '.join(part.name for part in parts)} at {':'.join(str(part.weight) for part in parts)}"
