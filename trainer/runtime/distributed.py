"""The processes that train together under torchrun. Without torchrun there is one."""

import gc
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any, Self, TypeVar

import psutil
import torch
import torch.distributed.nn  # imported after a group exists, its default arguments would hold that for ever
from torch import Tensor, distributed

from pipeline.common.errors import UserError, first_line

_INTERFACE = "GLOO_SOCKET_IFNAME"
_NAME_THE_INTERFACE = (
    f"On each machine, set {_INTERFACE} to the interface that reaches the others, such as eth0."
)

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
        if self.world_size > self.local_world_size and not os.environ.get(_INTERFACE):
            _keep_gloo_off_loopback()
        try:
            distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        except RuntimeError as error:
            raise UserError(
                f"The processes of this run cannot connect: {first_line(error)}.\n{_NAME_THE_INTERFACE}"
            ) from None
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, distributed.DistError) or "gloo" in str(error):
                raise UserError(
                    "Another process of this run has stopped; its message gives the cause."
                ) from None
            raise
        # Gloo's threads end only once nothing holds the group. Left running, they can abort Python's exit.
        gc.collect()
        distributed.destroy_process_group()


def _keep_gloo_off_loopback() -> None:
    """Names an interface if need be. Gloo listens at the host name's address, which is often loopback."""
    host, master = socket.gethostname(), os.environ["MASTER_ADDR"]
    if _address_towards(host):
        return
    if own := _address_towards(master):
        for interface, addresses in psutil.net_if_addrs().items():
            if any(each.address == own for each in addresses):
                os.environ[_INTERFACE] = interface
                return
    if master not in ("localhost", "127.0.0.1", "::1"):  # where every node may be on this machine
        raise UserError(
            f"This machine's name, {host}, resolves to no address that other machines can reach. "
            f"{_NAME_THE_INTERFACE} Or give --master-addr as an IP address."
        )


def _address_towards(host: str) -> str | None:
    """Returns this machine's address on the route to a host. None for loopback, or with no route."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(
            host, os.environ["MASTER_PORT"], type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # sends nothing
            own: str = probe.getsockname()[0]
    except OSError:
        return None
    return None if ip_address(own).is_loopback else own
