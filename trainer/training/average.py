"""A moving average of a network's weights and buffers."""

import torch
from torch import Tensor, nn


class MovingAverage:
    def __init__(self, network: nn.Module, *, decay: float) -> None:
        self._decay = decay
        self._live = network.state_dict()  # shares the network's memory
        self.tensors = {name: tensor.clone() for name, tensor in self._live.items()}
        self._floats = [name for name, tensor in self._live.items() if tensor.is_floating_point()]
        self._counters = [name for name in self._live if name not in self._floats]

    def update(self, step: int) -> None:
        # The decay warms up, so that a short run is not held back by its random start.
        decay = min(self._decay, step / (step + 9))
        torch._foreach_lerp_(*self._pairs(self._floats), 1 - decay)
        if self._counters:
            torch._foreach_copy_(*self._pairs(self._counters))

    def _pairs(self, names: list[str]) -> tuple[list[Tensor], list[Tensor]]:
        return [self.tensors[name] for name in names], [self._live[name] for name in names]
