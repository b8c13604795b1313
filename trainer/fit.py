"""The command `python -m trainer.fit`."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from pipeline import cli
from trainer.training.flags import add_training_arguments


def main() -> None:
    arguments = _parser().parse_args()

    # Imported late, so that --help and a wrong path do not wait for torch.
    from pipeline.shardset.cache import Cache
    from pipeline.shardset.reader import ShardSet

    cache = Cache.of(arguments.cache_dir, arguments.cache_size)
    sets = [ShardSet(location, cache) for location in arguments.shards]
    held_out = ShardSet(arguments.val_shards, cache) if arguments.val_shards else None

    from trainer.hardware import Hardware
    from trainer.team import Team
    from trainer.training.folder import RunFolder
    from trainer.training.plan import plan_run
    from trainer.training.recipe import resolve_recipe
    from trainer.training.run import fit
    from trainer.training.start import Start

    start = Start.given(arguments.init, arguments.backbone_weights)
    recipe = resolve_recipe(
        arguments.recipe, vars(arguments), start.init.architecture if start.init else None
    )
    name = "+".join(shard_set.store.name for shard_set in sets)
    folder = RunFolder(arguments.out or Path("runs", f"{recipe.model}-{name}"))
    team = Team.from_environment()
    hardware = Hardware.choose(
        arguments.device,
        arguments.workers,
        arguments.precision,
        process=team.local_rank,
        processes=team.local_size,
    )
    with team.connected(hardware.device):
        plan = plan_run(sets, arguments.weights, recipe, start, folder, team)
        if team.leads:
            processes = f"; {team.size} processes" if team.size > 1 else ""
            print(cli.printable(f"{plan}\nDevice: {hardware}{processes}"), flush=True)
        status = fit(
            plan,
            hardware,
            team,
            held_out=held_out,
            allow_overlap=arguments.allow_overlap,
            compiled=arguments.compile,
        )
    if status:
        sys.exit(status)


def _parser() -> ArgumentParser:
    parser = cli.Parser(
        "python -m trainer.fit",
        description="Trains a network on shard sets. Each setting comes from its flag, else from the recipe; "
        "a model's default recipe is its paper's last stage. The same command again resumes the run. "
        "For several processes: torchrun --nproc-per-node N -m trainer.fit",
    )
    add_training_arguments(parser)
    return parser


if __name__ == "__main__":
    cli.run(main)
