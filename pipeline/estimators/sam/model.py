"""transformers' SAM 2 at any size: the image encoder, and the decoder that turns a prompt into masks."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import Sam2VideoModel, logging

from pipeline.common.batches import in_batches
from pipeline.common.errors import some_of
from pipeline.common.threads import in_threads, usable_threads
from pipeline.common.transfer import to_device
from pipeline.estimators.protocols import Box, Features, Masks, Rgb
from pipeline.estimators.sam.layers import hiera_attention, in_blocks
from pipeline.estimators.sam.track import Track

_GPU_BATCH = 8
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, in 8 bits
_NO_POINT, _CORNERS = -1, [2, 3]  # the labels of prompt points


class Decoded(NamedTuple):
    """The decoder's three readings of each of B prompts."""

    logits: Tensor  # [B, 3, size / 4, size / 4]
    quality: Tensor  # [B, 3], the IoU that the model expects
    tokens: Tensor  # [B, 3, 256]
    presence: Tensor  # [B, 1], a logit


class Sam2:
    """A `PromptedModel`. It leaves out transformers' sessions, which keep every frame and output."""

    def __init__(self, folder: Path, size: int, device: str, precision: str) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.size, self.device = size, torch.device(device)
        if precision == "auto" and self.device.type == "cuda":
            precision = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
        self.dtype: torch.dtype = torch.float32 if precision == "auto" else getattr(torch, precision)
        network, report = Sam2VideoModel.from_pretrained(folder, dtype=self.dtype, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"its weights lack {some_of(missing, 2)}")
        self.network: Any = network.eval().requires_grad_(False).to(self.device)
        for part in (network.vision_encoder, network.memory_encoder):
            part.to(memory_format=torch.channels_last)
        backbone = network.vision_encoder.backbone
        backbone._get_pos_embed = cache(backbone._get_pos_embed)
        for block in backbone.blocks:
            block.attn.forward = partial(hiera_attention, block.attn)
            block.mlp.forward = partial(in_blocks, block.mlp.forward)
        self._mean, self._std = torch.tensor([_MEAN, _STD], device=self.device)
        self._no_point = self._points(torch.zeros(1, 1, 2), [_NO_POINT])
        self._positions = cache(self._positions_of)

    def encode(self, images: Iterable[Rgb], size: int | None = None) -> Iterator[Features]:
        squares = in_threads(partial(_stretched, side=size or self.size), images, usable_threads())
        return in_batches(self._encode, squares, _GPU_BATCH if self.device.type == "cuda" else 1)

    @torch.inference_mode()
    def from_box(self, features: Features, box: Box) -> Masks:
        corners = torch.tensor(box).view(1, 2, 2) * self.network.prompt_encoder.input_image_size
        *fine, coarse = features
        unconditioned = coarse + self.network.no_memory_embedding.view(1, -1, 1, 1)
        decoded = self.decode([*fine, unconditioned], self._points(corners, _CORNERS))
        return Masks(decoded.logits[0].float(), decoded.quality[0].float())

    def track(self, anchors: Sequence[tuple[Features, Tensor]]) -> Track:
        return Track(self, anchors)

    def decode(self, features: Features, points: Tensor | None = None, mask: Tensor | None = None) -> Decoded:
        """Runs the mask decoder on one picture, with embedded points or a mask [1, 1, size / 4, size / 4]."""
        prompts, (*fine, coarse) = self.network.prompt_encoder, features
        dense = prompts.no_mask_embed.weight.view(1, -1, 1, 1) if mask is None else prompts.mask_embed(mask)
        outputs = self.network.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=self._positions(coarse.shape[-1]),
            sparse_prompt_embeddings=self._no_point if points is None else points,
            dense_prompt_embeddings=dense,
            multimask_output=True,
            high_resolution_features=fine,
        )
        return Decoded(*(output[0] for output in outputs[:4]))

    @torch.inference_mode()
    def _encode(self, squares: list[Tensor]) -> list[Features]:
        pixels = ((to_device(squares, self.device) - self._mean) / self._std).to(self.dtype)
        encoder, decoder = self.network.vision_encoder, self.network.mask_decoder
        stages = encoder.backbone(pixels.movedim(-1, 1)).intermediate_hidden_states
        by4, by8, by16, by32 = (
            conv(stage.movedim(-1, 1)) for conv, stage in zip(encoder.neck.convs[::-1], stages, strict=True)
        )
        by16 = by16 + torch.nn.functional.interpolate(by32, scale_factor=2.0)
        maps = decoder.conv_s0(by4), decoder.conv_s1(by8), by16
        return list(zip(*(x.split(1) for x in maps), strict=True))

    def _points(self, points: Tensor, labels: list[int]) -> Tensor:
        marks = torch.tensor([[labels]], device=self.device)
        embedded: Tensor = self.network.prompt_encoder(points[None].to(self.device), marks, None, None)[0]
        return embedded

    def _positions_of(self, side: int) -> Tensor:
        centres = (torch.arange(side, device=self.device) + 0.5) / side
        grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1).to(self.dtype)
        positions: Tensor = self.network.shared_image_embedding(grid).movedim(-1, 0)[None]
        return positions


def _stretched(rgb: Rgb, side: int) -> Tensor:
    return torch.from_numpy(np.array(Image.fromarray(rgb).resize((side, side), Image.Resampling.BILINEAR)))
