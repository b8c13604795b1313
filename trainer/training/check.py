"""Compares a compiled or captured step with the eager one, before a run relies on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from trainer.data.batch import Batch
from trainer.training.step import Step

_SEED = 0
_LOSS_SCALE = 1024.0  # keeps float16's gradients clear of underflow and of overflow
_NUDGE = 1e-4  # of each weight: enough to change how the activations round

# A tensor may differ by the sum of these shares: of the noise that rounding causes in it, of its own norm,
# and of the norm of all gradients together.
_OF_NOISE, _OF_ITSELF, _OF_ALL = 3.0, 0.05, 0.002


class Disagreement(Exception):
    """A step's loss or gradients are not the eager step's."""


class StepCheck:
    """Holds the eager step's loss and gradients for some batches, to compare other steps with.

    In half precision, rounding alone moves the gradients of some networks by a percent and of others by
    half. So the tolerance is measured: the eager step runs again on weights that differ by a hair.
    """

    def __init__(self, eager: Step, network: nn.Module, batches: Sequence[Batch]) -> None:
        self._network, self._batches = network, batches
        self._names = ["the loss", *(f"the gradient of {name}" for name, _ in network.named_parameters())]
        self._expected, self._tolerances = [], []
        for batch in batches:
            expected = self._run(eager, batch)
            with leaving_no_trace(network):
                _nudge(network)
                noise = _distances(self._run(eager, batch), expected)
            norms = torch.stack([tensor.norm() for tensor in expected])
            tolerance = _OF_NOISE * noise + _OF_ITSELF * norms
            tolerance[1:] += _OF_ALL * norms[1:].norm()
            self._expected.append(expected)
            self._tolerances.append(tolerance)

    def verify(self, step: Step) -> None:
        """Runs a step on each batch, and raises `Disagreement` or whatever the step raises."""
        for batch, expected, tolerance in zip(self._batches, self._expected, self._tolerances, strict=True):
            distances = _distances(self._run(step, batch), expected)
            for name, distance, most in zip(self._names, distances, tolerance, strict=True):
                if not distance <= most:
                    fault = "differs from the eager step's" if distance.isfinite() else "is not finite"
                    raise Disagreement(f"{name} {fault}")

    def _run(self, step: Step, batch: Batch) -> list[Tensor]:
        """The loss, then each weight's gradient, on the CPU."""
        torch.manual_seed(_SEED)
        loss, _ = step(batch, torch.tensor(_LOSS_SCALE, device=batch.pixels.device))
        weights = self._network.parameters()
        gradients = (torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights)
        return [tensor.to("cpu", copy=True) for tensor in (loss, *gradients)]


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
    for weight in network.parameters():
        weight.mul_(1 + _NUDGE * torch.randn_like(weight))


def _distances(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
    return torch.stack([torch.dist(one, other) for one, other in zip(ours, theirs, strict=True)])
