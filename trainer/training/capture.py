"""A training step as CUDA graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainer.data.batch import Batch
from trainer.runtime.graphs import GraphPool
from trainer.training.step import Step, StepOutput


class CapturedStep:
    """A `Step` that replays one graph for each example's shape. Capturing runs the step on the examples.

    The optimiser stays outside the graphs: it is a few kernels, and so needs no capturable variant.
    """

    def __init__(self, step: Step, network: nn.Module, examples: Sequence[Batch]) -> None:
        self._weights = list(network.parameters())

        def work(pixels: Tensor, loss_scale: Tensor) -> tuple[StepOutput, list[Tensor | None]]:
            output, gradients = step(Batch(pixels), loss_scale), [weight.grad for weight in self._weights]
            network.zero_grad()  # so that a warm-up's gradients are freed before the capture
            return output, gradients

        pool, loss_scale = GraphPool(), torch.ones((), device=examples[0].pixels.device)
        largest_first = sorted((batch.pixels for batch in examples), key=Tensor.numel, reverse=True)
        self._graphs = {pixels.shape: pool.capture(work, [pixels, loss_scale]) for pixels in largest_first}

    def __call__(self, batch: Batch, loss_scale: Tensor) -> StepOutput:
        output, gradients = self._graphs[batch.pixels.shape](batch.pixels, loss_scale)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        return StepOutput(*(tensor.clone() for tensor in output))
