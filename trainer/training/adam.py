"""torch's fused Adam, with its state under the names of the checkpoint's tensors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Adam(torch.optim.Adam):
    def __init__(self, network: nn.Module, lr: float) -> None:
        named = network.state_dict(keep_vars=True)  # `named_parameters` lacks the checkpoint's renaming
        self._weights = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        super().__init__(self._weights.values(), lr=lr, fused=True)

    def named_state(self) -> dict[str, Tensor]:
        return {
            f"adam.{key}/{name}": kept
            for name, weight in self._weights.items()
            for key, kept in self.state.get(weight, {}).items()
        }

    def load_named_state(self, state: Mapping[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            if f"adam.step/{name}" in state:
                # The fused kernel needs each moment in its weight's memory layout.
                self.state[weight] = {
                    key: torch.empty_like(weight).copy_(state[f"adam.{key}/{name}"])
                    for key in ("exp_avg", "exp_avg_sq")
                } | {"step": state[f"adam.step/{name}"].to(weight.device, copy=True)}
