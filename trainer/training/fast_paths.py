"""Chooses how a run takes its steps: compiled and captured where that works, and otherwise eagerly."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch.nn.parallel import DistributedDataParallel

from pipeline.common.console import note
from trainer.data.batch import Batch
from trainer.models.two_stream import TwoStream
from trainer.runtime.compiling import can_compile, cause_of, compile_network
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.training.capture import CapturedStep
from trainer.training.check import StepCheck, leaving_no_trace
from trainer.training.recipe import Recipe
from trainer.training.step import ForwardBackward, Step

_STEPS_TO_REPAY_COMPILING = 2500  # for each input size


def gains_by_compiling(recipe: Recipe, steps: int, hardware: Hardware) -> bool:
    """Whether this many steps repay compiling on this hardware."""
    return steps >= _STEPS_TO_REPAY_COMPILING * len(set(recipe.size)) and can_compile(hardware)


def choose_step(
    network: TwoStream,
    recipe: Recipe,
    hardware: Hardware,
    dist: Distributed,
    examples: Callable[[], Sequence[Batch]],
    *,
    compiled: bool,
) -> Step:
    """Returns the quickest step that agrees with the eager one on `examples`, a real batch of each size.

    The network's weights and buffers stay as they are. Every rank makes the same choice.
    """
    step = ForwardBackward(network, recipe, hardware)
    captured = can_capture(recipe, hardware, dist)
    if compiled or captured:
        with leaving_no_trace(network):
            batches = examples()
            check = StepCheck(step, network, batches)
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


def _verified(name: str, make: Callable[[], Step], check: StepCheck, dist: Distributed) -> Step | None:
    step, fault = None, None
    try:
        check.verify(step := make())
    except Exception as error:  # compilers and drivers fail in many ways, and the eager step has just run
        fault = cause_of(error)
    faults = [each for each in dist.all_gather(fault) if each]
    if dist.is_main:
        note(
            f"Training without {name}: {faults[0]}."
            if faults
            else f"Using {name}, checked against eager steps."
        )
    return None if faults else step
