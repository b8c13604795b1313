"""Starting weights for layers that no normalisation follows."""

from torch import nn


def he_initialise(layer: nn.Module) -> None:
    """Applies He's initialisation. torch's default shrinks the signal, until biases turn units off."""
    nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="relu")
    nn.init.zeros_(layer.get_parameter("bias"))
