"""Describes a network well enough to build it again."""

from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from pipeline.common.toml_files import Table

Side = Annotated[int, Field(ge=64, le=4096)]


class Layers(Table):
    """The settings that a network's weights depend on."""

    model: str
    backbone: str
    width: Annotated[int, Field(ge=1, le=2048)]
    taf: bool | None = None
    sad: bool | None = None

    @property
    def switches(self) -> dict[str, bool]:
        """The settings that only some models have."""
        return self.model_dump(include={"taf", "sad"})

    @property
    def layers(self) -> dict[str, Any]:
        return self.model_dump(include=set(Layers.model_fields))

    @model_serializer(mode="wrap")
    def _without_unset(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if value is not None}


class Architecture(Layers):
    """All that it takes to build a network again, and the size at which it predicts."""

    size: Side
