"""A training step as CUDA graphs, so that the GPU does not wait for Python to launch its kernels."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainer.data.batch import Batch
from trainer.training.step import Step, StepOutput


class _Graph(NamedTuple):
    """A graph, and the buffers that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    batch: Batch
    output: StepOutput
    gradients: list[Tensor | None]


class CapturedStep:
    """A `Step` that replays one graph for each example's shape. Capturing runs the step on the examples.

    The optimiser stays outside the graphs: it is a few kernels, and so needs no capturable variant.
    """

    def __init__(self, step: Step, network: nn.Module, examples: Sequence[Batch]) -> None:
        self._weights = list(network.parameters())
        self._loss_scale = torch.ones((), device=examples[0].pixels.device)
        # Only one graph runs at a time, so all share the memory of the largest.
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._graphs = {}
        for example in sorted(examples, key=lambda batch: -batch.pixels.numel()):
            graph, batch = torch.cuda.CUDAGraph(), Batch(example.pixels.clone())
            with _on_stream(stream, pool):
                step(batch, self._loss_scale)  # libraries set up each new stream on its first use
                # A wait would break the capture, and torch cannot always recover from that.
                with _waiting_forbidden():
                    step(batch, self._loss_scale)
                network.zero_grad()
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    output = step(batch, self._loss_scale)
            gradients = [weight.grad for weight in self._weights]
            self._graphs[batch.pixels.shape] = _Graph(graph, batch, output, gradients)

    def __call__(self, batch: Batch, loss_scale: Tensor) -> StepOutput:
        captured = self._graphs[batch.pixels.shape]
        captured.batch.pixels.copy_(batch.pixels)
        self._loss_scale.copy_(loss_scale)
        captured.graph.replay()
        for weight, gradient in zip(self._weights, captured.gradients, strict=True):
            weight.grad = gradient
        return StepOutput(*(tensor.clone() for tensor in captured.output))


@contextmanager
def _on_stream(stream: torch.cuda.Stream, pool: tuple[int, int]) -> Iterator[None]:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # memory that is cached for one stream is of no use to another
    try:
        with torch.cuda.stream(stream):
            yield
    except RuntimeError:
        # A capture that broke off leaves the generator in capture mode, and the allocator, which then leaks.
        with suppress(RuntimeError):  # raised if the capture did end
            torch._C._cuda_endAllocateToPool(stream.device_index, pool)
        generator = torch.cuda.default_generators[stream.device_index]
        generator.graphsafe_set_state(generator.clone_state())
        raise
    finally:
        torch.cuda.synchronize()


@contextmanager
def _waiting_forbidden() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
