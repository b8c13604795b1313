"""The Convolutional Block Attention Module, in the form that DepthFlow released."""

import torch
from torch import Tensor, nn


class Cbam(nn.Module):
    """A convolution, then a gate for each channel, then a gate for each pixel. Keeps [B, width, H, W]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.channel_gate = nn.Sequential(nn.Conv2d(width, width, 1), nn.ReLU(), nn.Conv2d(width, width, 1))
        self.spatial_gate = nn.Sequential(
            nn.Conv2d(2, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 3, padding=1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        # `max` remembers its index. `amax` looks for the value again in the backward pass, and compiled
        # half-precision code may recompute it with other rounding, find no match, and give NaN.
        maximum = x.flatten(2).max(2).values[..., None, None]  # [B, width, 1, 1]
        average = x.mean((2, 3), keepdim=True)
        x = x * torch.sigmoid(self.channel_gate(average) + self.channel_gate(maximum))
        summary = torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True).values], dim=1)  # [B, 2, H, W]
        return torch.mul(x, torch.sigmoid(self.spatial_gate(summary)))
