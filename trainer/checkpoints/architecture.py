"""Describes a network well enough to build it again."""

import re
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from pipeline.common.toml_files import Table

Side = Annotated[int, Field(ge=64, le=4096)]


class VitShape(Table):
    """The sizes of a ViT's layers."""

    width: Annotated[int, Field(ge=1, le=4096)]
    depth: Annotated[int, Field(ge=1, le=64)]
    heads: Annotated[int, Field(ge=1, le=64)]
    hidden: Annotated[int, Field(ge=1, le=16384)]  # outputs of the MLP's first layer
    patch: Annotated[int, Field(ge=1, le=32)]
    grid: Annotated[int, Field(ge=1, le=128)]  # patches a side in pretraining
    registers: Annotated[int, Field(ge=0, le=64)]
    swiglu: bool
    layer_scale: bool
    eps: Annotated[float, Field(gt=0)]
    antialias: bool = Field(default=False, exclude_if=lambda on: not on)  # when resizing position embeddings


class Layers(Table):
    """The settings that a network's weights depend on."""

    model: str
    backbone: str
    width: Annotated[int, Field(ge=1, le=2048)]
    taf: bool | None = None
    sad: bool | None = None
    vit: Annotated[str | None, BeforeValidator(lambda source: source or None)] = None  # TOML has no null

    @property
    def switches(self) -> dict[str, bool]:
        """The settings that only some models have."""
        return self.model_dump(include={"taf", "sad"})

    @property
    def layers(self) -> dict[str, Any]:
        """These settings as a checkpoint records them. Of a ViT's folder it keeps only the name."""
        layers = self.model_dump(include=set(Layers.model_fields))
        return layers | ({"vit": PurePath(self.vit).name} if self.vit and not is_hub_name(self.vit) else {})

    @model_serializer(mode="wrap")
    def _without_unset(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if value is not None}


class Architecture(Layers):
    """All that it takes to build a network again, and the size at which it predicts."""

    size: Side
    vit_shape: VitShape | None = None


def is_hub_name(source: str) -> bool:
    """Whether this has the form `OWNER/MODEL`."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source))
