"""A run's settings: each from its flag, else the recipe, else `--init`, else the model's default recipe.

Only the architecture differs: that of `--init` wins over the recipe's.
"""

import json
import math
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
)

from pipeline.common.errors import UserError
from pipeline.common.toml_files import Table, read_toml, validate
from trainer.checkpoints.architecture import Architecture, Layers, Side
from trainer.data.augmentation import Augmentation

DEFAULT_MODEL = "depthflow"
_MODELS = (DEFAULT_MODEL, "tsanet")  # each has a default recipe of its name
_SHIPPED = Path(__file__).parent / "recipes"
_KEPT_FROM_INIT = ("size", "iou_loss", "augment", "warp_stills")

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
    vit_lr: NonNegativeFloat = 5e-6
    warmup_steps: NonNegativeInt = 0
    lr_decay: Literal["none", "cosine"] = "none"
    weight_decay: NonNegativeFloat = 0.0
    iou_loss: NonNegativeFloat = 0.0
    seed: Annotated[int, Field(ge=0, lt=2**63)]

    schedule: Literal["weighted", "joint", "sequential"]
    turn_steps: PositiveInt
    stills_steps: PositiveInt | None = None
    still_flow: Literal["stored", "fresh", "image"]
    warp_stills: bool
    window: PositiveInt
    augment: Augmentation = Augmentation()

    average: bool
    average_decay: Annotated[float, Field(gt=0, lt=1)]
    save_every: PositiveInt

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.layers, size=max(self.size))

    def lr_factor(self, step: int) -> float:
        """Returns the share of the learning rates that a step takes, counted from 0."""
        decayed = (1 + math.cos(math.pi * step / self.steps)) / 2 if self.lr_decay == "cosine" else 1.0
        return min((step + 1) / max(self.warmup_steps, 1), decayed)

    def saves_at(self, step: int) -> bool:
        """Whether a checkpoint is due after this step."""
        return step % self.save_every == 0 or step == self.steps

    def with_switch(self, saved: Mapping[str, Any]) -> "Recipe":
        """Settles when a sequential schedule switches: as in the saved run's settings, or else halfway."""
        if self.schedule != "sequential" or self.stills_steps:
            return self
        return self.model_copy(update={"stills_steps": saved.get("stills_steps") or max(self.steps // 2, 1)})


class Inherited(NamedTuple):
    """The network that a run starts from, and the settings that it was trained with."""

    network: Layers
    recipe: Mapping[str, Any]

    @property
    def kept(self) -> dict[str, Any]:
        """The settings that hold unless the recipe or a flag gives another."""
        kept = {name: self.recipe[name] for name in _KEPT_FROM_INIT if name in self.recipe}
        # The image in place of flow is another input. Fresh flow is not, and the new sets may hold no depth.
        return kept | ({"still_flow": "image"} if self.recipe.get("still_flow") == "image" else {})


def read_recipe(name_or_file: str) -> dict[str, Any]:
    """Returns the keys of a recipe that ships, or of a TOML file."""
    return read_toml(name_or_file, _SHIPPED, "recipe")


def as_toml(settings: Mapping[str, Any]) -> str:
    """Returns a file for `--recipe`. JSON spells plain values as TOML does."""
    flat = flattened(settings).items()
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in flat)


def resolve_recipe(
    name_or_file: str | None, flags: Mapping[str, Any], init: Inherited | None = None
) -> Recipe:
    """Merges the flags, the recipe, what `--init` passes on and the model's defaults."""
    chosen, given = read_recipe(name_or_file) if name_or_file else {}, _given(flags, Recipe)
    if init:
        _refuse_other_layers(init.network, given)
        chosen = _merged(init.kept, chosen) | dict.fromkeys(Layers.model_fields) | init.network.layers
    chosen = _merged(chosen, given | {"augment": _given(flags, Augmentation)})
    defaults = _default_recipe(str(chosen.get("model", DEFAULT_MODEL)))
    return validate(
        Recipe, defaults | chosen, f"the recipe {name_or_file}" if name_or_file else "the options"
    )


def _merged(weaker: Mapping[str, Any], stronger: Mapping[str, Any]) -> dict[str, Any]:
    """Merges key by key, in the table `[augment]` too. Where that is no table, it stays to be refused."""
    tables = [each.get("augment", {}) for each in (weaker, stronger)]
    wrong = [table for table in tables if not isinstance(table, dict)]
    return {**weaker, **stronger, "augment": wrong[0] if wrong else tables[0] | tables[1]}


def _refuse_other_layers(network: Layers, flags: Mapping[str, Any]) -> None:
    wanted = validate(Layers, network.layers | _given(flags, Layers), "the options")
    if different := differences(network.layers, wanted.layers):
        raise UserError(f"The checkpoint of --init has {different}. Leave that flag out, or match it.")


def _given(flags: Mapping[str, Any], table: type[Table]) -> dict[str, Any]:
    return {name: flags[name] for name in table.model_fields if flags.get(name) is not None}


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings with each key of a table as `TABLE.KEY`."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= {f"{name}.{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
    return flat


def differences(held: Mapping[str, Any], wanted: Mapping[str, Any], ignoring: Collection[str] = ()) -> str:
    """Describes the settings that differ, as in `lr 0.1, not 0.2`. One that a side lacks has its default."""
    old, new = (_optional_defaults() | flattened(settings) for settings in (held, wanted))
    return "; ".join(
        f"{name} {old.get(name)}, not {new.get(name)}"
        for name in new | old
        if name not in ignoring and old.get(name) != new.get(name)
    )


def shown_default(key: str) -> str:
    """Returns a key's value in the default recipes, for `--help`."""
    optional = {name.removeprefix("augment."): value for name, value in _optional_defaults().items()}
    usual, other = ((optional | _default_recipe(model)).get(key) for model in _MODELS)
    return str(other) if usual in (None, other) else f"{usual}; for tsanet {other}"


@cache
def _optional_defaults() -> dict[str, Any]:
    """The defaults of the keys that no recipe need give, which train as the papers do."""
    defaults = {name: field.default for name, field in Recipe.model_fields.items() if not field.is_required()}
    return flattened(defaults | {"augment": Augmentation().model_dump()})


@cache
def _default_recipe(model: str) -> dict[str, Any]:
    if model not in _MODELS:
        raise UserError(f"This release has no model {model!r}. Give --model {' or '.join(_MODELS)}.")
    return read_recipe(model)
