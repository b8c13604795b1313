"""Counts what became of every image and every label entry. Each has exactly one outcome."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from pipeline.common.console import note
from pipeline.common.errors import UserError, some_of
from pipeline.sources.items import NO_MASK, NO_MASKS, Inventory, Item


class Outcome(StrEnum):
    """What became of an image or an entry, as the summary words it."""

    USED = "used"
    NO_OBJECT = "with no object of a chosen class"
    NO_LABEL = "with no label"
    NO_IMAGE = "with no image"
    UNUSABLE = "unusable"


class Tally(NamedTuple):
    """The number of images, and of entries, with each outcome."""

    images: Counter[Outcome]
    entries: Counter[Outcome]

    def __str__(self) -> str:
        lines = []
        for what, counts in (("Images", self.images), ("Labels", self.entries)):
            terms = ", ".join(f"{counts[each]:,} {each}" for each in Outcome if counts[each])
            lines += [f"{what}: {counts.total():,} ({terms})."] if counts else []
        return "\n".join(lines)


def tally(inventory: Inventory, failed: Collection[str] = ()) -> Tally:
    """Counts the outcomes. `failed` are the sources of the images whose files proved unusable."""
    claimed = set(inventory.claims.values())

    def outcome(item: Item) -> Outcome:
        if item.fault and item.fault.reason in (NO_MASK, NO_MASKS) and item.source not in claimed:
            return Outcome.NO_LABEL
        if item.fault or item.source in failed:
            return Outcome.UNUSABLE
        return (
            Outcome.USED if item.label else Outcome.NO_OBJECT if item.source in claimed else Outcome.NO_LABEL
        )

    images = {item.source: outcome(item) for item in (*inventory.images.values(), *inventory.items)}
    sources = map(inventory.claims.get, inventory.entries)
    return Tally(Counter(images.values()), Counter(images[at] if at else Outcome.NO_IMAGE for at in sources))


def report(inventory: Inventory, failed: Collection[str] = ()) -> None:
    """Prints the counts, and the first of the files that were left out."""
    note(str(tally(inventory, failed)))
    for what, names in (
        ("Labels with no image", inventory.without_image),
        ("Videos with no labels", inventory.unlabelled_videos),
        ("Masks passed over for a lossless twin", inventory.twins),
    ):
        if names:
            note(f"{what}: {some_of(names, 10)}.")


def refuse_known_faults(inventory: Inventory, items: Iterable[Item]) -> None:
    """Reports what the names alone show to be wrong with these items now, and not after hours of work."""
    if faults := [_worded(item) for item in items if item.fault]:
        report(inventory)
        settle_faults(faults, skip_bad=False)


def settle_faults(faults: Sequence[str], skip_bad: bool) -> None:
    """Lists the samples that cannot be used, and fails unless they may be left out."""
    if not faults:
        return
    for fault in sorted(faults):
        note(f"  {fault}")
    if not skip_bad:
        raise UserError(
            f"Samples that cannot be used, listed above: {len(faults):,}. "
            "Fix them and run this again, or add --skip-bad to leave them out."
        )
    note(f"Samples left out, listed above: {len(faults):,}.")


def _worded(item: Item) -> str:
    """A fault of a file of many labels does not say which image it is about."""
    is_shared = item.fault and item.fault.path not in (item.image, item.image.parent)
    return f"{item.source}: {item.fault}" if is_shared else str(item.fault)
