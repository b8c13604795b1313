"""A trained network on a device: in its precision, and compiled where the job is long enough to repay it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.common.console import note
from trainer.models.two_stream import Features, TwoStream
from trainer.runtime.compiling import can_compile, cause_of, compile_network
from trainer.runtime.hardware import Hardware

_GPU_BATCH, _CPU_BATCH = 32, 1
_FRAMES_TO_REPAY_COMPILING = 50_000
_TOLERANCE = 0.05  # of each output's norm


class Runner:
    """Runs the two halves of a network on batches of frames. It takes the network over, and casts it."""

    def __init__(self, network: TwoStream, size: int, hardware: Hardware, *, compiles: bool = True) -> None:
        hardware.place_for_inference(network)
        self.size, self.clip, self.hardware, self.device = size, network.clip, hardware, hardware.device
        self.batch_size = _GPU_BATCH if hardware.is_gpu else _CPU_BATCH
        self._network = network
        self._compiled: TwoStream | None = None
        self._may_compile = compiles and can_compile(hardware)
        self._frames = 0
        self._checked: set[str] = set()

    def expect(self, frames: int) -> None:
        """Compiles if this many frames repay it. A stream of unknown length does once it has had as many."""
        if self._may_compile and frames >= _FRAMES_TO_REPAY_COMPILING:
            note("Compiling the network, which takes about a minute.")
            self._compiled, self._may_compile = compile_network(self._network), False

    def encode(self, images: Tensor, flows: Tensor) -> Features:
        """Encodes two batches [B, 3, size, size] in 0..1 as four maps."""
        self._frames += len(images)
        self.expect(self._frames)
        return self._run("encode", lambda network: network.encode(images, flows), len(images))

    def decode(self, clip: Sequence[Features]) -> Tensor:
        """Decodes the features of each frame in `clip` to logits [B, 2, size, size]."""
        size = (self.size, self.size)
        return self._run("decode", lambda network: [network.decode(clip, size)], len(clip[0][0]))[0]

    def _run(self, half: str, work: Callable[[TwoStream], list[Tensor]], frames: int) -> list[Tensor]:
        with self.hardware.autocast():
            if self._compiled is None or frames != self.batch_size:  # each shape would compile anew
                return work(self._network)
            if half in self._checked:
                return work(self._compiled)
            eager = work(self._network)
            try:
                pairs = zip(work(self._compiled), eager, strict=True)
                if not all(
                    torch.dist(x.float(), y.float()) <= _TOLERANCE * y.float().norm() for x, y in pairs
                ):
                    raise ArithmeticError("its output differs from the eager network's")
                self._checked.add(half)
            except Exception as error:  # compilers fail in many ways, and the eager network has just run
                note(f"Going on without torch.compile: {cause_of(error)}.")
                self._compiled = None
            return eager
