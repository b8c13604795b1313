"""TSANet's Temporal Alignment Fusion (Sec. 2.2), at one scale."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from trainer.models.deformable import TAPS, DeformableConv
from trainer.models.initialise import he_initialise


class Taf(nn.Module):
    """Aligns neighbouring frames' features to the target's, and fuses them. Every map is [B, width, H, W]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.locate = nn.Conv2d(2 * width, 3 * TAPS, 3, padding=1)
        self.sample = DeformableConv(width)
        self.fuse = nn.Conv2d(width, width, 3, padding=1)
        he_initialise(self.fuse)
        # Training starts from a plain convolution: no offsets, and every tap modulated by a half.
        for parameter in self.locate.parameters():
            nn.init.zeros_(parameter)

    def forward(self, target: Tensor, neighbours: Sequence[Tensor]) -> Tensor:
        """Eq. 3, with the target's own features in the sum, as on the authors' poster."""
        aligned = self.sample([(each, *self.offsets(each, target)) for each in neighbours])  # Eq. 1
        return relu(self.fuse(target + aligned))

    def offsets(self, neighbour: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 2: each tap's (dy, dx) [B, 2k, H, W], and its modulation [B, k, H, W]."""
        offsets, modulation = self.locate(torch.cat([neighbour, target], dim=1)).split(2 * TAPS, dim=1)
        return offsets, modulation.sigmoid()
