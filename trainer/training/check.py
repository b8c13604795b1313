"""Checks a compiled or captured training step by its loss and by every layer's gradients."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from trainer.data.batch import Batch
from trainer.runtime.check import Group, Reference
from trainer.training.step import Step

_SEED = 0
_LOSS_SCALE = 1024.0  # keeps float16's gradients clear of underflow and of overflow

# A layer may differ by a wider share than the whole, since in a small one a single ReLU can tip the balance.
_LAYER = partial(Group, share=0.2, kept=0.6)
# One weight's gradient need only be there: a single number may well come out near zero.
_WEIGHT = partial(Group, share=torch.inf, kept=0.01)


class StepCheck:
    """Holds the eager step's loss and gradients for some batches, to compare other steps with."""

    def __init__(self, eager: Step, network: nn.Module, batches: Sequence[Batch]) -> None:
        self._network, self._batches, groups = network, batches, _groups_of(network)
        self._references = [Reference(partial(self._run, eager, batch), network, groups) for batch in batches]

    def verify(self, step: Step) -> None:
        """Runs a step on each batch, and raises `Disagreement` or whatever the step raises."""
        for batch, reference in zip(self._batches, self._references, strict=True):
            reference.verify(self._run(step, batch))

    def _run(self, step: Step, batch: Batch) -> list[Tensor]:
        """Returns the loss, then each weight's gradient, on the CPU."""
        torch.manual_seed(_SEED)
        loss, _ = step(batch, torch.tensor(_LOSS_SCALE, device=batch.pixels.device))
        weights = self._network.parameters()
        gradients = (torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights)
        return [tensor.to("cpu", copy=True) for tensor in (loss, *gradients)]


def _groups_of(network: nn.Module) -> list[Group]:
    """Returns the loss, each layer's gradients, each weight's gradient, and all gradients."""
    numbers = {name: number for number, (name, _) in enumerate(network.named_parameters(), start=1)}
    layers = defaultdict(list)
    for name, number in numbers.items():
        layers[name.rpartition(".")[0]].append(number)
    return [
        Group("the loss", [0]),
        *(_LAYER(f"the gradient of {name}", own) for name, own in layers.items()),
        *(_WEIGHT(f"the gradient of {name}", [own]) for name, own in numbers.items()),
        Group("the whole gradient", list(numbers.values())),
    ]
