"""What differs between a CPU and a GPU: precision, memory layout and loader workers."""

from dataclasses import dataclass
from typing import Self

import psutil
import torch
from torch import Tensor, nn

from pipeline.cli import PRECISIONS
from pipeline.compute.devices import find_devices
from pipeline.errors import UserError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype  # of convolutions and matrix products
    workers: int

    @classmethod
    def choose(
        cls,
        device: str,
        workers: int | None,
        precision: str = "auto",
        *,
        process: int = 0,
        processes: int = 1,
    ) -> Self:
        """For one of the processes on this machine. Each takes a GPU of its own."""
        devices = find_devices(device)
        if devices == ["cpu"]:
            chosen = torch.device("cpu")
            workers = workers or 0  # loader processes would only take cores from the network
        elif processes > len(devices):
            raise UserError(
                f"{processes} processes cannot share {', '.join(devices)}. Start one for each GPU."
            )
        else:
            torch.cuda.set_device(chosen := torch.device(devices[process]))
            torch.backends.cudnn.benchmark = True
            cores = len(psutil.Process().cpu_affinity()) // processes
            workers = min(cores, 8) if workers is None else workers
        return cls(chosen, _precision(precision, chosen), workers)

    def __str__(self) -> str:
        return f"{self.device}, {str(self.precision).removeprefix('torch.')}, {self.workers} loader workers"

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def place(self, network: nn.Module) -> nn.Module:
        """Moves a network to the device, channels-last."""
        return network.to(device=self.device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]

    def place_for_inference(self, network: nn.Module) -> nn.Module:
        """Also casts, once, the weights that autocast would cast for every batch."""
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(self.precision)
        return self.place(network).eval()

    def autocast(self) -> torch.autocast:
        # A CUDA graph cannot hold autocast's cache of weights.
        enabled = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision, enabled=enabled, cache_enabled=False)


def _precision(name: str, device: torch.device) -> torch.dtype:
    if name not in PRECISIONS:
        raise UserError(f"Unknown precision {name!r}. Give one of {', '.join(PRECISIONS)}.")
    if name != "auto":
        precision: torch.dtype = getattr(torch, name)
        return precision
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def as_input(pictures: Tensor) -> Tensor:
    """uint8 [..., 3, H, W] as a network takes it."""
    frames = pictures.flatten(0, -4).contiguous(memory_format=torch.channels_last)
    return (frames / 255).view(pictures.shape)
