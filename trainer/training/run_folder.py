"""A run's folder: what it holds, whether a command may go on in it, and its checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from torch import Tensor

from pipeline.common.errors import UserError
from pipeline.common.files import LOCK, is_system_file, sha256_of
from pipeline.common.outputs import OwnedFolder, claim_folder
from trainer.checkpoints.checkpoint import (
    WEIGHTS,
    CheckpointConfig,
    Rating,
    TrainedOn,
    read_config,
    write_tensors,
)
from trainer.training.logger import EVENTS, LOG, cut_log
from trainer.training.recipe import Recipe, as_toml, differences, read_recipe

RESUME = "resume.safetensors"
BEST = "best.safetensors"
CONFIG = "config.json"
RECIPE = "recipe.toml"
_MAY_CHANGE = {"steps", "micro_batch", "save_every"}


class RunFolder:
    """The folder of one run's checkpoints and logs. Only the process that has claimed it may write."""

    _owned: OwnedFolder

    def __init__(
        self, path: Path, inputs: Sequence[Path | None] = (), recipe_file: Path | None = None
    ) -> None:
        """No input may lie in the folder. `recipe_file` may, as long as the run would not change it."""
        self.path, self._inputs, self._recipe_file = path, inputs, recipe_file

    def saved(self) -> CheckpointConfig | None:
        """Returns the configuration of the last save, or None if there has been none."""
        if (self.path / RESUME).exists():
            return read_config(self.path / RESUME)
        if (self.path / WEIGHTS).exists():
            raise UserError(
                f"{self.path} already holds a checkpoint, but no {RESUME} to go on from. "
                f"Give another --out, with --init {self.path} to start from its weights."
            )
        names = [entry.name for entry in self.path.glob("*")]
        for name in names:
            ours = LOCK in names and (name in (LOG, RECIPE) or name.startswith(EVENTS))
            if not (ours or is_system_file(name)):
                raise UserError(f"{self.path} holds files that are not ours ({name}). Give another --out.")
        return None

    def refuse_another_run(self, saved: CheckpointConfig, wanted: CheckpointConfig) -> None:
        """Refuses to resume with other settings or data, or with fewer steps than were taken."""
        if _decays(saved) and _decays(wanted) and saved.recipe["steps"] != wanted.recipe["steps"]:
            raise UserError(
                f"{self.path} holds a run whose learning rate decays over {saved.recipe['steps']:,} steps, "
                f"so --steps cannot change. To train it further, give --init {self.path} and another --out."
            )
        if different := how_runs_differ(saved, wanted):
            raise UserError(
                f"{self.path} holds a run with {different}. "
                "Repeat its settings to go on, or give another --out."
            )
        if saved.step > wanted.recipe["steps"]:
            raise UserError(
                f"{self.path} is at step {saved.step:,}, past --steps {wanted.recipe['steps']}. "
                "Give more steps to go on, or another --out."
            )

    @contextmanager
    def claim(self, saved: CheckpointConfig | None, recipe: Recipe, *, keeps_best: bool) -> Iterator[None]:
        """Locks the folder, if it still holds what `saved` found and nothing is in the run's way."""
        with claim_folder(self.path, self._inputs, marks=(RESUME, LOCK)) as self._owned:
            if self.saved() != saved:
                raise UserError(f"Another run has written to {self.path}. Run the command again.")
            if saved:
                self._adopt_files_of(saved)
            self._owned.refuse_others([RESUME, WEIGHTS, CONFIG, *[BEST] * keeps_best])
            self._write_recipe(recipe)
            cut_log(self.path, saved.step if saved else 0)
            yield

    def save(
        self, config: CheckpointConfig, state: Mapping[str, Tensor], weights: Mapping[str, Tensor]
    ) -> None:
        """Writes the resume file, and then the checkpoint."""
        # This file alone decides where a run goes on. The others can be written again from it.
        self._write_tensors(RESUME, state, config)
        self.publish(config, weights)

    def publish(self, config: CheckpointConfig, weights: Mapping[str, Tensor]) -> None:
        """Writes the checkpoint and its readable configuration, unless they are there."""
        summary, copy = f"{config.summary(indent=1)}\n".encode(), self.path / CONFIG
        if not ((self.path / WEIGHTS).exists() and copy.exists() and copy.read_bytes() == summary):
            self._write_tensors(WEIGHTS, weights, config)
            self._owned.write(CONFIG, summary)

    def keep_if_best(self, config: CheckpointConfig, weights: Mapping[str, Tensor], rating: Rating) -> None:
        """Writes the best checkpoint, unless an earlier one scored as well. Another set's is set aside."""
        if (best := self.best()) and best.chosen_by:
            if best.chosen_by.set != rating.set:
                self._owned.write(f"best-step-{best.step}.safetensors", (self.path / BEST).read_bytes())
            elif best.chosen_by.score >= rating.score:
                return
        self._write_tensors(BEST, weights, config.model_copy(update={"chosen_by": rating}))

    def best(self) -> CheckpointConfig | None:
        """Returns the configuration of the best checkpoint, if there is one."""
        return read_config(self.path / BEST) if (self.path / BEST).exists() else None

    def _write_tensors(self, name: str, tensors: Mapping[str, Tensor], config: CheckpointConfig) -> None:
        write_tensors(draft := self._owned.draft_path(), tensors, config)
        self._owned.write(name, draft)

    def _write_recipe(self, recipe: Recipe) -> None:
        file = self.path / RECIPE
        with suppress(UserError):
            if read_recipe(str(file)) == recipe.model_dump():
                return
        if self._recipe_file and self._recipe_file.resolve() == file.resolve():
            raise UserError(
                f"The run would rewrite its input {file}. Put the flags' values in it, or move it elsewhere."
            )
        self._owned.write(RECIPE, as_toml(recipe.model_dump()).encode())

    def _adopt_files_of(self, saved: CheckpointConfig) -> None:
        """Knows the saved run's files by their content, where it was copied or written with no record."""
        for name in {WEIGHTS, BEST, CONFIG, RECIPE}.difference(self._owned.names) | {RESUME}:
            with suppress(UserError, OSError, ValueError):
                if _belongs_to(saved, self.path / name):
                    self._owned.adopt(name, sha256_of(self.path / name))


def _belongs_to(saved: CheckpointConfig, file: Path) -> bool:
    if file.name == RECIPE:
        free = (*_MAY_CHANGE, "vit")  # a checkpoint keeps no path
        lines = {line for line in file.read_text().splitlines() if line.partition(" = ")[0] not in free}
        return lines <= set(as_toml(saved.recipe).splitlines())
    if file.name == CONFIG:
        config = CheckpointConfig.model_validate_json(file.read_bytes())
        return not config.model_extra and not how_runs_differ(config, saved)
    return not how_runs_differ(read_config(file), saved)


def how_runs_differ(held: CheckpointConfig, wanted: CheckpointConfig) -> str:
    """Describes what would lead two runs to different weights. Empty if nothing does."""
    may_change = _MAY_CHANGE - {"steps"} if _decays(held) else _MAY_CHANGE
    found = [differences(held.recipe, wanted.recipe, ignoring=may_change)]
    if held.start != wanted.start:
        found.append("other starting weights (--init, --backbone-weights or --vit)")
    theirs, ours = ([part for part in config.trained_on if not part.inherited] for config in (held, wanted))
    if [part.fingerprint for part in theirs] != [part.fingerprint for part in ours]:
        found.append(f"other data: {_described(theirs)}, not {_described(ours)}")
    elif _ratio(theirs) != _ratio(ours):
        found.append(f"data weights {_ratio(theirs)}, not {_ratio(ours)}")
    return "; ".join(filter(None, found))


def _decays(config: CheckpointConfig) -> bool:
    return config.recipe.get("lr_decay") == "cosine"


def _described(parts: Sequence[TrainedOn]) -> str:
    return " and ".join(f"{part.name} ({part.fingerprint[:8]})" for part in parts)


def _ratio(parts: Sequence[TrainedOn]) -> str:
    return ":".join(str(part.weight) for part in parts)
