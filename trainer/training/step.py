"""The forward and backward passes of a training step."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from trainer.data.batch import Batch
from trainer.runtime.hardware import Hardware, as_input
from trainer.training.losses import segmentation_loss
from trainer.training.recipe import Recipe


class StepOutput(NamedTuple):
    """The loss and masks of one step, on the device."""

    loss: Tensor  # this process's share of the global batch's
    predicted: Tensor  # bool [B, size, size]


# Takes a batch and a factor for the loss, and replaces each weight's `grad`.
Step = Callable[[Batch, Tensor], StepOutput]


@dataclass(frozen=True)
class ForwardBackward:
    """A `Step` that accumulates gradients over the recipe's micro-batches."""

    network: nn.Module
    recipe: Recipe
    hardware: Hardware

    def __call__(self, batch: Batch, loss_scale: Tensor) -> StepOutput:
        network, losses, masks = self.network, [], []
        network.zero_grad()
        pieces = batch.split(self.recipe.micro_batch or len(batch.pixels))
        for piece in pieces:
            defers = isinstance(network, DistributedDataParallel) and piece is not pieces[-1]
            with network.no_sync() if defers else nullcontext():  # type: ignore[operator]
                logits = logits_of(network, piece, self.hardware)
                # Each sample weighs the same, however unevenly processes and micro-batches cut the batch.
                mean = segmentation_loss(logits, piece.mask, self.recipe.iou_loss)
                loss = mean * len(logits) / self.recipe.batch_size
                (loss * loss_scale).backward()
            losses.append(loss.detach())
            masks.append(logits[:, 1] > logits[:, 0])
        return StepOutput(torch.stack(losses).sum(), torch.cat(masks))


def logits_of(network: nn.Module, batch: Batch, hardware: Hardware) -> Tensor:
    """Runs the network in mixed precision, and returns float32 logits [B, 2, size, size]."""
    with hardware.autocast():
        logits: Tensor = network(as_input(batch.image), as_input(batch.flow))
    return logits
