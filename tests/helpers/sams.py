"""A tiny SAM 2 with random weights, for tests of plumbing, and the real one."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from transformers import Sam2VideoConfig, Sam2VideoMaskDecoderConfig, Sam2VideoModel

from pipeline.estimators.sam import DEFAULT_SAM_MODEL


def save_tiny_sam(folder):
    """Writes a folder for --sam-model. Its masks are noise, and it always sees the object."""
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "blocks_per_stage": [1, 1, 2, 1],
        "embed_dim_per_stage": [8, 16, 32, 64],
        "global_attention_blocks": [3],
    }
    config = Sam2VideoConfig(
        vision_config={"backbone_config": backbone, "backbone_channel_list": [64, 32, 16, 8]},
        mask_decoder_config=Sam2VideoMaskDecoderConfig(mlp_dim=32),
        memory_attention_num_layers=1,
        memory_attention_feed_forward_hidden_size=32,
        memory_fuser_num_layers=1,
        memory_fuser_intermediate_dim=32,
    )
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = Sam2VideoModel(config)
        network.mask_decoder.pred_obj_score_head.proj_out.bias.fill_(5)
    network.save_pretrained(folder)
    return folder


def real_sam():
    """Returns the folder of the default model, or skips where the hub's cache lacks it."""
    weights = try_to_load_from_cache(DEFAULT_SAM_MODEL, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"needs `hf download {DEFAULT_SAM_MODEL} config.json model.safetensors`")
    return Path(weights).parent
