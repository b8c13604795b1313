"""Encoders: a picture in, features at strides 4, 8, 16 and 32 out."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

STRIDES = (4, 8, 16, 32)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# The width and the number of blocks of each stage.
MIT_SIZES = {
    "mit-b0": ((32, 64, 160, 256), (2, 2, 2, 2)),
    "mit-b1": ((64, 128, 320, 512), (2, 2, 2, 2)),
    "mit-b2": ((64, 128, 320, 512), (3, 4, 6, 3)),
}


class Encoder(nn.Module):
    """Normalises RGB in 0..1 as its backbone was pretrained, then runs it."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, *, backbone: nn.Module, channels: Sequence[int], mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.channels = tuple(channels)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(1, 3, 1, 1))

    def forward(self, picture: Tensor) -> list[Tensor]:
        """[B, 3, H, W] to four maps [B, channels[i], H / STRIDES[i], W / STRIDES[i]]."""
        return self.features((picture - self.mean) / self.std)

    def features(self, normalised: Tensor) -> list[Tensor]:
        """Runs the backbone on normalised pictures [B, 3, H, W]."""
        raise NotImplementedError


class MitEncoder(Encoder):
    """SegFormer's Mix Transformer, from transformers.

    transformers renames its modules between releases. This state dict always uses the names of the
    published weight files, so a checkpoint does not depend on the release that wrote it.
    """

    def __init__(self, name: str) -> None:
        from transformers import SegformerConfig, SegformerModel, logging

        channels, depths = MIT_SIZES[name]
        backbone = SegformerModel(SegformerConfig(hidden_sizes=list(channels), depths=list(depths)))
        super().__init__(backbone=backbone, channels=channels, mean=IMAGENET_MEAN, std=IMAGENET_STD)

        # Saving writes the published names, so a file of each tensor's number shows how they correspond.
        names = list(backbone.state_dict())
        logging.disable_progress_bar()
        with TemporaryDirectory() as folder:
            backbone.save_pretrained(
                folder, state_dict={name: torch.tensor(n) for n, name in enumerate(names)}
            )
            numbered = {name: int(n) for name, n in load_file(Path(folder, "model.safetensors")).items()}
        self._in_memory = {published: names[number] for published, number in numbered.items()}
        self.register_state_dict_post_hook(_to_published_names)
        self.register_load_state_dict_pre_hook(_to_names_in_memory)

    def features(self, normalised: Tensor) -> list[Tensor]:
        return list(self.backbone(normalised, output_hidden_states=True).hidden_states)


def _to_published_names(encoder: MitEncoder, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    _rename(state, f"{prefix}backbone.", {new: old for old, new in encoder._in_memory.items()})


def _to_names_in_memory(encoder: MitEncoder, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    _rename(state, f"{prefix}backbone.", encoder._in_memory)


def _rename(state: dict[str, Tensor], prefix: str, names: dict[str, str]) -> None:
    state.update(
        {prefix + new: state.pop(prefix + old) for old, new in names.items() if prefix + old in state}
    )


class UnsuitableBackbone(Exception):
    """A timm model lacks features at the four strides."""


class TimmEncoder(Encoder):
    """Any timm network with features at the four strides."""

    def __init__(self, name: str, *, size: int, **weights: Any) -> None:
        """`weights` goes to `timm.create_model`; without it they are random."""
        import timm

        config = timm.models.get_pretrained_cfg(name)
        shape = {"img_size": size} if config and config.fixed_input_size else {}
        try:
            stages = timm.create_model(name, features_only=True, **shape).feature_info.info
        except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError) as error:
            raise UnsuitableBackbone(f"timm gives no feature maps for it at size {size}") from error
        strides = [stage["reduction"] for stage in stages]
        if not set(STRIDES) <= set(strides):
            raise UnsuitableBackbone(
                f"it has features at strides {sorted(set(strides))}, not at {list(STRIDES)}"
            )
        # Where several stages share a stride, the deepest.
        chosen = [max(stage for stage, its in enumerate(strides) if its == stride) for stride in STRIDES]
        backbone = timm.create_model(name, features_only=True, out_indices=chosen, **shape, **weights)
        super().__init__(
            backbone=backbone,
            channels=backbone.feature_info.channels(),
            mean=backbone.pretrained_cfg.get("mean", IMAGENET_MEAN),
            std=backbone.pretrained_cfg.get("std", IMAGENET_STD),
        )
        self._channels_last = getattr(backbone, "output_fmt", "NCHW") == "NHWC"

    def features(self, normalised: Tensor) -> list[Tensor]:
        maps = self.backbone(normalised)
        return [features.permute(0, 3, 1, 2) if self._channels_last else features for features in maps]
