"""A network with its optimiser and its average: all that a step changes, and that a resume restores."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from trainer.data.batch import Batch
from trainer.data.stream import TrainingStream
from trainer.models.two_stream import TwoStream
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.training.fast_paths import choose_step
from trainer.training.optimiser import Adam, MovingAverage
from trainer.training.recipe import Recipe
from trainer.training.step import Step, StepOutput, logits_of


class Learner:
    """Takes optimiser steps.

    Call `prepare` after any `load_state_dict`, and before the first `train_step`.
    """

    _forward_backward: Step

    def __init__(self, network: TwoStream, recipe: Recipe, hardware: Hardware, dist: Distributed) -> None:
        self.network, self.step = network, 0
        self._recipe, self._hardware, self._dist = recipe, hardware, dist
        hardware.place_for_training(network)
        if network.vit and not recipe.vit_lr:
            network.vit.backbone.requires_grad_(False)
        self._adam = Adam(network, recipe.lr, recipe.vit_lr, recipe.weight_decay)
        self._scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == torch.float16)
        # DDP divides gradients by the number of ranks.
        self._ranks = torch.tensor(float(dist.world_size), device=hardware.device)
        self._average = MovingAverage(network, decay=recipe.average_decay) if recipe.average else None
        self._set_training_mode()

    @property
    def weights(self) -> Mapping[str, Tensor]:
        """The tensors that the checkpoint holds: the moving average, if there is one."""
        return self._average.tensors if self._average else self.network.state_dict()

    def prepare(self, stream: TrainingStream, *, compiled: bool | None) -> None:
        """Sets up the quickest step that gives the right gradients for the stream's next samples."""
        recipe, hardware, dist = self._recipe, self._hardware, self._dist

        def examples() -> list[Batch]:
            share = dist.share_of(recipe.batch_size)
            batches = (stream.batch(self.step, share, size=size) for size in sorted(set(recipe.size)))
            return [Batch(batch.pixels.to(hardware.device)) for batch in batches]

        if hardware.is_gpu:
            torch.backends.cuda.matmul.allow_tf32 = True
        self._forward_backward = choose_step(
            self.network, recipe, hardware, dist, examples, steps=recipe.steps - self.step, compiled=compiled
        )

    def train_step(self, batch: Batch) -> StepOutput:
        """Takes one optimiser step on this rank's share of a batch, which is on the device."""
        self._adam.scale_lr(self._recipe.lr_factor(self.step))
        self.step += 1
        reseed(self._recipe.seed, self.step, self._dist.rank)
        output = self._forward_backward(batch, self._scaler.scale(self._ranks))
        self._scaler.step(self._adam)
        self._scaler.update()
        if self._average:
            self._average.update(self.step)
        return output

    def is_finite(self, batch: Batch) -> bool:
        """Whether the state and the output are finite.

        A finite loss can still leave weights that overflow.
        """
        with torch.no_grad():
            self.network.eval()
            logits = logits_of(self.network, batch.split(1)[0], self._hardware)
        self._set_training_mode()
        return bool(torch.stack([x.isfinite().all() for x in (logits, *self.state_dict().values())]).all())

    def state_dict(self) -> dict[str, Tensor]:
        """Returns all that a resume needs, under the checkpoint's names, which outlive a library's own."""
        state = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        state |= self._adam.named_state()
        if self._average:
            state |= {f"average/{name}": tensor for name, tensor in self._average.tensors.items()}
        if self._scaler.is_enabled():
            state["loss_scale"] = torch.tensor(self._scaler.get_scale(), device=self._hardware.device)
        return state

    def load_state_dict(self, step: int, state: Mapping[str, Tensor]) -> None:
        """Restores what `state_dict` gave after this step."""
        self.step = step
        for name, tensor in self.network.state_dict().items():
            tensor.copy_(state[f"network/{name}"])
            if self._average:
                self._average.tensors[name].copy_(state[f"average/{name}"])
        self._adam.load_named_state(state)
        if self._scaler.is_enabled() and "loss_scale" in state:
            self._scaler.load_state_dict(self._scaler.state_dict() | {"scale": state["loss_scale"].item()})

    def _set_training_mode(self) -> None:
        self.network.train()
        for layer in self.network.modules():
            if self._recipe.freeze_batch_norm and isinstance(layer, _BatchNorm):
                layer.eval()


def reseed(seed: int, step: int, rank: int = 0) -> None:
    """Seeds torch, so that dropout depends on these alone and not on earlier random numbers."""
    torch.manual_seed(int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0]))
