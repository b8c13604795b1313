"""Asks NVIDIA's driver about the GPUs, which works where torch cannot use them."""

from contextlib import suppress
from typing import NamedTuple

import pynvml

from pipeline.common.errors import UserError


class Gpu(NamedTuple):
    """One GPU, as its driver describes it."""

    uuid: str
    name: str
    capability: tuple[int, int]
    cuda: tuple[int, int]  # the newest version that the driver supports
    free_memory: int  # in bytes; 0 if the driver does not say
    exclusive: bool  # whether only one process may use it


def installed_gpus() -> list[Gpu]:
    """Returns every GPU that this process may open, whatever `CUDA_VISIBLE_DEVICES` says."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibRmVersionMismatch:
        raise UserError(
            "NVIDIA's driver was updated while it was running. Restart the machine, or give --device cpu."
        ) from None
    except pynvml.NVMLError:  # no driver
        return []
    gpus = []
    for number in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):  # another job's, on a shared machine
            gpus.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(number)))
    pynvml.nvmlShutdown()
    return gpus


def _describe(handle: object) -> Gpu:
    cuda, free_memory, exclusive = pynvml.nvmlSystemGetCudaDriverVersion(), 0, False
    with suppress(pynvml.NVMLError):  # a partitioned GPU, or one that shares the CPU's memory
        free_memory = pynvml.nvmlDeviceGetMemoryInfo(handle).free
        exclusive = pynvml.nvmlDeviceGetComputeMode(handle) != pynvml.NVML_COMPUTEMODE_DEFAULT
    return Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle).removeprefix("GPU-"),
        name=pynvml.nvmlDeviceGetName(handle),
        capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
        cuda=(cuda // 1000, cuda % 1000 // 10),
        free_memory=free_memory,
        exclusive=exclusive,
    )
