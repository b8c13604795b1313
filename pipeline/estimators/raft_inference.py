"""RAFT's forward pass on ptlflow's layers, without the work that a video's final flow does not need.

Each frame is encoded once for both of its pairs, the context passes through the GRU's convolutions once
and not at every iteration, and only the last iteration is upsampled.
"""

import copy
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad, pixel_shuffle, unfold

from pipeline.common.transfer import to_device
from pipeline.estimators.protocols import FramePair, Rgb
from pipeline.estimators.sizes import at_least, same_picture

_STRIDE = 8
_LEAST_SIDE = 128  # at 120 or less the coarsest correlation level is one cell wide, and the flow is all NaN


class RaftInference:
    """A `FlowModel`. Under autocast its convolutions get weights of that precision. Flow stays float32."""

    def __init__(self, model: Any, device: str) -> None:
        self._model, self._device = model.eval().requires_grad_(False), device
        self._networks: dict[torch.dtype, _Raft] = {}

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[FramePair], /) -> list[Tensor]:
        kind = torch.device(self._device).type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        if dtype not in self._networks:
            self._networks[dtype] = _Raft(copy.deepcopy(self._model), self._device, dtype)
        flows: list[Tensor] = []
        for (height, width), alike in groupby(pairs, key=lambda pair: pair.first.shape[:2]):
            flow = self._networks[dtype].flow(list(alike))
            top, left = (_margins(max(side, _LEAST_SIDE))[0] for side in (height, width))
            flows += flow[..., top : top + height, left : left + width].permute(0, 2, 3, 1).unbind()
        return flows


class _Encoded(NamedTuple):
    rgb: Rgb
    picture: Tensor  # [1, 3, H, W], as RAFT takes it: RGB in -1..1, padded to the stride
    features: Tensor


class _Raft:
    def __init__(self, model: Any, device: str, dtype: torch.dtype) -> None:
        self._model, self._device = model, device
        gru = model.update_block.gru
        self._grus: Any = nn.ModuleList(
            _Gru(*(getattr(gru, f"conv{gate}{axis}") for gate in "zrq"), context=model.context_dim)
            for axis in (("",) if hasattr(gru, "convz") else ("1", "2"))
        )
        # Not `fnet`, whose instance norm would convert the layout back at every layer.
        for layers in (model.cnet, model.update_block, self._grus):
            layers.to(memory_format=torch.channels_last)
        for layer in nn.ModuleList([model, self._grus]).to(device).modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(dtype)
        self._last_pair: list[_Encoded] = []

    def flow(self, pairs: Sequence[FramePair]) -> Tensor:
        """Pairs of one size to flow [B, 2, H, W], at their padded size."""
        frames = self._encode([frame for pair in pairs for frame in (pair.first, pair.second)])
        first, second = (torch.cat([frame.features for frame in frames[side::2]]) for side in (0, 1))
        return self._refine(torch.cat([frame.picture for frame in frames[::2]]), first, second)

    def _encode(self, frames: list[Rgb]) -> list[_Encoded]:
        """Runs the encoder once, on those frames that repeat none of the three before them."""
        known, new, places = self._last_pair, list[Rgb](), [0, 1][: len(self._last_pair)]
        for rgb in frames:
            seen = [*(frame.rgb for frame in known), *new]
            place = next((at for at in places[:-4:-1] if same_picture(seen[at], rgb)), len(seen))
            new += [rgb] * (place == len(seen))
            places.append(place)
        if new:
            stacked = to_device([torch.tensor(at_least(_LEAST_SIDE, rgb)) for rgb in new], self._device)
            pictures = stacked.permute(0, 3, 1, 2).contiguous() / 127.5 - 1
            height, width = pictures.shape[2:]
            pictures = pad(pictures, (*_margins(width), *_margins(height)), mode="replicate")
            known = [*known, *map(_Encoded, new, pictures.split(1), self._model.fnet(pictures).split(1))]
        encoded = [known[at] for at in places[-len(frames) :]]
        self._last_pair = encoded[-2:]
        return encoded

    def _refine(self, picture: Tensor, first: Tensor, second: Tensor) -> Tensor:
        model, update = self._model, self._model.update_block
        correlation = _Correlation(first, second, levels=model.corr_levels, radius=model.corr_radius)
        picture = picture.contiguous(memory_format=torch.channels_last)
        hidden, context = model.cnet(picture).split([model.hidden_dim, model.context_dim], dim=1)
        hidden, constants = hidden.tanh(), [gru.constants(context.relu()) for gru in self._grus]
        flow = torch.zeros_like(hidden[:, :2], dtype=torch.float32)
        for _ in range(model.iters):
            # Cast here, or each concatenation with them would be in float32.
            motion = update.encoder(flow.to(hidden.dtype), correlation.around(flow).to(hidden.dtype))
            for gru, constant in zip(self._grus, constants, strict=True):
                hidden = gru(hidden, motion, *constant)
            flow = flow + update.flow_head(hidden)
        if hasattr(update, "mask"):
            full = _convex_upsampling(flow, update.mask(hidden).contiguous() / 4)
        else:
            full = _STRIDE * interpolate(flow, scale_factor=_STRIDE, mode="bilinear", align_corners=True)
        return full.float()


def _convex_upsampling(flow: Tensor, logits: Tensor) -> Tensor:
    """Makes each of a cell's 8x8 pixels a weighted mean of the 3x3 cells around it."""
    batch, _, height, width = flow.shape
    weights = logits.view(batch, 1, 9, _STRIDE**2, height, width).softmax(2)
    cells = unfold(_STRIDE * flow, 3, padding=1).view(batch, 2, 9, 1, height, width)
    return pixel_shuffle((weights * cells).sum(2).flatten(1, 2), _STRIDE)


def _margins(side: int) -> tuple[int, int]:
    missing = -side % _STRIDE
    return missing // 2, missing - missing // 2


class _Gru(nn.Module):
    """Its gates convolve [hidden, context, motion]. The context's share of each is a constant."""

    def __init__(self, update: nn.Conv2d, reset: nn.Conv2d, candidate: nn.Conv2d, *, context: int) -> None:
        super().__init__()
        gates, hidden = (update, reset, candidate), update.out_channels
        weights = torch.cat([gate.weight for gate in gates])
        of_hidden, of_context, of_motion = weights.tensor_split([hidden, hidden + context], dim=1)
        self.of_context = _convolution(of_context, torch.cat([gate.get_parameter("bias") for gate in gates]))
        of_rest = torch.cat([of_hidden, of_motion], dim=1)
        self.gates, self.candidate = map(_convolution, of_rest.split(2 * hidden))

    def constants(self, context: Tensor) -> list[Tensor]:
        """The context's share of the gates and of the candidate, each dense so that adding it is quick."""
        shares = self.of_context(context).split(self.gates.out_channels, dim=1)
        return [share.contiguous(memory_format=torch.channels_last) for share in shares]

    def forward(self, hidden: Tensor, motion: Tensor, for_gates: Tensor, for_candidate: Tensor) -> Tensor:
        update, reset = self.gates(torch.cat([hidden, motion], 1)).add_(for_gates).sigmoid_().chunk(2, 1)
        candidate = self.candidate(torch.cat([reset * hidden, motion], 1)).add_(for_candidate).tanh_()
        return hidden.lerp(candidate, update)


def _convolution(weight: Tensor, bias: Tensor | None = None) -> nn.Conv2d:
    outputs, inputs, height, width = weight.shape
    layer = nn.Conv2d(inputs, outputs, (height, width), padding=(height // 2, width // 2), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)
    return layer


class _Correlation:
    """How well each cell of the first frame matches each of the second, at halving resolutions."""

    def __init__(self, first: Tensor, second: Tensor, *, levels: int, radius: int) -> None:
        _, channels, height, width = first.shape
        with torch.autocast(first.device.type, enabled=False):
            volume = (first.float().flatten(2).mT / channels**0.5) @ second.float().flatten(2)
        self._pyramid = [volume.view(-1, 1, height, width)]
        while len(self._pyramid) < levels:
            self._pyramid.append(avg_pool2d(self._pyramid[-1], 2))
        ys, xs, steps = (
            torch.arange(*span, device=first.device) for span in ((height,), (width,), (-radius, radius + 1))
        )
        self._cells = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)
        self._window = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), dim=-1)  # x varies slowest

    def around(self, flow: Tensor) -> Tensor:
        """[B, 2, h, w] to [B, levels * window, h, w]: the matches around where each cell has got to."""
        batch, _, height, width = flow.shape
        centres = (self._cells + flow.permute(0, 2, 3, 1)).reshape(-1, 1, 1, 2)
        matches = []
        for level, volume in enumerate(self._pyramid):
            grid = centres / 2**level + self._window
            for axis, cells in zip(grid.unbind(-1), volume.shape[:1:-1], strict=True):
                axis.mul_(2 / (cells - 1)).sub_(1)
            matches.append(grid_sample(volume, grid, align_corners=True).view(batch, height, width, -1))
        return torch.cat(matches, dim=-1).permute(0, 3, 1, 2)
