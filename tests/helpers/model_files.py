"""Small depth and flow models that need no training, as files."""

import json

import onnx
import torch
from safetensors.torch import save_file

from pipeline.estimators import raft


def write_onnx(folder, kind="float", shape="B, 3, h, w"):
    """A model whose depth is a picture's brightness, with a processor that keeps the aspect ratio."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 13]>
        brightness ({kind}[{shape}] x) => ({kind} y) {{ y = ReduceMean <axes = [1], keepdims = 0> (x) }}"""
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    size = {"size": {"height": 70, "width": 70}, "keep_aspect_ratio": True, "ensure_multiple_of": 14}
    config = {"image_processor_type": "DPTImageProcessor", **size}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return folder


def write_tiny_dpt(folder):
    """DPT-Hybrid's architecture, tiny, with random weights."""
    from transformers import BitConfig, DPTConfig, DPTForDepthEstimation, DPTImageProcessor

    stem = BitConfig(
        depths=[1, 1, 1],
        embedding_size=16,
        hidden_sizes=[32, 64, 128],
        num_groups=2,
        layer_type="bottleneck",
        global_padding="SAME",
        embedding_dynamic_padding=True,
        out_features=["stage1", "stage2", "stage3"],
    )
    config = DPTConfig(
        is_hybrid=True,
        backbone_config=stem,
        backbone_featmap_shape=[1, 128, 6, 6],
        backbone_out_indices=[0, 1, 2, 3],
        image_size=96,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=4,
        num_attention_heads=2,
        neck_hidden_sizes=[32, 64, 32, 32],
        reassemble_factors=[1, 1, 1, 0.5],
        fusion_hidden_size=16,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    model = DPTForDepthEstimation(config)
    model.head.head[-2].weight.detach().abs_()  # so that the ReLU after it keeps the whole map
    model.save_pretrained(folder)
    DPTImageProcessor(size={"height": 96, "width": 96}, resample=2).save_pretrained(folder)
    return folder


def write_raft_small(file):
    """With random weights."""
    torch.manual_seed(0)
    save_file(raft._layers(small=True).state_dict(), file)
    return file
