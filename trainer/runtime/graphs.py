"""CUDA graphs, with which the GPU does not wait for Python to launch its kernels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch
from torch import Tensor

Output = TypeVar("Output")


class GraphPool:
    """Captures graphs that share their memory. So a replay may overwrite what any of them returned before."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def capture(self, work: Callable[..., Output], examples: Sequence[Tensor]) -> Callable[..., Output]:
        """Runs `work` on the examples, and returns a function that replays it on tensors of those shapes."""
        graph, buffers = torch.cuda.CUDAGraph(), [example.clone() for example in examples]
        with self._on_stream():
            work(*buffers)  # libraries set up each new stream on its first use
            with _waiting_forbidden():  # a wait would break the capture, and torch cannot always recover
                work(*buffers)
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                output = work(*buffers)

        def replay(*inputs: Tensor) -> Output:
            for buffer, given in zip(buffers, inputs, strict=True):
                buffer.copy_(given)
            graph.replay()
            return output

        return replay

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # memory that is cached for one stream is of no use to another
        try:
            with torch.cuda.stream(self._stream):
                yield
        except RuntimeError:
            # A broken capture leaves the generator in capture mode, and the allocator, which then leaks.
            with suppress(RuntimeError):  # raised if the capture did end
                torch._C._cuda_endAllocateToPool(self._stream.device_index, self._pool)
            generator = torch.cuda.default_generators[self._stream.device_index]
            generator.graphsafe_set_state(generator.clone_state())
            raise
        finally:
            torch.cuda.synchronize()


def has_room_for_graphs() -> bool:
    """Whether the GPU could hold the process's peak twice more: once in graphs, and once for eager code."""
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0] > 2 * torch.cuda.max_memory_allocated()


@contextmanager
def _waiting_forbidden() -> Iterator[None]:
    """Raises afterwards if anything waited for the GPU. torch's mode `error` would raise in any thread."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        raise RuntimeError("the network waits for the GPU")
