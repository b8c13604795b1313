"""Carries out a plan, from its first step or from where its folder says that it stopped."""

from contextlib import ExitStack

from pipeline.cli import note
from pipeline.shardset.reader import ShardSet
from trainer.data.fetching import cache_shortage
from trainer.hardware import Hardware
from trainer.memory import explain_out_of_memory, within_free_memory
from trainer.team import Team
from trainer.training.checkpoint import WEIGHTS, damaged, read_stored
from trainer.training.fast_paths import gains_by_compiling
from trainer.training.feed import batches_on
from trainer.training.folder import RECIPE, RESUME
from trainer.training.learner import Learner
from trainer.training.loop import train
from trainer.training.monitor import Monitor, monitor_run
from trainer.training.networks import random_network, refuse_several_sizes
from trainer.training.plan import Plan, stream_for
from trainer.training.recipe import Recipe
from trainer.training.stop import defer_signals
from trainer.training.validation import Validation


def fit(
    plan: Plan,
    hardware: Hardware,
    team: Team,
    *,
    held_out: ShardSet | None,
    allow_overlap: bool,
    compiled: bool | None,
) -> int:
    """Gives the exit status: 0, or 128 plus the signal that stopped the run early."""
    recipe, folder = plan.recipe, plan.folder
    with ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(_less_memory(recipe, team)))
        if not hardware.is_gpu:
            stack.enter_context(within_free_memory(team.local_size))
        refuse_several_sizes(recipe)
        network = random_network(recipe.architecture) if plan.saved else plan.start.network(recipe)
        stream = stream_for(plan.located, recipe, network.clip)
        validation = None
        if held_out:
            validation = Validation(
                held_out, network, plan.config, hardware, team, allow_overlap=allow_overlap
            )
        learner = Learner(network, recipe, hardware, team)

        team.from_leader(lambda: stack.enter_context(folder.claim(plan.saved)))
        _resume(plan, learner, team)
        steps = range(learner.step, recipe.steps)
        if steps:
            if compiled is None:
                compiled = gains_by_compiling(recipe, len(steps), hardware)
            learner.prepare(stream, compiled=compiled)
        monitor = Monitor()
        if team.leads:
            folder.write(RECIPE, recipe.as_toml())
            for line in validation.notes if validation else ():
                note(line)
            monitor = stack.enter_context(monitor_run(folder.path, start=learner.step, steps=recipe.steps))

        def save() -> None:
            folder.save(
                plan.config.model_copy(update={"step": learner.step}), learner.state(), learner.weights
            )

        stop = stack.enter_context(defer_signals())
        if team.leads and (shortage := cache_shortage(stream)):
            note(shortage)
        with batches_on(hardware, stream, steps, team) as batches:
            train(
                learner, batches, recipe, team, monitor=monitor, validation=validation, save=save, stop=stop
            )
        signal = max(team.gather(stop.signal)) if learner.step < recipe.steps else 0

    if team.leads:
        print(f"Saved {folder.path / WEIGHTS} at step {learner.step:,} of {recipe.steps:,}.")
        if signal:
            print("Stopped. Run the same command again to resume.")
    return 128 + signal if signal else 0


def _resume(plan: Plan, learner: Learner, team: Team) -> None:
    if saved := plan.saved:
        file = plan.folder.path / RESUME
        state = team.from_leader(lambda: read_stored(file))
        try:
            learner.restore(saved.step, state)
        except KeyError:
            raise damaged(file) from None
        team.from_leader(lambda: plan.folder.publish(saved, learner.weights))  # a kill may have split a save


def _less_memory(recipe: Recipe, team: Team) -> str:
    at_once = min(recipe.micro_batch or recipe.batch_size, len(team.share_of(recipe.batch_size)))
    if at_once > 1:
        return f"Lower --micro-batch from {at_once}, to {at_once // 2} or less. The batch stays the same."
    return "Lower --size or --width, or choose a smaller --backbone."
