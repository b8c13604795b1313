"""The papers' networks with random weights, chosen so that every layer matters to the output."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainer.checkpoints.networks import random_network
from trainer.models.initialise import he_initialise
from trainer.models.taf import Taf
from trainer.models.two_stream import TwoStream
from trainer.training.recipe import Recipe


def lively_network(recipe: Recipe) -> TwoStream:
    """Untrained, a ResNet's blocks add nothing, TAF moves nothing, and the decoder's logits are near 0."""
    torch.manual_seed(0)
    network = random_network(recipe.architecture)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d) and not layer.weight.any():
            nn.init.constant_(layer.weight, 0.5)
        elif isinstance(layer, Taf):
            nn.init.normal_(layer.locate.weight, std=0.02)
    for layer in network.get_submodule("decoder").modules():
        if isinstance(layer, nn.Conv2d):
            he_initialise(layer)
    return network


def dpt_hybrid(folder: Path) -> tuple[Any, Any]:
    """The model and its processor, also saved as a folder for `--depth-model`."""
    from transformers import BitConfig, DPTConfig, DPTForDepthEstimation, logging

    logging.disable_progress_bar()
    stem = BitConfig(
        depths=[3, 4, 9],
        layer_type="bottleneck",
        global_padding="SAME",
        embedding_dynamic_padding=True,
        out_features=["stage1", "stage2", "stage3"],
    )
    neck = {"neck_hidden_sizes": [256, 512, 768, 768], "reassemble_factors": [1, 1, 1, 0.5]}
    torch.manual_seed(0)
    model = DPTForDepthEstimation(DPTConfig(is_hybrid=True, backbone_config=stem, **neck)).eval()
    assert model.num_parameters() == 122_377_985
    last = [layer for layer in model.head.modules() if isinstance(layer, nn.Conv2d)][-1]
    last.weight.detach().abs_()  # so that the ReLU after it keeps the whole map
    for part in (model, processor := dpt_processor()):
        part.save_pretrained(folder)
    return model, processor


def dpt_processor() -> Any:
    from transformers import DPTImageProcessor

    return DPTImageProcessor(size={"height": 384, "width": 384}, resample=2)
