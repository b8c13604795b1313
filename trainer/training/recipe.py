"""A run's settings: each from its flag, else the recipe, else `--init`, else the model's default recipe."""

import json
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, PositiveFloat, PositiveInt

from pipeline.common.errors import UserError
from pipeline.common.toml_files import read_toml, validate
from trainer.checkpoints.architecture import Architecture, Layers, Side

DEFAULT_MODEL = "depthflow"
_SHIPPED = Path(__file__).parent / "recipes"

Sides = Annotated[
    list[Side],
    Field(min_length=1),
    BeforeValidator(lambda size: size if isinstance(size, list) else [size]),
    PlainSerializer(lambda sides: sides if sides[1:] else sides[0]),
]


class Recipe(Layers):
    """The hyperparameters of a run. docs/training.md describes each."""

    pretrained: bool
    size: Sides
    freeze_batch_norm: bool

    steps: PositiveInt
    batch_size: PositiveInt
    micro_batch: PositiveInt | None = None
    lr: PositiveFloat
    seed: Annotated[int, Field(ge=0, lt=2**63)]

    schedule: Literal["weighted", "joint", "sequential"]
    turn_steps: PositiveInt
    stills_steps: PositiveInt | None = None
    still_flow: Literal["stored", "fresh", "image"]
    warp_stills: bool
    window: PositiveInt

    average: bool
    average_decay: Annotated[float, Field(gt=0, lt=1)]
    save_every: PositiveInt

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.layers, size=max(self.size))

    def saves_at(self, step: int) -> bool:
        """Whether a checkpoint is due after this step."""
        return step % self.save_every == 0 or step == self.steps

    def as_toml(self) -> str:
        """Returns a file for `--recipe`."""
        # The values are flat, and JSON spells those as TOML does.
        return "".join(f"{name} = {json.dumps(value)}\n" for name, value in self.model_dump().items())


def resolve_recipe(name_or_file: str | None, flags: Mapping[str, Any], init: Layers | None = None) -> Recipe:
    """Merges the flags, the recipe, the network of `--init` and the model's defaults."""
    given = {
        name: value for name, value in flags.items() if name in Recipe.model_fields and value is not None
    }
    written = read_toml(name_or_file, _SHIPPED, "recipe") if name_or_file else {}
    chosen = (init.layers if init else {}) | written | given
    defaults = _default_recipe(str(chosen.get("model", DEFAULT_MODEL)))
    recipe = validate(
        Recipe, defaults | chosen, f"the recipe {name_or_file}" if name_or_file else "the options"
    )
    if init and (different := differences(init.layers, recipe.layers)):
        raise UserError(f"The checkpoint of --init has {different}. Leave that setting out, or match it.")
    return recipe


def differences(held: Mapping[str, Any], wanted: Mapping[str, Any], ignoring: Collection[str] = ()) -> str:
    """Describes the settings that differ, as in `lr 0.1, not 0.2`. One that a side lacks has its default."""
    defaults = {name: field.default for name, field in Recipe.model_fields.items() if not field.is_required()}
    old, new = ({**defaults, **settings} for settings in (held, wanted))
    return "; ".join(
        f"{name} {old.get(name)}, not {new.get(name)}"
        for name in new | old
        if name not in ignoring and old.get(name) != new.get(name)
    )


def shown_default(key: str) -> str:
    """Returns a key's value in the default recipes, for `--help`."""
    usual, other = (_default_recipe(model).get(key) for model in (DEFAULT_MODEL, "tsanet"))
    return str(other) if usual in (None, other) else f"{usual}; for tsanet {other}"


@cache
def _default_recipe(model: str) -> dict[str, Any]:
    """A model's default recipe has its name; others are called `MODEL-PURPOSE`."""
    models = sorted(file.stem for file in _SHIPPED.glob("*.toml") if "-" not in file.stem)
    if model not in models:
        raise UserError(f"This release has no model {model!r}. Give --model {' or '.join(models)}.")
    return read_toml(model, _SHIPPED, "recipe")
