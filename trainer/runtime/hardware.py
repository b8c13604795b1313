"""What differs between a CPU and a GPU: precision, memory layout and loader workers."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from pipeline.common.cli import PRECISIONS
from pipeline.common.devices import find_devices
from pipeline.common.errors import UserError
from pipeline.common.threads import usable_cores
from trainer.runtime.distributed import Distributed


@dataclass(frozen=True)
class Hardware:
    """The device, precision and number of loader workers of one process."""

    device: torch.device
    precision: torch.dtype  # of convolutions and matrix products
    workers: int

    @classmethod
    def choose(
        cls, device: str, workers: int | None, precision: str = "auto", dist: Distributed = Distributed()
    ) -> Self:
        """Resolves `--device`, `--workers` and `--precision`. Each rank takes a GPU of its own."""
        processes = dist.local_world_size
        devices = find_devices(device)
        if devices == ["cpu"]:
            chosen = torch.device("cpu")
            workers = workers or 0  # loader processes would only take cores from the network
        elif processes > len(devices):
            raise UserError(
                f"{processes} processes cannot share {', '.join(devices)}. Start one for each GPU."
            )
        else:
            torch.cuda.set_device(chosen := torch.device(devices[dist.local_rank]))
            torch.backends.cudnn.benchmark = True
            cores = usable_cores() // processes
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

    def place_for_training(self, network: nn.Module) -> nn.Module:
        """Moves a network. On a CPU, its layer norms get float32 inputs, as autocast gives them on a GPU."""
        if not self.is_gpu and self.precision != torch.float32:
            for layer in network.modules():
                # The CPU's kernel sums their gradients in the input's precision, which saturates.
                if isinstance(layer, nn.LayerNorm):
                    layer.register_forward_pre_hook(_in_float32)
        return self.place(network)

    def place_for_inference(self, network: nn.Module) -> nn.Module:
        """Moves a network in evaluation mode, and casts once the weights that autocast would."""
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(self.precision)
        return self.place(network).eval()

    def autocast(self) -> torch.autocast:
        """Returns the context in which the network runs."""
        # A CUDA graph cannot hold autocast's cache of weights.
        enabled = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision, enabled=enabled, cache_enabled=False)


def _in_float32(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.float() for x in inputs)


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
    """Turns uint8 [..., 3, H, W] into float32 in 0..1, channels-last."""
    frames = pictures.flatten(0, -4).contiguous(memory_format=torch.channels_last)
    return (frames / 255).view(pictures.shape)
