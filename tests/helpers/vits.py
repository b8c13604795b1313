"""Tiny ViTs, saved by transformers as the hub holds real ones."""

import torch
import transformers

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 56}


def save_vit(folder, model="Dinov2Model", seed=0, **config):
    """Returns the model that it saved. Every weight is random, so that no two could be swapped unseen."""
    torch.manual_seed(seed)
    build = getattr(transformers, model)
    vit = build(build.config_class(**{"patch_size": 14, **SIZES, **config})).eval()
    for weight in vit.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    vit.save_pretrained(folder)
    return vit
