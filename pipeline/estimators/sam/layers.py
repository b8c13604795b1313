"""SAM 2's costly layers, over the weights of transformers' own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, scaled_dot_product_attention

_SCORES_IN_CACHE, _TOKENS_IN_CACHE = 2**21, 1024


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention over [B, heads, tokens, channels]. The values may be narrower."""
    if not queries.is_cpu:
        return scaled_dot_product_attention(queries, keys, values)
    # On a CPU, plain products in blocks take under half the time of the fused kernel.
    queries, keys, values = queries * queries.shape[-1] ** -0.5, keys.mT.contiguous(), values.contiguous()
    rows = max(_SCORES_IN_CACHE // keys[..., 0, :].numel(), 256)
    blocks = [(block @ keys).softmax(-1) @ values for block in queries.split(rows, -2)]
    return torch.cat(blocks, -2) if blocks[1:] else blocks[0]


def in_blocks(layer: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    """Runs a layer that takes each token by itself. A CPU gets as many at a time as stay in its cache."""
    if not tokens.is_cpu:
        return layer(tokens)
    return torch.cat([layer(block) for block in tokens.flatten(0, -2).split(_TOKENS_IN_CACHE)]).view_as(
        tokens
    )


def hiera_attention(layer: Any, hidden_states: Tensor, **_: object) -> Tensor:
    """Runs an attention layer of the encoder on [B, H, W, C]. transformers' own computes each score twice."""
    queries, keys, values = layer.qkv(hidden_states).chunk(3, -1)
    if layer.query_stride:
        queries = max_pool2d(queries.movedim(-1, 1), layer.query_stride).movedim(1, -1)
    by_head = (
        x.flatten(1, 2).unflatten(-1, (layer.num_attention_heads, -1)).transpose(1, 2)
        for x in (queries, keys, values)
    )
    attended: Tensor = layer.proj(attend(*by_head).transpose(1, 2).reshape(queries.shape))
    return attended


def memory_attention(
    module: Any, tokens: Tensor, turns: Tensor, keys: Tensor, key_turns: Tensor, values: Tensor
) -> Tensor:
    """Conditions a frame's tokens [N, 256] on memories [M, 64]. Turns are rotary positions [tokens, 128]."""

    def one_head(queries: Tensor, keys: Tensor, key_turns: Tensor, values: Tensor) -> Tensor:
        inputs = _rotated(queries, turns), _rotated(keys, key_turns), values
        return attend(*(x[None, None] for x in inputs))[0, 0]

    for layer in module.layers:
        own, cross, x = layer.self_attn, layer.cross_attn_image, layer.layer_norm1(tokens)
        tokens = tokens + own.o_proj(one_head(own.q_proj(x), own.k_proj(x), turns, own.v_proj(x)))
        # The scores sum to one, so the values can be widened afterwards, at a quarter of the cost.
        recalled = one_head(cross.q_proj(layer.layer_norm2(tokens)), cross.k_proj(keys), key_turns, values)
        tokens = tokens + cross.o_proj(cross.v_proj(recalled))
        tokens = tokens + in_blocks(partial(_feed_forward, layer), tokens)
    normed: Tensor = module.layer_norm(tokens)
    return normed


def rotary_positions(side: int, channels: int) -> Tensor:
    """Returns the unit complex numbers [side * side, channels / 2] that turn each token by its x and y."""
    rates = 10_000 ** -(torch.arange(channels // 4) / (channels // 4))
    places = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1)
    return torch.exp(1j * (places[..., None] * rates).flatten(1))


def _feed_forward(layer: Any, tokens: Tensor) -> Tensor:
    result: Tensor = layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(tokens))))
    return result


def _rotated(tokens: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(tokens.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(tokens.dtype)
