"""One vector for each image and each flow picture: an encoder's coarsest map, averaged, at unit length."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.common.batches import in_batches
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.checkpoints.networks import local_weights, pretrained_network
from trainer.models.two_stream import TwoStream
from trainer.runtime.hardware import Hardware, as_input
from trainer.training.recipe import resolve_recipe

_PRETRAINING_SIZE = 224
_GPU_BATCH, _CPU_BATCH = 32, 4


@dataclass(frozen=True)
class Encoders:
    """A network's two encoders, as feature extractors."""

    network: TwoStream
    size: int
    name: str

    @classmethod
    def pretrained(cls, backbone: str | None, weights: Path | None, size: int | None) -> Self:
        """Takes a pretrained backbone for both."""
        settings = {"backbone": backbone, "size": size or _PRETRAINING_SIZE, "width": 1}
        architecture = resolve_recipe(None, settings).architecture
        remedy = "Give --backbone-weights a copy of its weights, another --backbone, or a --checkpoint."
        network = pretrained_network(architecture, local_weights(weights) if weights else None, remedy)
        return cls(network, architecture.size, f"pretrained {architecture.backbone}")

    @classmethod
    def of_checkpoint(cls, checkpoint: Path) -> Self:
        """Takes those of a trained network."""
        network, config = load_checkpoint(checkpoint)
        return cls(network, config.architecture.size, f"trained {config.architecture.backbone}")

    @torch.inference_mode()
    def encode(self, pairs: Iterable[Tensor], hardware: Hardware) -> NDArray[np.float32]:
        """Encodes pairs of an image and its flow, uint8 [2, 3, size, size], as [2, pairs, channels]."""
        hardware.place_for_inference(self.network)
        encoders = (self.network.image_encoder, self.network.flow_encoder)

        def work(batch: list[Tensor]) -> list[Tensor]:
            pictures = torch.stack(batch, dim=1).to(hardware.device)
            with hardware.autocast():
                maps = [encoder(as_input(own))[-1] for encoder, own in zip(encoders, pictures, strict=True)]
            return list(normalize(torch.stack(maps, dim=1).float().mean((-2, -1)), dim=-1))

        vectors = in_batches(work, pairs, _GPU_BATCH if hardware.is_gpu else _CPU_BATCH)
        return torch.stack(list(vectors), dim=1).cpu().numpy()
