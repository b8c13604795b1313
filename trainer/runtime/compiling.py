"""torch.compile for the networks, applied from outside."""

import copy
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from trainer.models.two_stream import TwoStream
from trainer.runtime.hardware import Hardware

# With eager code's random numbers and rounding, the two can be compared, and drop the same paths.
_OPTIONS: dict[str, Any] = {"fallback_random": True, "emulate_precision_casts": True}


def can_compile(hardware: Hardware) -> bool:
    """Whether this is a GPU that Triton serves well, with the C compiler and headers that Triton needs."""
    return (
        hardware.is_gpu
        and torch.cuda.is_bf16_supported(including_emulation=False)
        and all([find_spec("triton"), shutil.which("gcc")])
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    )


def compile_network(network: TwoStream) -> TwoStream:
    """Returns a compiled copy that shares the weights and buffers. Each input shape compiles on first use.

    The encoders and the decoder compile apart, so that the second encoder reuses the code of the first.
    """
    shared = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    compiled = copy.deepcopy(network, shared)
    for encoder in filter(None, (compiled.image_encoder, compiled.flow_encoder, compiled.vit)):
        encoder.compile(dynamic=False, options=_OPTIONS)
    compiled.decode = torch.compile(compiled.decode, dynamic=False, options=_OPTIONS)  # type: ignore[method-assign]
    return compiled
