"""The command `python -m trainer.fit`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
from click import Choice, IntRange, option

from pipeline.common import cli
from pipeline.common.console import printable
from pipeline.shardset.in_use import reading
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.storage.cache import Cache
from trainer.checkpoints.options import checkpoint_option
from trainer.training.recipe import resolve_recipe, shown_default


def _setting(flag: str, **details: Any) -> cli.Decorator:
    """An option that overrides the recipe's key of the same name."""
    key = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    return option(flag, default=None, show_default=shown_default(key), **details)


@click.command("fit", context_settings=cli.SETTINGS)
@option("--shards", multiple=True, required=True, metavar="SET", help="May be given several times.")
@cli.weights_option
@_setting(
    "--still-flow", type=Choice(["stored", "fresh", "image"]), help="Fresh is drawn anew at each visit."
)
@_setting("--schedule", type=Choice(["weighted", "joint", "sequential"]), help="How the parts are mixed.")
@option("--val-shards", metavar="SET", help="Score each checkpoint on this set, and keep the best.")
@option("--allow-overlap", is_flag=True, help="Let --val-shards hold training videos.")
@option("--model", metavar="depthflow|tsanet", show_default="depthflow")
@checkpoint_option("--init", help="Start from this network, size, loss and augmentation.")
@_setting("--backbone", metavar="NAME", help="mit-b0, mit-b1, mit-b2, or a timm model such as resnet18.")
@option("--backbone-weights", type=cli.path, metavar="FILE|DIR", help="In place of the hub's weights.")
@option("--vit", metavar="NAME|DIR", help="Add a pretrained ViT, such as facebook/dinov2-small.")
@option("--no-vit", "vit", flag_value="", help="Leave out the recipe's ViT.")
@_setting("--pretrained/--no-pretrained", help="Without, the backbones start from random weights.")
@_setting("--size", type=IntRange(64), help="Side of the square input.")
@_setting("--width", type=cli.POSITIVE, help="Channels in the decoder.")
@_setting("--taf/--no-taf", help="TSANet's Temporal Alignment Fusion.")
@_setting("--sad/--no-sad", help="TSANet's Scale Alignment Decoder.")
@option(
    "--recipe",
    metavar="NAME|FILE.toml",
    help="quick, finetune, depthflow-pretrain, depthflow, tsanet, or your own.",
)
@_setting("--steps", type=cli.POSITIVE)
@_setting("--batch-size", type=cli.POSITIVE, help="Samples a step, over all ranks.")
@option("--micro-batch", type=cli.POSITIVE, help="Accumulate gradients over micro-batches of this size.")
@_setting("--freeze-batch-norm/--no-freeze-batch-norm", help="Keep batch norm's running statistics.")
@_setting("--lr", type=float, help="Adam's learning rate.")
@_setting("--vit-lr", type=float, help="The ViT's learning rate; 0 freezes it.")
@_setting("--warmup-steps", type=IntRange(0), help="Steps over which the learning rates rise.")
@_setting("--lr-decay", type=Choice(["none", "cosine"]), help="Cosine reaches 0 at --steps.")
@_setting("--weight-decay", type=float, help="Decoupled, as in AdamW.")
@_setting("--iou-loss", type=float, help="The weight of a soft IoU loss, added to cross-entropy.")
@_setting("--flips", type=Choice(["both", "horizontal", "vertical", "none"]), help="Random flips.")
@_setting("--zoom", type=float, help="Random zoom in or out, by up to this factor.")
@_setting("--shift", type=float, help="Random shift, by up to this share of the side.")
@_setting("--colour-jitter", type=float, help="Random change of brightness, contrast and saturation.")
@_setting("--turn-flow", type=float, help="Random turn of the flow's direction, by up to these degrees.")
@_setting("--seed", type=IntRange(0))
@_setting("--average/--no-average", help="Save a moving average of the weights.")
@option("--compile/--no-compile", "compiled", default=None, show_default="for long runs on a GPU")
@_setting("--save-every", type=cli.POSITIVE, help="Steps between checkpoints.")
@option("--out", type=cli.path, metavar="RUN", show_default="runs/MODEL-SET")
@cli.cache_options
@cli.hardware_options
def main(**options: Any) -> None:
    """Trains a network on shard sets.

    Each setting comes from its flag, else from the recipe, else from --init, else from the last stage
    of the model's paper. The same command again resumes the run. For several GPUs, start it with torchrun.
    """
    flags = SimpleNamespace(**options)
    cache = Cache.of(flags.cache_dir, flags.cache_size)
    sets = [ShardSet(location, cache) for location in flags.shards]
    held_out = ShardSet(flags.val_shards, cache) if flags.val_shards else None

    # Imported late, so that --help and a wrong path do not wait for torch.
    from trainer.runtime.distributed import Distributed
    from trainer.runtime.hardware import Hardware
    from trainer.training.initial_weights import InitialWeights
    from trainer.training.plan import plan_run
    from trainer.training.run import fit
    from trainer.training.run_folder import RunFolder

    start = InitialWeights.given(flags.init, flags.backbone_weights)
    recipe = resolve_recipe(flags.recipe, options, start.inherited)
    name = "+".join(shard_set.store.name for shard_set in sets)
    out = flags.out or Path("runs", f"{recipe.model}-{name}")
    inputs = [Path(each) for each in (*flags.shards, flags.val_shards, recipe.vit) if each]
    folder = RunFolder(out, [start.file, *filter(Path.exists, inputs)], flags.recipe and Path(flags.recipe))
    dist = Distributed.from_environment()
    hardware = Hardware.choose(flags.device, flags.workers, flags.precision, dist)
    with ExitStack() as stack:
        for shard_set in filter(None, [*sets, held_out]):
            stack.enter_context(reading(shard_set))
        stack.enter_context(dist.connected(hardware.device))
        plan = plan_run(sets, flags.weights, recipe, start, folder, dist)
        if dist.is_main:
            processes = f"; {dist.world_size} processes" if dist.world_size > 1 else ""
            print(printable(f"{plan}\nDevice: {hardware}{processes}"), flush=True)
        status = fit(
            plan, hardware, dist, held_out, allow_overlap=flags.allow_overlap, compiled=flags.compiled
        )
    if status:
        sys.exit(status)


if __name__ == "__main__":
    cli.run(main)
