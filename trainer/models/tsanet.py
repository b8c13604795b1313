"""TSANet (Fig. 1): two encoders, TAF at each of four scales, and SAD."""

from collections.abc import Sequence

from torch import Tensor, nn

from trainer.models.backbones import Encoder
from trainer.models.bicubic import bicubic
from trainer.models.depthflow import Decoder
from trainer.models.sad import Sad
from trainer.models.taf import Taf
from trainer.models.two_stream import Features, TwoStream

_SAD_STRIDE = 2  # finer than any feature, at a quarter of the cost of every pixel


class TsaNet(TwoStream):
    """TSANet.

    As in its Table 3, without TAF it sees one frame, and without SAD it has DepthFlow's decoder.
    """

    def __init__(
        self, *, image_encoder: Encoder, flow_encoder: Encoder, width: int, taf: bool = True, sad: bool = True
    ) -> None:
        super().__init__(image_encoder=image_encoder, flow_encoder=flow_encoder)
        self.clip = (-1, 0, 1) if taf else (0,)
        # At a ResNet's own 2,048 channels, one TAF would have more weights than an encoder.
        self.narrow = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in image_encoder.channels)
        self.tafs = nn.ModuleList(Taf(width) for _ in self.narrow if taf)
        self.decoder = (Sad if sad else Decoder)(channels=[width] * len(self.narrow), width=width)

    def encode(self, image: Tensor, flow: Tensor) -> Features:
        return [narrow(x) for narrow, x in zip(self.narrow, super().encode(image, flow), strict=True)]

    def decode(self, frames: Sequence[Features], size: Sequence[int]) -> Tensor:
        if self.tafs:
            scales = zip(self.tafs, *frames, strict=True)
            features = [taf(target, [before, after]) for taf, before, target, after in scales]
        else:
            (features,) = frames
        if isinstance(self.decoder, Sad):
            return bicubic(self.decoder(features, [side // _SAD_STRIDE for side in size]).float(), size)
        return bicubic(self.decoder(features).float(), size)
