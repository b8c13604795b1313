"""Reads a pretrained ViT as transformers publishes it, from the hub or a folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from pipeline.common.errors import UserError
from pipeline.common.toml_files import validate
from pipeline.common.weights import WEIGHT_FILES, fetch_from_hub, load_strictly, read_tensors
from trainer.checkpoints.architecture import VitShape, is_hub_name
from trainer.models.backbones import IMAGENET_MEAN, IMAGENET_STD
from trainer.models.vit import Vit

_FAMILIES = ("dinov2", "dinov2_with_registers", "vit")
_REMEDY = "Give --vit a name such as facebook/dinov2-small, or a folder with a copy, or add --no-vit."
_RENAMES = {
    r"^(dinov2|dinov2_with_registers|vit)\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patches",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
    r"output\.dense|mlp\.weights_out": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
_UNUSED = ("classifier.", "pooler.", "embeddings.mask_token")

T = TypeVar("T", bound=BaseModel)


class _Config(BaseModel):
    """The keys of `config.json` that we read, with transformers' defaults."""

    model_type: str = "unknown"
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-6
    image_size: Any = 224
    patch_size: Any = 16
    intermediate_size: int = 3072  # of ViT; the rest are DINOv2's
    mlp_ratio: float = 4
    use_swiglu_ffn: bool = False
    num_register_tokens: int = 4


class _Preprocessor(BaseModel):
    """The keys of `preprocessor_config.json` that we read."""

    image_mean: tuple[float, float, float] | None = None
    image_std: tuple[float, float, float] | None = None


@dataclass(frozen=True)
class PublishedVit:
    """What `--vit` names. Its files are fetched once, when they are needed."""

    source: str

    @property
    def folder(self) -> Path | None:
        """The folder that it names, which wins over a model of that name on the hub."""
        path = Path(self.source).expanduser()
        return path if path.is_dir() else None

    @cached_property
    def weights_file(self) -> Path:
        """The file of its tensors."""
        return self._file(WEIGHT_FILES)

    def shape(self) -> VitShape:
        """Reads the sizes of its layers."""
        config = self._config
        hidden = int(config.hidden_size * config.mlp_ratio)
        if config.use_swiglu_ffn:
            hidden = 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
        is_plain, has_registers = config.model_type == "vit", config.model_type == "dinov2_with_registers"
        sizes = {
            "width": config.hidden_size,
            "depth": config.num_hidden_layers,
            "heads": config.num_attention_heads,
            "hidden": config.intermediate_size if is_plain else hidden,
            "patch": config.patch_size,
            "grid": config.image_size // config.patch_size,
            "registers": config.num_register_tokens if has_registers else 0,
            "swiglu": config.use_swiglu_ffn,
            "layer_scale": not is_plain,
            "eps": config.layer_norm_eps,
            "antialias": has_registers,
        }
        return validate(VitShape, sizes, f"the config.json of {self.source}")

    def load_into(self, vit: Vit) -> None:
        """Gives a ViT of this shape the pretrained weights, and the normalisation that they expect."""
        file = self.weights_file
        mismatch = f"{file} does not hold the ViT that its config.json describes"
        try:
            tensors = _translated(read_tensors(file), vit.grid)
        except (KeyError, RuntimeError):
            raise UserError(f"{mismatch}. Download or save it again.") from None
        given = _read(_Preprocessor, self._file(["preprocessor_config.json", "config.json"]))
        usual = ((0.5,) * 3,) * 2 if self._config.model_type == "vit" else (IMAGENET_MEAN, IMAGENET_STD)
        for name, own, default in zip(
            ("mean", "std"), (given.image_mean, given.image_std), usual, strict=True
        ):
            tensors[name] = torch.tensor(own or default).view(1, 3, 1, 1)
        load_strictly(vit, tensors, mismatch)

    @cached_property
    def _config(self) -> _Config:
        config = _read(_Config, self._file(["config.json"]))
        if config.model_type not in _FAMILIES:
            raise UserError(
                f"{self.source} has the model_type {config.model_type}, and --vit reads transformers' "
                f"{', '.join(_FAMILIES)}. {_REMEDY}"
            )
        is_square = all(isinstance(side, int) and side > 0 for side in (config.image_size, config.patch_size))
        if config.hidden_act != "gelu" or not is_square:
            raise UserError(f"--vit needs GELU and square patches, which {self.source} lacks. {_REMEDY}")
        return config

    def _file(self, alternatives: Sequence[str]) -> Path:
        if folder := self.folder:
            for name in alternatives:
                if (folder / name).is_file():
                    return folder / name
            raise UserError(f"{folder} holds no {' or '.join(alternatives)}. {_REMEDY}")
        if not is_hub_name(self.source):
            raise UserError(f"{self.source} is not a folder, nor a model's name on the hub. {_REMEDY}")
        return fetch_from_hub(self.source, alternatives, _REMEDY)


def _read(keys: type[T], file: Path) -> T:
    try:
        return keys.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except (ValidationError, UnicodeDecodeError):
        raise UserError(f"{file} is not JSON as transformers saves it. Download or save it again.") from None


def _translated(published: Mapping[str, Tensor], grid: int) -> dict[str, Tensor]:
    """Returns the tensors under `Vit`'s names, and in its shapes."""
    tensors = {}
    for name, tensor in published.items():
        for old, new in _RENAMES.items():
            name = re.sub(old, new, name)
        if not name.startswith(_UNUSED):
            tensors[name] = tensor.float()
    for query in [name for name in tensors if "attention.attention.query" in name]:
        parts = [tensors.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        tensors[query.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    positions = tensors.pop("embeddings.position_embeddings")
    class_token = tensors.pop("embeddings.cls_token") + positions[:, :1]
    registers = tensors.pop("embeddings.register_tokens", class_token[:, :0])
    return tensors | {
        "tokens": torch.cat([class_token, registers], dim=1),
        "positions": positions[:, 1:].mT.unflatten(2, (grid, grid)),
    }
