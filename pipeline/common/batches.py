"""Cuts work into batches: ones that shrink until they fit in a GPU's memory, and ones of a single shape."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_batches(
    work: Callable[[list[Item]], list[Result]], items: Iterable[Item], size: int
) -> Iterator[Result]:
    """Yields one result for each item, in order. The batch size halves when a GPU runs out of memory."""
    coming = iter(items)
    waiting: list[Item] = []
    while waiting := waiting + list(islice(coming, max(size - len(waiting), 0))):
        size = min(size, len(waiting))
        try:
            results = work(waiting[:size])
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2
            continue  # not tried again in here, where the traceback holds the failed batch's tensors
        del waiting[:size]
        yield from results
        del results


def by_shape(work: Callable[[list[Tensor]], Iterable[Result]], tensors: Sequence[Tensor]) -> list[Result]:
    """Returns one result for each tensor, in order. `work` gets all the tensors of one shape at once."""
    groups = defaultdict(list)
    for number, tensor in enumerate(tensors):
        groups[tensor.shape].append(number)
    results: dict[int, Result] = {}
    for numbers in groups.values():
        results.update(zip(numbers, work([tensors[number] for number in numbers]), strict=True))
    return [results[number] for number in range(len(tensors))]
