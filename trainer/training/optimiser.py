"""The optimiser, and the moving average of the weights."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

_VIT = "vit.backbone."
_EMBEDDINGS = (f"{_VIT}tokens", f"{_VIT}positions")


class Adam(torch.optim.AdamW):
    """torch's fused AdamW, which can give its state under the names of the checkpoint's tensors.

    Without weight decay it is Adam. Biases, norms and embeddings never decay.
    """

    def __init__(self, network: nn.Module, lr: float, vit_lr: float = 0, weight_decay: float = 0) -> None:
        named = network.state_dict(keep_vars=True)  # `named_parameters` lacks the checkpoint's renaming
        self._weights = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        groups = defaultdict(list)
        for name, weight in self._weights.items():
            decays = weight.ndim > 1 and name not in _EMBEDDINGS
            groups[vit_lr if name.startswith(_VIT) else lr, weight_decay * decays].append(weight)
        super().__init__(
            [
                {"params": weights, "lr": rate, "initial_lr": rate, "weight_decay": decay}
                for (rate, decay), weights in groups.items()
            ],
            fused=True,
        )

    def scale_lr(self, factor: float) -> None:
        """Sets each group's learning rate to this share of its initial one."""
        for group in self.param_groups:
            group["lr"] = group["initial_lr"] * factor

    def named_state(self) -> dict[str, Tensor]:
        """Returns each weight's step and moments, as `adam.KEY/NAME`."""
        return {
            f"adam.{key}/{name}": kept
            for name, weight in self._weights.items()
            for key, kept in self.state.get(weight, {}).items()
        }

    def load_named_state(self, state: Mapping[str, Tensor]) -> None:
        """Restores what `named_state` gave."""
        for name, weight in self._weights.items():
            if f"adam.step/{name}" in state:
                # The fused kernel needs each moment in its weight's memory layout.
                self.state[weight] = {
                    key: torch.empty_like(weight).copy_(state[f"adam.{key}/{name}"])
                    for key in ("exp_avg", "exp_avg_sq")
                } | {"step": state[f"adam.step/{name}"].to(weight.device, copy=True)}


class MovingAverage:
    """An exponential moving average of a network's weights and buffers."""

    def __init__(self, network: nn.Module, *, decay: float) -> None:
        self._decay = decay
        self._live = network.state_dict()  # shares the network's memory
        self.tensors = {name: tensor.clone() for name, tensor in self._live.items()}
        self._floats = [name for name, tensor in self._live.items() if tensor.is_floating_point()]
        self._counters = [name for name in self._live if name not in self._floats]

    def update(self, step: int) -> None:
        """Moves the average towards the network after this step."""
        # The decay warms up, so that a short run is not held back by its random start.
        decay = min(self._decay, step / (step + 9))
        torch._foreach_lerp_(*self._pairs(self._floats), 1 - decay)
        if self._counters:
            torch._foreach_copy_(*self._pairs(self._counters))

    def _pairs(self, names: list[str]) -> tuple[list[Tensor], list[Tensor]]:
        return [self.tensors[name] for name in names], [self._live[name] for name in names]
