"""Copies to and from a GPU, for which neither side waits."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

Tag = TypeVar("Tag")


def to_device(tensors: Sequence[Tensor], device: str | torch.device) -> Tensor:
    """Stacks CPU tensors of one shape on a device. A GPU goes on with earlier work during the copy."""
    device, first = torch.device(device), tensors[0]
    if device.type != "cuda":
        return (torch.stack(tuple(tensors)) if tensors[1:] else first[None]).to(device)
    if len(tensors) == 1 and first.is_pinned():
        staged = first[None]
    else:  # from memory that is not pinned, the copy would first wait for the GPU
        staged = torch.empty(len(tensors), *first.shape, dtype=first.dtype, pin_memory=True)
        torch.stack(tuple(tensors), out=staged)
    working, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        stacked = staged.to(device, non_blocking=True)
    working.wait_stream(copying)
    stacked.record_stream(working)
    return stacked


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def to_host(
    results: Iterable[tuple[Tag, Sequence[Tensor]]], lag: int
) -> Iterator[tuple[Tag, list[NDArray[Any]]]]:
    """Yields tensors as arrays. A GPU's come `lag` results late, so that it works on while they are used."""
    crossing: deque[tuple[Tag, _Copy]] = deque()
    for tag, tensors in results:
        crossing.append((tag, _Copy(tensors)))
        if len(crossing) > (lag if tensors[0].is_cuda else 0):
            oldest, copy = crossing.popleft()
            yield oldest, copy.arrays()
    yield from ((tag, copy.arrays()) for tag, copy in crossing)


class _Copy:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        self._done = None
        if tensors[0].is_cuda:
            self._done = torch.cuda.Event(blocking=True)  # or the wait would spin on a core
            self._done.record(torch.cuda.current_stream(tensors[0].device))

    def arrays(self) -> list[NDArray[Any]]:
        if self._done is None:
            return [copy.numpy() for copy in self._copies]
        self._done.synchronize()
        return [copy.numpy().copy() for copy in self._copies]  # out of pinned memory, which is scarce
