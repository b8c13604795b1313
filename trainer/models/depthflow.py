"""DepthFlow's network (Sec. 3.4), with the shapes of its authors' release."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from trainer.models.backbones import Encoder
from trainer.models.bicubic import bicubic
from trainer.models.cbam import Cbam
from trainer.models.two_stream import Features, TwoStream


class DecoderStage(nn.Module):
    """Joins one stride's features to the coarser stage's output, and applies CBAM."""

    def __init__(self, *, channels: int, width: int, coarsest: bool) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, width, 1)
        self.blend = nn.Conv2d(width if coarsest else 2 * width, width, 3, padding=1)
        self.cbam = Cbam(width)

    def forward(self, features: Tensor, coarser: Tensor | None) -> Tensor:
        """[B, channels, H, W] and [B, width, H/2, W/2] to [B, width, H, W]."""
        x = relu(self.project(features))
        if coarser is not None:
            x = torch.cat([x, bicubic(coarser, x.shape[-2:])], dim=1)
        attended: Tensor = self.cbam(relu(self.blend(x)))
        return attended


class Decoder(nn.Module):
    """Four stages from coarse to fine, and a convolution to logits."""

    def __init__(self, *, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            DecoderStage(channels=stage_channels, width=width, coarsest=stage == 0)
            for stage, stage_channels in enumerate(reversed(channels))
        )
        self.predict = nn.Conv2d(width, 2, 3, padding=1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Four maps, fine to coarse, to logits [B, 2, H/4, W/4]."""
        x = None
        for stage, stage_features in zip(self.stages, reversed(features), strict=True):
            x = stage(stage_features, x)
        logits: Tensor = self.predict(x)
        return logits


class DepthFlow(TwoStream):
    """Eq. 2: two encoders whose features are added at every stride, and one decoder."""

    def __init__(self, *, image_encoder: Encoder, flow_encoder: Encoder, width: int) -> None:
        super().__init__(image_encoder=image_encoder, flow_encoder=flow_encoder)
        self.decoder = Decoder(channels=image_encoder.channels, width=width)

    def decode(self, frames: Sequence[Features], size: Sequence[int]) -> Tensor:
        return bicubic(self.decoder(*frames).float(), size)
