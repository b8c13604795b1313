"""A plain vision transformer beside the image encoder, whose tokens are added to that encoder's maps."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from trainer.models.backbones import IMAGENET_MEAN, IMAGENET_STD
from trainer.models.bicubic import bicubic


class Vit(nn.Module):
    """ViT or DINOv2, from timm's blocks: unlike transformers', their tensors keep their names and shapes."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        *,
        width: int,
        depth: int,
        heads: int,
        hidden: int,
        patch: int,
        grid: int,
        registers: int,
        swiglu: bool,
        layer_scale: bool,
        eps: float,
        antialias: bool = False,
    ) -> None:
        from timm.layers import Mlp, SwiGLUPacked
        from timm.models.vision_transformer import Block

        super().__init__()
        self.width, self.patch, self.grid, self.antialias = width, patch, grid, antialias
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1))
        self.patches = nn.Conv2d(3, width, patch, stride=patch)
        self.tokens = nn.Parameter(torch.zeros(1, 1 + registers, width))  # class, then registers
        self.positions = nn.Parameter(torch.zeros(1, width, grid, grid))
        block = partial(
            Block,
            width,
            heads,
            mlp_ratio=(hidden + 0.5) / width,  # timm rounds the product down
            qkv_bias=True,
            init_values=1.0 if layer_scale else None,
            norm_layer=partial(nn.LayerNorm, eps=eps),
            mlp_layer=SwiGLUPacked if swiglu else Mlp,
            act_layer=nn.SiLU if swiglu else nn.GELU,
        )
        self.blocks = nn.Sequential(*(block() for _ in range(depth)))
        self.norm = nn.LayerNorm(width, eps=eps)

    def forward(self, picture: Tensor) -> Tensor:
        """RGB [B, 3, H, W] in 0..1 to a map of tokens [B, width, H / patch, W / patch]."""
        patches = self.patches((picture - self.mean) / self.std)
        grid = patches.shape[-2:]
        x = (patches + bicubic(self.positions, grid, antialias=self.antialias)).flatten(2).mT
        x = self.norm(self.blocks(torch.cat([self.tokens.expand(x.shape[0], -1, -1), x], dim=1)))
        tokens: Tensor = x[:, self.tokens.shape[1] :].unflatten(1, grid).permute(0, 3, 1, 2)
        return tokens


class VitBranch(nn.Module):
    """Adds a ViT's tokens to an encoder's maps at strides 8, 16 and 32, each through a 1x1 convolution."""

    def __init__(self, backbone: Vit, channels: Sequence[int]) -> None:
        super().__init__()
        self.backbone = backbone
        self.to_maps = nn.ModuleList(nn.Conv2d(backbone.width, each, 1) for each in channels[1:])

    def forward(self, picture: Tensor, maps: Sequence[Tensor]) -> list[Tensor]:
        """Takes a picture [B, 3, H, W] and its four maps, and returns four of the same shapes."""
        finest, fine, middle, coarse = maps
        # Resized so that there is one token for each cell at stride 16, whatever the patch's size.
        size = [cells * self.backbone.patch for cells in middle.shape[-2:]]
        tokens = self.backbone(interpolate(picture, size, mode="bilinear"))
        to_fine, to_middle, to_coarse = self.to_maps
        return [
            finest,
            fine + interpolate(to_fine(tokens), fine.shape[-2:]).to(fine.dtype),
            middle + to_middle(tokens),
            coarse + to_coarse(interpolate(tokens, coarse.shape[-2:], mode="bilinear")),
        ]
