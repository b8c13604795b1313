"""The processes that train together under torchrun. Without torchrun there is one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed

from pipeline.common.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Distributed:
    """This process's rank, and collectives on the CPU. Every rank must call them in the same order."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0  # among the ranks on this machine
    local_world_size: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        """Reads torchrun's variables. Without them, the world size is 1."""
        if "LOCAL_WORLD_SIZE" not in os.environ:
            return cls()
        return cls(
            *(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
        )

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    def share_of(self, count: int) -> range:
        """Returns this rank's range of `count` things. Shares differ by one at most."""
        return range(count * self.rank // self.world_size, count * (self.rank + 1) // self.world_size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sums a tensor over all ranks, in place."""
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def any(self, flag: bool) -> bool:
        """Whether the flag is set on any rank."""
        return bool(self.all_reduce(torch.tensor(int(flag))))

    def all_gather(self, own: T) -> list[T]:
        """Returns every rank's object."""
        everyones: list[Any] = [own] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(everyones, own)
        return everyones

    def from_main(self, work: Callable[[], T]) -> T:
        """Runs `work` on rank 0 alone. Every rank gets its result, or its `UserError`."""
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except (UserError, OSError) as refusal:
                outcome = [refusal]
        if self.world_size > 1:
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        result: T = outcome[0]
        return result

    @contextmanager
    def connected(self, device: torch.device) -> Iterator[None]:
        """Sets up the process group, and explains the death of another rank."""
        if self.world_size == 1:
            yield
            return
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, distributed.DistError) or "gloo" in str(error):
                raise UserError(
                    "Another process of this run has stopped; its message gives the cause."
                ) from None
            raise
        distributed.destroy_process_group()
