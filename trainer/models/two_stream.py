"""What both papers share: an encoder for the image, one for the flow, and their features added."""

from collections.abc import Sequence

from torch import Tensor, nn

from trainer.models.backbones import Encoder
from trainer.models.vit import VitBranch

Features = list[Tensor]  # of one frame, fine to coarse


class TwoStream(nn.Module):
    """Base class of both networks. `encode` is apart, so that along a video no frame is encoded twice."""

    clip: tuple[int, ...] = (0,)  # the frames that a prediction needs, counted from the target

    def __init__(self, *, image_encoder: Encoder, flow_encoder: Encoder) -> None:
        super().__init__()
        self.image_encoder = image_encoder
        self.flow_encoder = flow_encoder
        self.vit: VitBranch | None = None  # neither paper has one

    def forward(self, images: Tensor, flows: Tensor) -> Tensor:
        """Pictures [B, len(clip), 3, H, W] in 0..1 to the target's logits [B, 2, H, W], background first."""
        maps = self.encode(images.flatten(0, -4), flows.flatten(0, -4))
        frames = len(self.clip)
        return self.decode([[x[frame::frames] for x in maps] for frame in range(frames)], images.shape[-2:])

    def encode(self, image: Tensor, flow: Tensor) -> Features:
        """Two pictures [B, 3, H, W] to four maps."""
        maps = self.image_encoder(image)
        pairs = zip(self.vit(image, maps) if self.vit else maps, self.flow_encoder(flow), strict=True)
        return [appearance + motion for appearance, motion in pairs]

    def decode(self, frames: Sequence[Features], size: Sequence[int]) -> Tensor:
        """The features of each frame in `clip` to float32 logits [B, 2, *size]."""
        raise NotImplementedError
