"""Turns a `--device` option into devices that work, or says why a GPU does not."""

import ctypes
import os
import re
import shlex
import sys
import warnings
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from pipeline.common.errors import UserError
from pipeline.common.nvidia import Gpu, installed_gpus

# PyTorch's builds, newest first: the driver's CUDA version that each needs, and its compute capabilities.
_BUILDS = {
    "cu130": ((13, 0), (7, 5), (12, 9)),
    "cu126": ((12, 0), (5, 0), (9, 0)),
    "cu128": ((12, 8), (7, 5), (12, 9)),
}


def find_devices(choice: str) -> list[str]:
    """Returns every usable device that `auto`, `cpu`, `cuda` or `cuda:N` stands for.

    `auto` is the CPU only where there is no NVIDIA GPU, or `CUDA_VISIBLE_DEVICES` hides them all.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", choice):
        raise UserError(f"Unknown device {choice!r}. Give --device auto, cpu, cuda or cuda:N.")
    if choice == "cpu" or (choice == "auto" and _has_no_driver()):
        return ["cpu"]

    import torch

    with warnings.catch_warnings(action="ignore"):  # of the faults that are explained below
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        chosen = [number for number in range(count) if choice in ("auto", "cuda", f"cuda:{number}")]
        usable = [f"cuda:{number}" for number in chosen if _has_kernels(number)]
    if usable:
        return usable
    if chosen and (gpu := describe_gpu(f"cuda:{chosen[0]}")):
        raise _unusable(gpu, "has no kernels for")
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # the last is SLURM's
    if not count and not hidden and (gpus := installed_gpus()):
        raise _unusable(gpus[0], "cannot use")
    if choice == "auto":
        return ["cpu"]
    raise UserError(f"There is no {choice} device: torch sees {count} GPUs. Give --device auto or cpu.")


def describe_gpu(device: str) -> Gpu | None:
    """Returns what NVIDIA's driver says of one of torch's devices, if anything."""
    import torch

    uuid = str(torch.cuda.get_device_properties(device).uuid)
    return next((gpu for gpu in installed_gpus() if gpu.uuid == uuid), None)


def _has_no_driver() -> bool:
    """Whether torch is sure to see no GPU, which spares the seconds of importing it to ask."""
    if "torch" in sys.modules or Path("/dev/kfd").exists() or "rocm" in version("torch"):  # AMD's
        return False
    with suppress(OSError):
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return False
    return not installed_gpus()


def _has_kernels(number: int) -> bool:
    """Machine code runs on its own generation's later GPUs, and PTX on all later ones."""
    import torch

    capability = torch.cuda.get_device_capability(number)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(  # AMD's builds name other architectures
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _unusable(gpu: Gpu, fault: str) -> UserError:
    import torch

    fitting = [
        build
        for build, (cuda, oldest, newest) in _BUILDS.items()
        if gpu.cuda >= cuda and oldest <= gpu.capability <= newest
    ]
    if f"cu{torch.version.cuda}".replace(".", "") in fitting:
        remedy = "This build of torch fits it, so check CUDA_VISIBLE_DEVICES and the driver (nvidia-smi)."
    elif fitting:
        remedy = (
            f"Install a build that fits:\n    {shlex.quote(sys.executable)} -m pip install --force-reinstall "
            f"torch torchvision --index-url https://download.pytorch.org/whl/{fitting[0]}"
        )
    elif gpu.capability < (5, 0):
        remedy = "No current build of torch supports it."
    else:
        remedy = "No current build of torch fits both. Update NVIDIA's driver to version 580 or later."
    return UserError(
        f"torch {torch.__version__} {fault} this machine's {gpu.name} (compute capability "
        "{}.{}, with a driver for CUDA {}.{}). ".format(*gpu.capability, *gpu.cuda)
        + f"{remedy}\nOr give --device cpu to run without the GPU."
    )
