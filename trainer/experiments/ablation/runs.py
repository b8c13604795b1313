"""One arm with one seed: the commands that make it, and how much of it its folder holds."""

import hashlib
import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from pipeline.common.errors import UserError
from pipeline.common.urls import without_urls
from pipeline.shardset.mix import combine
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.storage.cache import Cache
from trainer import fit
from trainer.checkpoints.checkpoint import WEIGHTS, CheckpointConfig, read_config
from trainer.experiments.ablation.definition import Ablation, Arm
from trainer.training.initial_weights import InitialWeights
from trainer.training.plan import config_for
from trainer.training.recipe import Inherited, Recipe, resolve_recipe
from trainer.training.run_folder import how_runs_differ

_SET_BY_THE_RUNNER = {"out": None, "seed": None, "device": "auto"}


@dataclass(frozen=True, eq=False)
class Run:
    """One arm with one seed."""

    arm: str
    recipe: Recipe
    folder: Path
    after: "Run | None"  # whose checkpoint it starts from
    options: list[str]
    flags: SimpleNamespace  # the options, parsed
    sets: Mapping[str, ShardSet]  # by location, to train or to score on
    score_on: Mapping[str, str]  # locations, by name

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.recipe.seed}"

    @property
    def transcript(self) -> Path:
        """The file of all that its commands printed."""
        return self.folder.with_suffix(".txt")

    def checkpoint(self) -> CheckpointConfig | None:
        """Returns the finished training's configuration, if it is the one that the list now asks for."""
        if not (self.folder / WEIGHTS).exists() or (self.after and not self.after.checkpoint()):
            return None
        sets = [self.sets[location] for location in self.flags.shards]
        start = InitialWeights.given(self.flags.init, self.flags.backbone_weights)
        held = read_config(self.folder / WEIGHTS)
        recipe = self.recipe.with_switch(held.recipe)
        wanted = config_for(sets, combine(sets, self.flags.weights), recipe, start)
        return held if held.step == self.recipe.steps and not how_runs_differ(held, wanted) else None

    def scores(self) -> dict[str, Any] | None:
        """Returns what `evaluate` wrote for each set, or None until the run is finished."""
        if not (checkpoint := self.checkpoint()):
            return None
        files = {name: self._scores_file(checkpoint, location) for name, location in self.score_on.items()}
        if not all(map(Path.exists, files.values())):
            return None
        return {name: json.loads(file.read_text()) for name, file in files.items()}

    def commands(self) -> Iterator[list[str]]:
        """Yields the commands still needed. Ask for the next one only when the last has succeeded."""
        if not self.checkpoint():
            yield ["trainer.fit", *self.options]
        checkpoint = read_config(self.folder / WEIGHTS)
        for location in self.score_on.values():
            if not (file := self._scores_file(checkpoint, location)).exists():
                given = [f"--checkpoint={self.folder}", f"--shards={location}", f"--json={file}"]
                yield ["trainer.evaluate", *given, *self._options_for_both()]

    def _scores_file(self, checkpoint: CheckpointConfig, location: str) -> Path:
        """Named for what was scored, so that more steps or a rebuilt set are scored again."""
        scored = checkpoint.summary() + self.sets[location].identity
        return self.folder / f"scores-{hashlib.sha256(scored.encode()).hexdigest()[:16]}.json"

    def _options_for_both(self) -> list[str]:
        values = {name: vars(self.flags)[name] for name in ("cache_dir", "cache_size", "workers")}
        options = [
            f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None
        ]
        return options + ["--allow-overlap"] * self.flags.allow_overlap


def plan_runs(ablation: Ablation, out: Path) -> list[Run]:
    """Checks every arm, and lists the runs seed by seed, so that an early table has every arm."""
    open_set = cache(lambda location, *place: ShardSet(location, Cache.of(*place)))
    runs: dict[tuple[str | None, int], Run] = {}
    for seed in ablation.seeds:
        for arm in ablation.arms:
            try:
                runs[arm.name, seed] = _plan(ablation, arm, seed, out, runs.get((arm.init, seed)), open_set)
            except UserError as error:
                raise UserError(f"In the arm {arm.name}: {error}") from None
    return list(runs.values())


def _plan(
    ablation: Ablation, arm: Arm, seed: int, out: Path, after: Run | None, open_set: Callable[..., ShardSet]
) -> Run:
    folder = out / arm.name / f"seed-{seed}"
    for_curves = next(iter(ablation.score_on.values()))
    written = [f"--val-shards={for_curves}", *_words(ablation.options), *_words(arm.options)]
    flags = _parse(written)
    for name, default in (_SET_BY_THE_RUNNER | ({"init": None} if after else {})).items():
        if vars(flags)[name] != default:
            raise UserError(f"--{name} is set for each run. Leave it out of the options.")
    start = InitialWeights.given(flags.init, flags.backbone_weights)
    options = [*written, f"--seed={seed}", f"--out={folder}", *([f"--init={after.folder}"] if after else [])]
    flags = _parse(options)
    inherited = Inherited(after.recipe, after.recipe.model_dump()) if after else start.inherited
    locations = [*flags.shards, flags.val_shards, *ablation.score_on.values()]
    sets = {location: open_set(location, flags.cache_dir, flags.cache_size) for location in locations}
    recipe = resolve_recipe(flags.recipe, vars(flags), inherited)
    return Run(arm.name, recipe, folder, after, options, flags, sets, ablation.score_on)


def _words(options: str) -> list[str]:
    try:
        return shlex.split(options)
    except ValueError as error:
        raise UserError(f"{error} in the options. Fix the list.") from None


def _parse(options: list[str]) -> SimpleNamespace:
    try:
        return SimpleNamespace(**fit.main.make_context("fit", list(options), help_option_names=[]).params)
    except click.UsageError as error:
        message = without_urls(error.format_message()).rstrip(".")
        raise UserError(f"{message}. Fix the list; see flowshards fit --help.") from None
