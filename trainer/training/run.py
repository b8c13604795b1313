"""Runs a plan, from its first step or from where its folder says that it stopped."""

from contextlib import ExitStack

from pipeline.common.console import note
from pipeline.shardset.reader import ShardSet
from trainer.checkpoints.checkpoint import WEIGHTS, CheckpointConfig, damaged, read_stored
from trainer.checkpoints.networks import random_network, refuse_several_sizes
from trainer.data.fetching import cache_shortage
from trainer.data.loader import load_batches
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.runtime.memory import explain_out_of_memory, within_free_memory
from trainer.runtime.signals import defer_signals
from trainer.training.learner import Learner
from trainer.training.logger import Logger, ends_in_scores, open_logger
from trainer.training.loop import train
from trainer.training.plan import Plan, stream_for
from trainer.training.recipe import Recipe
from trainer.training.run_folder import BEST, RESUME, RunFolder


def fit(
    plan: Plan,
    hardware: Hardware,
    dist: Distributed,
    held_out: ShardSet | None,
    *,
    allow_overlap: bool,
    compiled: bool | None,
) -> int:
    """Trains, and returns the exit status: 0, or 128 plus the signal that stopped the run early."""
    recipe, folder = plan.recipe, plan.folder
    with ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(_less_memory(recipe, dist)))
        if not hardware.is_gpu:
            stack.enter_context(within_free_memory(dist.local_world_size))
        refuse_several_sizes(recipe.backbone, recipe.size)
        network = random_network(plan.config.architecture) if plan.saved else plan.start.network(recipe)
        stream = stream_for(plan.located, recipe, network.clip)
        validation = None
        if held_out:
            from trainer.training.validation import Validation  # with all of scoring and inference

            validation = Validation(
                held_out, network, plan.config, hardware, dist, allow_overlap=allow_overlap
            )
        learner = Learner(network, recipe, hardware, dist)

        dist.from_main(
            lambda: stack.enter_context(folder.claim(plan.saved, recipe, keeps_best=bool(held_out)))
        )
        _resume(plan, learner, dist)
        steps = range(learner.step, recipe.steps)
        if steps:
            learner.prepare(stream, compiled=compiled)
        logger = Logger()
        if dist.is_main:
            for line in validation.notes if validation else ():
                note(line)
            logger = stack.enter_context(open_logger(folder.path, start=learner.step, steps=recipe.steps))

        def config() -> CheckpointConfig:
            return plan.config.model_copy(update={"step": learner.step})

        stop = stack.enter_context(defer_signals())
        if dist.is_main and (shortage := cache_shortage(stream)):
            note(shortage)
        with load_batches(hardware, stream, steps, dist) as batches:
            train(
                learner,
                batches,
                recipe,
                dist,
                logger=logger,
                validation=validation,
                save=lambda: folder.save(config(), learner.state_dict(), learner.weights),
                keep_if_best=lambda rating: folder.keep_if_best(config(), learner.weights, rating),
                stop=stop,
                is_scored=dist.from_main(lambda: _is_scored(folder, held_out, finished=not steps)),
            )
        signal = max(dist.all_gather(stop.signal)) if learner.step < recipe.steps else 0

    if dist.is_main:
        print(f"Saved {folder.path / WEIGHTS} at step {learner.step:,} of {recipe.steps:,}.")
        if (best := _best_on(held_out, folder)) and (rating := best.chosen_by):
            score = f"{rating.measure} {rating.score:.4f}"
            print(f"The best is {folder.path / BEST}, at step {best.step:,}: {score}.")
        if signal:
            print("Stopped. Run the same command again to resume.")
    return 128 + signal if signal else 0


def _best_on(held_out: ShardSet | None, folder: RunFolder) -> CheckpointConfig | None:
    best = folder.best() if held_out else None
    return best if held_out and best and best.chosen_by and best.chosen_by.set == held_out.identity else None


def _is_scored(folder: RunFolder, held_out: ShardSet | None, *, finished: bool) -> bool:
    """Whether the saved checkpoint has scores. A finished run has no later chance to get this set's."""
    return ends_in_scores(folder.path) and not (finished and _best_on(held_out, folder) is None)


def _resume(plan: Plan, learner: Learner, dist: Distributed) -> None:
    if saved := plan.saved:
        file = plan.folder.path / RESUME
        state = dist.from_main(lambda: read_stored(file))
        try:
            learner.load_state_dict(saved.step, state)
        except KeyError:
            raise damaged(file) from None
        dist.from_main(lambda: plan.folder.publish(saved, learner.weights))  # a kill may have split a save


def _less_memory(recipe: Recipe, dist: Distributed) -> str:
    at_once = min(recipe.micro_batch or recipe.batch_size, len(dist.share_of(recipe.batch_size)))
    if at_once > 1:
        return f"Lower --micro-batch from {at_once}, to {at_once // 2} or less. The batch stays the same."
    return "Lower --size or --width, or choose a smaller --backbone."
