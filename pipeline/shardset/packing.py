"""Groups samples into shards."""

from collections.abc import Iterable
from typing import TypeVar

Sample = TypeVar("Sample")


def pack(groups: Iterable[list[Sample]], size: int) -> list[list[Sample]]:
    """Fills shards in order. A shard ends between groups, such as videos, unless one exceeds `size`."""
    shards: list[list[Sample]] = []
    for group in groups:
        if shards and len(shards[-1]) + len(group) <= size:
            shards[-1] += group
        else:
            shards += [group[start : start + size] for start in range(0, len(group), size)]
    return shards
