"""Compares what compiled or captured code gives with what eager code gives, before anything relies on it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from pipeline.common.errors import first_line

FastPath = TypeVar("FastPath")

_NUDGE = 1e-4  # of each weight: enough to change how the activations round
_NOISE_FACTOR = 3.0


class Disagreement(Exception):
    """A fast path's tensors are not the eager ones."""


class Group(NamedTuple):
    """Some of the tensors, which are compared as one vector."""

    name: str
    members: list[int]
    share: float = 0.05  # of its eager norm, by which it may differ beyond the noise
    kept: float = 0.0  # the share of its eager norm that it must keep


class Reference:
    """Holds eager code's tensors for one input, to compare a fast path's with.

    In half precision, rounding alone moves the gradients of some layers by a percent and of others by
    half. So the tolerance is measured: the eager code runs again on weights that differ by a hair.
    Rounding turns a vector but hardly shortens it, so a lost one shows in its norm whatever the noise.
    """

    def __init__(
        self,
        eager: Callable[[], Sequence[Tensor]],
        network: nn.Module,
        groups: Sequence[Group] | None = None,
    ) -> None:
        """Without `groups`, each tensor is compared by itself."""
        self._tensors = eager()
        self._groups = groups or [Group("its output", [number]) for number in range(len(self._tensors))]
        with leaving_no_trace(network):
            _nudge(network)
            again = eager()
        norms = self._norms(self._tensors)
        share, kept = torch.tensor([(group.share, group.kept) for group in self._groups]).T
        most = _NOISE_FACTOR * self._distances(again) + share * norms
        self._most_distance = torch.where(share.isinf(), share, most)
        self._least_norm = kept * norms.minimum(self._norms(again))

    def verify(self, tensors: Sequence[Tensor]) -> None:
        """Raises `Disagreement` unless these are the eager tensors, rounding aside."""
        norms = self._norms(tensors)
        agrees = (self._distances(tensors) <= self._most_distance) & (norms >= self._least_norm)
        for group, norm, sound in zip(self._groups, norms, agrees, strict=True):
            if not sound:
                fault = "differs from eager code's" if norm.isfinite() else "is not finite"
                raise Disagreement(f"{group.name} {fault}")

    def _distances(self, tensors: Sequence[Tensor]) -> Tensor:
        return self._norms(ours - eager for ours, eager in zip(tensors, self._tensors, strict=True))

    def _norms(self, tensors: Iterable[Tensor]) -> Tensor:
        """Returns each group's norm. In float32, the squares of the smallest gradients would be 0."""
        each = torch.stack([torch.linalg.vector_norm(x, dtype=torch.float64) for x in tensors]).cpu()
        return torch.stack([each[group.members].norm() for group in self._groups])


def attempt(
    make: Callable[[], FastPath], verify: Callable[[FastPath], None]
) -> tuple[FastPath | None, str | None]:
    """Makes and verifies a fast path. Returns it, or else the cause of its failure in one line."""
    try:
        verify(path := make())
    except Exception as error:  # compilers and drivers fail in many ways, and eager code has just run
        return None, first_line(getattr(error, "inner_exception", error))  # the compiler wraps its backend's
    return path, None


@contextmanager
def leaving_no_trace(network: nn.Module) -> Iterator[None]:
    """Restores the weights and batch norm's statistics afterwards, and drops the gradients."""
    before = {name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()}
    try:
        yield
    finally:
        network.load_state_dict(before)
        network.zero_grad()


@torch.no_grad()
def _nudge(network: nn.Module) -> None:
    weights = list(network.parameters())
    generator = torch.Generator(weights[0].device).manual_seed(0)  # the global one is the caller's
    for weight in weights:
        weight.mul_(1 + _NUDGE * torch.randn(weight.shape, generator=generator, device=weight.device))
