"""Builds a network from its names and sizes, and gives its encoders their pretrained weights."""

import copy
import difflib
import inspect
import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from pipeline.common.errors import UserError
from pipeline.common.weights import WEIGHT_FILES, fetch_from_hub, load_strictly, read_tensors
from trainer.checkpoints.architecture import Architecture
from trainer.models import NETWORKS
from trainer.models.backbones import MIT_SIZES, Encoder, MitEncoder, TimmEncoder, UnsuitableBackbone
from trainer.models.two_stream import TwoStream
from trainer.models.vit import Vit, VitBranch

_REMEDY = "Give --backbone-weights a copy of its weights, choose another --backbone, or add --no-pretrained."


def random_network(architecture: Architecture) -> TwoStream:
    """Builds a network with random weights. Nothing is downloaded."""
    return _assemble(architecture, _encoder(architecture), _encoder(architecture))


def pretrained_network(architecture: Architecture, file: Path | None, remedy: str = _REMEDY) -> TwoStream:
    """Builds a network whose encoders both have the weights in `file`, or the backbone's published ones."""
    encoder = _encoder(architecture)
    if isinstance(encoder, MitEncoder):
        name = _mit_name(architecture.backbone)
        _load_mit(encoder, name, file or fetch_from_hub(f"nvidia/{name}", WEIGHT_FILES, remedy))
    else:
        encoder = _pretrained_timm(architecture, file, remedy)
    return _assemble(architecture, encoder, copy.deepcopy(encoder))


def _assemble(architecture: Architecture, image_encoder: Encoder, flow_encoder: Encoder) -> TwoStream:
    if architecture.model not in NETWORKS:
        raise UserError(f"This release has no model {architecture.model!r}; it has {', '.join(NETWORKS)}.")
    build, switches = NETWORKS[architecture.model], architecture.switches
    if foreign := switches.keys() - inspect.signature(build).parameters.keys():
        raise UserError(
            f"{architecture.model} has no {min(foreign)} to switch. Leave that out, or change --model."
        )
    network = build(
        image_encoder=image_encoder, flow_encoder=flow_encoder, width=architecture.width, **switches
    )
    if architecture.vit_shape:
        network.vit = VitBranch(Vit(**architecture.vit_shape.model_dump()), image_encoder.channels)
    return network


def refuse_several_sizes(backbone: str, sizes: list[int]) -> None:
    """Refuses a list of input sizes for a backbone that takes only one."""
    if sizes[1:] and _mit_name(backbone) not in MIT_SIZES:
        import timm

        config = timm.models.get_pretrained_cfg(backbone)
        if config and config.fixed_input_size:
            raise UserError(f"{backbone} takes one input size, not {sizes}. Give --size.")


def _mit_name(backbone: str) -> str:
    return backbone.lower().removeprefix("nvidia/").replace("_", "-")


def _encoder(architecture: Architecture) -> Encoder:
    name = architecture.backbone
    if _mit_name(name) in MIT_SIZES:
        return MitEncoder(_mit_name(name))

    import timm

    # timm reads `hf-hub:` and `local-dir:` names as places to load from, and a checkpoint may name none.
    known = re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)
    if not known or ("." in name and not timm.list_pretrained(name)):
        _refuse_plain_vit(name)
        close = difflib.get_close_matches(name, [*MIT_SIZES, *timm.list_models()])
        raise UserError(
            f"Unknown backbone {name!r}. Give {', '.join(MIT_SIZES)} or the name of a timm model"
            + (f", such as {' or '.join(close)}." if close else ", such as resnet18.")
        )
    try:
        return TimmEncoder(name, size=architecture.size)
    except UnsuitableBackbone as error:
        _refuse_plain_vit(name)
        raise UserError(f"{name} cannot be a backbone: {error}. Choose one such as resnet50.") from None


def _refuse_plain_vit(name: str) -> None:
    if re.search(r"(^|[/_-])(vit|deit|beit|dino|eva)", name.lower()):
        raise UserError(
            f"{name} cannot be a backbone: a plain ViT has features at one stride, not four. "
            "Add one to a backbone with --vit, as in --backbone resnet18 --vit facebook/dinov2-small."
        ) from None


def local_weights(path: Path) -> Path:
    """Returns the weights file at this path, or in this folder."""
    for file in (path, *(path / name for name in WEIGHT_FILES)):
        if file.is_file():
            return file
    raise UserError(f"{path} is not a file, nor a folder with {' or '.join(WEIGHT_FILES)}. Check the path.")


def _load_mit(encoder: MitEncoder, name: str, file: Path) -> None:
    tensors = {
        f"backbone.{key.removeprefix('segformer.')}": tensor
        for key, tensor in read_tensors(file).items()
        if not key.startswith(("classifier.", "decode_head."))
    }
    load_strictly(
        encoder, {"mean": encoder.mean, "std": encoder.std, **tensors}, f"{file} does not hold {name}"
    )


def _pretrained_timm(architecture: Architecture, given: Path | None, remedy: str) -> Encoder:
    name = architecture.backbone
    file = given or _fetch_timm(name, remedy)
    tensors = read_tensors(file)
    mismatch = UserError(
        f"{file} does not hold the weights of {name}. Check --backbone and --backbone-weights."
    )
    if given and _holds_more_layers(tensors, name):
        raise mismatch
    # timm translates each family's tensor names, but for features alone it passes over any that are
    # missing. Those stay random, and so differ between two loads.
    weights: dict[str, Any] = {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": tensors}}
    logging.getLogger("timm").setLevel(logging.ERROR)  # it would list the tensors of the unused head
    try:
        first, second = (TimmEncoder(name, size=architecture.size, **weights) for _ in range(2))
    except (RuntimeError, KeyError):
        raise mismatch from None
    if not all(map(torch.equal, first.parameters(), second.parameters())):
        raise mismatch
    return first


def _fetch_timm(name: str, remedy: str) -> Path:
    import timm

    config = timm.models.get_pretrained_cfg(name)
    if not (config and config.hf_hub_id):
        raise UserError(f"The hub has no pretrained weights for {name}. {remedy}")
    files = [config.hf_hub_filename] if config.hf_hub_filename else WEIGHT_FILES
    return fetch_from_hub(config.hf_hub_id, files, remedy)


def _holds_more_layers(tensors: Collection[str], name: str) -> bool:
    """A deeper network's first blocks would load without complaint, as ResNet-34's do into ResNet-18."""
    import timm

    ours, theirs = (
        {key for key in keys if key.endswith(".weight")}
        for keys in (timm.create_model(name).state_dict(), tensors)
    )
    return len(ours - theirs) <= 1 and len(theirs - ours) > 1  # either may have a classifier of its own
