"""A trained network on a device: in its precision, and on the fast paths that the job's length repays."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from pipeline.common.console import note
from trainer.models.two_stream import Features, TwoStream
from trainer.runtime.check import Reference, attempt
from trainer.runtime.compiling import can_compile, compile_network
from trainer.runtime.graphs import GraphPool, has_room_for_graphs
from trainer.runtime.hardware import Hardware

_GPU_BATCH, _CPU_BATCH = 32, 1
_COMPILE, _GRAPHS = "torch.compile", "CUDA graphs"
_FRAMES_TO_REPAY = {_COMPILE: 50_000, _GRAPHS: 2_000}

_Work = Callable[..., list[Tensor]]  # takes tensors, or a network and tensors


class Runner:
    """Runs the two halves of a network on batches of frames. It takes the network over, and casts it.

    Whole batches take the fast paths, unless `compiles` is false. Any other shape would need its own.
    """

    def __init__(self, network: TwoStream, size: int, hardware: Hardware, *, compiles: bool = True) -> None:
        hardware.place_for_inference(network)
        self.size, self.clip, self.hardware, self.device = size, network.clip, hardware, hardware.device
        self.batch_size = _GPU_BATCH if hardware.is_gpu else _CPU_BATCH
        self._network = network
        possible = {_COMPILE: can_compile(hardware), _GRAPHS: hardware.is_gpu}
        self._untried = {path for path in possible if compiles and possible[path]}
        self._in_use: set[str] = set()
        self._halves: dict[str, _Work] = {}
        self._pool: GraphPool | None = None
        self._lock = threading.Lock()  # the graphs have one set of buffers
        self._frames = 0

    def expect(self, frames: int) -> None:
        """Takes up the fast paths that this many frames repay. A stream does once it has had as many."""
        with self._lock:
            if repaid := {path for path in self._untried if frames >= _FRAMES_TO_REPAY[path]}:
                if _COMPILE in repaid:
                    note("Compiling the network, which takes about a minute.")
                self._untried -= repaid
                self._in_use |= repaid
                self._halves, self._pool = {}, None

    def encode(self, images: Tensor, flows: Tensor) -> Features:
        """Encodes two batches [B, 3, size, size] in 0..1 as four maps."""
        self._frames += len(images)
        self.expect(self._frames)
        return self._run("encode", lambda network, *pictures: network.encode(*pictures), [images, flows])

    def decode(self, clip: Sequence[Features]) -> Tensor:
        """Decodes the features of each frame in `clip` to logits [B, 2, size, size]."""
        size, scales = (self.size, self.size), len(clip[0])

        def work(network: TwoStream, *maps: Tensor) -> list[Tensor]:
            frames = [list(maps[start : start + scales]) for start in range(0, len(maps), scales)]
            return [network.decode(frames, size)]

        return self._run("decode", work, [x for features in clip for x in features])[0]

    def _run(self, half: str, work: _Work, inputs: Sequence[Tensor]) -> list[Tensor]:
        with self.hardware.autocast():
            if not self._in_use or len(inputs[0]) != self.batch_size:
                return work(self._network, *inputs)
            with self._lock:
                if half not in self._halves:
                    self._halves[half] = self._quickest(work, inputs)
                return self._halves[half](*inputs)

    def _quickest(self, work: _Work, inputs: Sequence[Tensor]) -> _Work:
        """Returns the quickest form of `work` that agrees with the eager network on these inputs."""
        quickest: _Work = partial(work, self._network)
        reference = Reference(partial(quickest, *inputs), self._network)

        def verified(path: str, make: Callable[[], _Work]) -> _Work | None:
            made, fault = attempt(make, lambda quick: reference.verify(quick(*inputs)))
            if fault:
                note(f"Going on without {path}: {fault}.")
                self._in_use.remove(path)
            return made

        if _COMPILE in self._in_use:
            quickest = verified(_COMPILE, lambda: partial(work, compile_network(self._network))) or quickest
        if _GRAPHS in self._in_use and has_room_for_graphs():
            quickest = verified(_GRAPHS, lambda: self._captured(quickest, inputs)) or quickest
        return quickest

    def _captured(self, work: _Work, inputs: Sequence[Tensor]) -> _Work:
        self._pool = self._pool or GraphPool()
        # On zeros, so that the check sees whether a replay reads its inputs.
        replay = self._pool.capture(work, [torch.zeros_like(x) for x in inputs])
        return lambda *given: [output.clone() for output in replay(*given)]
