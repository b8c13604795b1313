"""DepthFlow's released checkpoints, such as `DepthFlow_mitb2.pth`, under our tensor names."""

import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from pipeline.common.errors import UserError
from pipeline.common.weights import read_tensors
from trainer.checkpoints.architecture import Architecture
from trainer.models.backbones import MIT_SIZES

SUFFIXES = (".pth", ".pt")

_RENAMES = [
    (r"^(module\.)?vos\.", ""),
    (r"^app_encoder\.", "image_encoder."),
    (r"^mo_encoder\.", "flow_encoder."),
    (r"^(decoder\..*)\.conv\.(weight|bias)$", r"\1.\2"),
    (r"^decoder\.predictor\.", "decoder.predict."),
    *((rf"^decoder\.(conv|blend|cbam){stage + 1}\.", rf"decoder.stages.{stage}.\1.") for stage in range(4)),
    (r"(stages\.\d)\.conv\.", r"\1.project."),
    (r"cbam\.conv1\.", "cbam.conv."),
    (r"cbam\.conv2\.0\.", "cbam.channel_gate.0."),
    (r"cbam\.conv2\.1\.", "cbam.channel_gate.2."),
    (r"cbam\.conv3\.0\.", "cbam.spatial_gate.0."),
    (r"cbam\.conv3\.1\.", "cbam.spatial_gate.2."),
]


def released_tensors(file: Path) -> dict[str, Tensor]:
    """Reads one of the authors' files as our state dict."""
    return {_our_name(str(name)): tensor for name, tensor in read_tensors(file).items()}


def released_architecture(file: Path) -> Architecture:
    """Infers the architecture of one of the authors' files from its tensors' shapes."""
    tensors = released_tensors(file)
    for backbone, (channels, depths) in MIT_SIZES.items():
        if _stages(tensors) == list(zip(channels, depths, strict=True)):
            return Architecture(model="depthflow", backbone=backbone, size=512, width=256)
    raise UserError(
        f"{file} is not a released DepthFlow checkpoint on {', '.join(MIT_SIZES)}. "
        "Give one of those, or a run of `trainer.fit`."
    )


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _stages(tensors: Mapping[str, Tensor]) -> list[tuple[int, int]]:
    """The width and the number of blocks of each of the image encoder's stages."""
    block = r"image_encoder\.backbone\.encoder\.block\.{}\.\d+\.layer_norm_1\.bias"
    widths = [
        [tensor.numel() for name, tensor in tensors.items() if re.fullmatch(block.format(stage), name)]
        for stage in range(4)
    ]
    return [(blocks[0], len(blocks)) for blocks in widths if blocks]
