"""Chooses how a run takes its steps: compiled and captured where that works, and otherwise eagerly."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch.nn.parallel import DistributedDataParallel

from pipeline.common.console import note
from trainer.data.batch import Batch
from trainer.models.two_stream import TwoStream
from trainer.runtime.check import attempt, leaving_no_trace
from trainer.runtime.compiling import can_compile, compile_network
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.training.capture import CapturedStep
from trainer.training.check import StepCheck
from trainer.training.recipe import Recipe
from trainer.training.step import ForwardBackward, Step

_COMPILING_SECONDS = 120  # for each input size
_SHARE_SAVED = 0.25  # of an eager step's time: on an H100, a quarter for TSANet and a third for DepthFlow


def gains_by_compiling(recipe: Recipe, steps: int, hardware: Hardware, step_seconds: float = 0.15) -> bool:
    """Whether this many eager steps repay compiling. The default time is DepthFlow's on an H100."""
    saved = steps * step_seconds * _SHARE_SAVED
    return saved >= _COMPILING_SECONDS * len(set(recipe.size)) and can_compile(hardware)


def choose_step(
    network: TwoStream,
    recipe: Recipe,
    hardware: Hardware,
    dist: Distributed,
    examples: Callable[[], Sequence[Batch]],
    *,
    steps: int,
    compiled: bool | None,
) -> Step:
    """Returns the quickest step that agrees with the eager one on `examples`, a real batch of each size.

    Unless `compiled` says, it compiles if the `steps` to come repay that.
    The network's weights and buffers stay as they are. Every rank makes the same choice.
    """
    step = ForwardBackward(network, recipe, hardware)
    captured = can_capture(recipe, hardware, dist)
    if compiled or captured or (compiled is None and can_compile(hardware)):
        with leaving_no_trace(network):
            batches = examples()
            check = StepCheck(step, network, batches)
            if compiled is None:
                compiled = dist.any(gains_by_compiling(recipe, steps, hardware, _seconds_of(step, batches)))
            if compiled:
                if dist.is_main:
                    note("Compiling the network, which takes a minute or two for each input size.")
                quick = replace(step, network=compile_network(network))
                if _verified("torch.compile", lambda: quick, check, dist):
                    step = quick
            if captured and (
                graphs := _verified("CUDA graphs", lambda: CapturedStep(step, network, batches), check, dist)
            ):
                return graphs
    return replace(step, network=DistributedDataParallel(step.network)) if dist.world_size > 1 else step


def can_capture(recipe: Recipe, hardware: Hardware, dist: Distributed) -> bool:
    """Whether the step is one that CUDA graphs hold: on a GPU, with one rank and no micro-batches."""
    whole_batches = (recipe.micro_batch or recipe.batch_size) >= recipe.batch_size
    return hardware.is_gpu and dist.world_size == 1 and whole_batches


def _seconds_of(step: Step, batches: Sequence[Batch]) -> float:
    """Returns the mean time of a step that has run before, from the better of two rounds."""
    scale, rounds = torch.ones((), device=batches[0].pixels.device), []
    for _ in range(2):
        started = time.perf_counter()
        for batch in batches:
            step(batch, scale).loss.item()  # waits for the device
        rounds.append(time.perf_counter() - started)
    return min(rounds) / len(batches)


def _verified(name: str, make: Callable[[], Step], check: StepCheck, dist: Distributed) -> Step | None:
    step, fault = attempt(make, check.verify)
    faults = [each for each in dist.all_gather(fault) if each]
    if dist.is_main:
        note(
            f"Training without {name}: {faults[0]}."
            if faults
            else f"Using {name}, checked against eager steps."
        )
    return None if faults else step
