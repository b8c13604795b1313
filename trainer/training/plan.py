"""Settles what a run will do, before any network is built: its data, their order, and where it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from pipeline.common.errors import UserError
from pipeline.shardset.mix import combine, estimator_notes
from pipeline.shardset.reader import LocatedPart, ShardSet
from pipeline.shardset.schema import Part
from trainer.checkpoints.checkpoint import FORMAT, CheckpointConfig, describe_data
from trainer.checkpoints.seen_images import pack_hashes
from trainer.data.mixing import Joint, Schedule, Sequential, Weighted
from trainer.data.stream import Sampling, TrainingStream
from trainer.runtime.distributed import Distributed
from trainer.training.initial_weights import InitialWeights
from trainer.training.recipe import Recipe, flattened
from trainer.training.run_folder import RunFolder, how_runs_differ


@dataclass(frozen=True)
class Plan:
    """All that is settled about a run before its network is built."""

    recipe: Recipe
    start: InitialWeights
    located: Sequence[LocatedPart]
    config: CheckpointConfig  # of every checkpoint to come, but for its step
    folder: RunFolder
    saved: CheckpointConfig | None  # what the folder holds already

    def __str__(self) -> str:
        settings = flattened(self.recipe.model_dump(exclude_defaults=True))
        lines = ["Recipe: " + ", ".join(f"{name} {value}" for name, value in settings.items())]
        total = sum(part.weight for _, part in self.located)
        for _, part in self.located:
            share = f"{part.weight / total:4.0%} " if self.recipe.schedule == "weighted" else ""
            lines.append(f"Data:   {share}{part.name}: {part.contents}; {part.origin.estimator}")
        if self.recipe.schedule == "joint" and self.located[1:]:
            lines.append(
                f"        They take turns of {self.recipe.turn_steps} steps, whatever their weights."
            )
        lines += [f"Note:   {line}" for line in estimator_notes([part for _, part in self.located])]
        if self.start.file:
            lines.append(f"Start:  {self.start.file}")
        resumed = f", resumed at step {self.saved.step:,}" if self.saved else ""
        return "\n".join([*lines, f"Run:    {self.folder.path}{resumed}"])


def stream_for(located: Sequence[LocatedPart], recipe: Recipe, clip: tuple[int, ...]) -> TrainingStream:
    """Returns the recipe's batches for a network that sees these frames."""
    sampling = Sampling(
        sizes=recipe.size,
        batch_size=recipe.batch_size,
        seed=recipe.seed,
        window=recipe.window,
        schedule=_schedule([part for _, part in located], recipe),
        still_flow=recipe.still_flow,
        warp_stills=recipe.warp_stills,
        clip=clip,
        augmentation=recipe.augment,
    )
    return TrainingStream(located, sampling)


def _schedule(parts: Sequence[Part], recipe: Recipe) -> Schedule:
    if recipe.schedule == "joint":
        return Joint(len(parts), turn=recipe.turn_steps * recipe.batch_size)
    if recipe.schedule == "sequential":
        return Sequential.of(parts, switch=(recipe.stills_steps or 0) * recipe.batch_size)
    return Weighted([part.weight for part in parts])


def plan_run(
    sets: Sequence[ShardSet],
    weights: Sequence[Fraction] | None,
    recipe: Recipe,
    start: InitialWeights,
    folder: RunFolder,
    dist: Distributed,
) -> Plan:
    """Combines the sets, and checks that every rank and any saved run have the same settings."""
    if recipe.batch_size < dist.world_size:
        raise UserError(
            f"A batch of {recipe.batch_size} is too small for {dist.world_size} processes. Start fewer."
        )
    saved = dist.from_main(folder.saved)
    recipe = recipe.with_switch(saved.recipe if saved else {})
    located = combine(sets, weights)
    config = config_for(sets, located, recipe, start)
    if different := how_runs_differ(dist.from_main(lambda: config), config):
        raise UserError(f"The first process has {different}. Give every machine the same command and data.")
    if saved:
        folder.refuse_another_run(saved, config)
    hashes = dist.from_main(lambda: [pack_hashes(part.image_hashes()) for part in located])
    own = [
        part.model_copy(update={"images": text})
        for part, text in zip(config.trained_on, hashes, strict=False)
    ]
    architecture = saved.architecture if saved else start.architecture(recipe)
    config = config.model_copy(update={"architecture": architecture, "trained_on": own + start.trained_on})
    return Plan(recipe, start, located, config, folder, saved)


def config_for(
    sets: Sequence[ShardSet], located: Sequence[LocatedPart], recipe: Recipe, start: InitialWeights
) -> CheckpointConfig:
    """Returns the configuration of a run's checkpoints, at step 0."""
    return CheckpointConfig(
        format=FORMAT,
        architecture=recipe.architecture,
        step=0,
        recipe=recipe.model_dump() | recipe.layers,
        sets=[shard_set.identity for shard_set in sets],
        trained_on=describe_data([part for _, part in located]) + start.trained_on,
        start=start.sha256(recipe),
    )
