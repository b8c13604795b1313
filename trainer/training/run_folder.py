"""A run's folder: what it holds, whether a command may go on in it, and its lock."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from pipeline.common.errors import UserError
from pipeline.common.files import LOCK, acquire_lock, is_system_file, write_atomically
from trainer.checkpoints.checkpoint import (
    WEIGHTS,
    CheckpointConfig,
    Rating,
    TrainedOn,
    read_config,
    write_tensors,
)
from trainer.training.logger import EVENTS, LOG
from trainer.training.recipe import differences

RESUME = "resume.safetensors"
BEST = "best.safetensors"
CONFIG = "config.json"
RECIPE = "recipe.toml"
_MAY_CHANGE = {"steps", "micro_batch", "save_every"}


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run's checkpoints and logs."""

    path: Path

    def saved(self) -> CheckpointConfig | None:
        """Returns the configuration of the last save, or None if there has been none."""
        if (self.path / RESUME).exists():
            return read_config(self.path / RESUME)
        if (self.path / WEIGHTS).exists():
            raise UserError(
                f"{self.path} already holds a checkpoint, but no {RESUME} to go on from. "
                f"Give another --out, with --init {self.path} to start from its weights."
            )
        names = [entry.name for entry in self.path.iterdir()] if self.path.exists() else []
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
    def claim(self, saved: CheckpointConfig | None) -> Iterator[None]:
        """Locks the folder, provided that it still holds what `saved` found."""
        self.path.mkdir(parents=True, exist_ok=True)
        in_use = f"Another run is writing to {self.path}. Wait for it, or give another --out."
        with acquire_lock(self.path / LOCK, in_use):
            if self.saved() != saved:
                raise UserError(in_use)
            for temporary in self.path.glob(".*.draft"):  # of a save that was killed
                temporary.unlink()
            yield

    def save(
        self, config: CheckpointConfig, state: Mapping[str, Tensor], weights: Mapping[str, Tensor]
    ) -> None:
        """Writes the resume file, and then the checkpoint."""
        # This file alone decides where a run goes on. The others can be written again from it.
        write_tensors(self.path / RESUME, state, config)
        self.publish(config, weights)

    def publish(self, config: CheckpointConfig, weights: Mapping[str, Tensor]) -> None:
        """Writes the checkpoint and its readable configuration."""
        write_tensors(self.path / WEIGHTS, weights, config)
        self.write(CONFIG, f"{config.summary(indent=1)}\n")

    def keep_if_best(self, config: CheckpointConfig, weights: Mapping[str, Tensor], rating: Rating) -> None:
        """Writes the best checkpoint, unless an earlier one scored as well on the same set."""
        best = self.best()
        if not (
            best
            and best.chosen_by
            and best.chosen_by.set == rating.set
            and best.chosen_by.score >= rating.score
        ):
            write_tensors(self.path / BEST, weights, config.model_copy(update={"chosen_by": rating}))

    def best(self) -> CheckpointConfig | None:
        """Returns the configuration of the best checkpoint, if there is one."""
        return read_config(self.path / BEST) if (self.path / BEST).exists() else None

    def write(self, name: str, text: str) -> None:
        """Writes a text file atomically."""
        write_atomically(self.path / name, text.encode(), scratch=self.path)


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
