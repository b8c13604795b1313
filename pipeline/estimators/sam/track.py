"""Follows one object from frame to frame with SAM 2's memory, of which it keeps a fixed amount."""

import math
from collections import deque
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d, pad

from pipeline.estimators.protocols import ABSENT, Features, Masks
from pipeline.estimators.sam.layers import memory_attention, rotary_positions

if TYPE_CHECKING:
    from pipeline.estimators.sam.model import Sam2

_RECENT_FRAMES, _RECENT_POINTERS = 2, 15
# A memory keeps the tokens near the object, and every second row and column of the rest.
_NEAR, _BACKGROUND_STRIDE = 2, 2


class _Memory(NamedTuple):
    """A frame with its mask, as M tokens."""

    values: Tensor  # [M, 64]
    places: Tensor  # [M], in the frame's grid
    pointer: Tensor  # [256], which stands for the object as a whole


class _Grid(NamedTuple):
    """The encodings of each token's place."""

    of_frame: Tensor  # [N, 256]
    of_memory: Tensor  # [N, 64]
    turns: Tensor  # [N, 128]
    lattice: Tensor  # bool [N]


class Track:
    """A `Tracker`. It remembers its anchors and the last few frames."""

    @torch.inference_mode()
    def __init__(self, sam: "Sam2", anchors: Sequence[tuple[Features, Tensor]]) -> None:
        self._sam, self._network = sam, sam.network
        coarse = anchors[0][0][-1]
        self._size, self._grid = (
            16 * coarse.shape[-1],
            _grid_of(coarse.shape[-1], coarse.dtype, coarse.device),
        )
        self._anchors = [self._anchor(*anchor) for anchor in anchors]
        self._recent: deque[_Memory] = deque(maxlen=_RECENT_FRAMES)  # the newest first
        self._pointers: deque[Tensor] = deque(maxlen=_RECENT_POINTERS)
        self._steps = 0

    @torch.inference_mode()
    def __call__(self, features: Features) -> Masks:
        self._steps += 1
        *fine, coarse = features
        tokens = coarse[0].flatten(1).T + 0.1 * self._grid.of_frame
        tokens = memory_attention(self._network.memory_attention, tokens, self._grid.turns, *self._recall())
        logits, quality, pointer, present = self._best([*fine, tokens.T.view(coarse.shape)])
        mask = interpolate(logits[None], (self._size, self._size), mode="bilinear").sigmoid()
        self._recent.appendleft(self._remember(coarse, mask, pointer, present))
        self._pointers.appendleft(pointer)
        return Masks(logits, quality)

    def _best(self, features: Features, mask: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Decodes the surest mask. Choices are made on the device, so that the host need not wait."""
        decoded = self._sam.decode(features, mask=mask)
        (quality, best), present = decoded.quality.max(1), decoded.presence[0] > 0
        pointer = self._network.object_pointer_proj(decoded.tokens[0, best])
        pointer = pointer.where(present, self._network.no_object_pointer)[0]
        return decoded.logits[0, best].float().where(present, ABSENT), quality.float(), pointer, present

    def _anchor(self, features: Features, mask: Tensor) -> _Memory:
        coarse = features[-1]
        mask = mask.to(coarse.device).float()[None, None]
        mask = (interpolate(mask, (self._size, self._size), mode="bilinear", antialias=True) >= 0.5).to(
            coarse
        )
        _, _, pointer, _ = self._best(features, self._network.mask_downsample(mask))
        return self._remember(
            coarse, mask, pointer.where(mask.any(), self._network.no_object_pointer[0]), mask.any()
        )

    def _remember(self, coarse: Tensor, mask: Tensor, pointer: Tensor, present: Tensor) -> _Memory:
        config = self._network.config
        scaled = mask * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        values = self._network.memory_encoder(coarse, scaled.to(coarse.dtype))[0][0].flatten(1).T
        if (hidden := self._network.occlusion_spatial_embedding_parameter) is not None:
            values = values + hidden * ~present
        near = max_pool2d(max_pool2d(mask.float(), 16), 2 * _NEAR + 1, 1, _NEAR).flatten() > 0.5
        places = (near | self._grid.lattice).nonzero()[:, 0]
        return _Memory(values[places], places, pointer)

    def _recall(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the keys, their turns and the values of all that is remembered."""
        of_age = self._network.memory_temporal_positional_encoding.flatten(1)
        frames = [
            *((anchor, -1) for anchor in self._anchors),
            *zip(self._recent, range(_RECENT_FRAMES), strict=False),
        ]
        keys = [frame.values + self._grid.of_memory[frame.places] + of_age[age] for frame, age in frames]
        turns = self._grid.turns[torch.cat([frame.places for frame, _ in frames])]
        # A pointer is cut into tokens, which have an age but no place.
        pointers = torch.stack([*(anchor.pointer for anchor in self._anchors), *self._pointers])
        ages = torch.tensor([self._steps] * len(self._anchors) + list(range(1, len(self._pointers) + 1)))
        waves = torch.cat(_waves(ages / _RECENT_POINTERS, pointers.shape[1]), -1).to(pointers)
        pieces = pointers.unflatten(1, (-1, of_age.shape[1]))
        keys.append(
            (pieces + self._network.temporal_positional_encoding_projection_layer(waves)[:, None]).flatten(
                0, 1
            )
        )
        values = [*(frame.values for frame, _ in frames), pieces.flatten(0, 1)]
        return torch.cat(keys), pad(turns, (0, 0, 0, len(keys[-1])), value=1), torch.cat(values)


@cache
def _grid_of(side: int, dtype: torch.dtype, device: torch.device) -> _Grid:
    places = torch.cartesian_prod(torch.arange(side), torch.arange(side))

    def sinusoids(channels: int) -> Tensor:
        sines, cosines = _waves((places + 1) * (2 * math.pi / side), channels)
        return torch.stack([sines[..., ::2], cosines[..., ::2]], -1).flatten(1).to(device, dtype)

    lattice = (places % _BACKGROUND_STRIDE == 0).all(1)
    return _Grid(sinusoids(256), sinusoids(64), rotary_positions(side, 256).to(device), lattice.to(device))


def _waves(places: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """Returns the sines and the cosines [..., channels / 2] of a transformer's position encoding."""
    angles = places[..., None] / 10_000 ** (torch.arange(channels // 2) // 2 * 4 / channels)
    return angles.sin(), angles.cos()
