"""The command `python -m trainer.compare`."""

from types import SimpleNamespace
from typing import Any

import click
from click import IntRange, option

from pipeline.common import cli
from pipeline.common.console import printable
from pipeline.common.outputs import claim_folder
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.storage.cache import Cache
from trainer.checkpoints.options import checkpoint_option


@click.command("compare", context_settings=cli.SETTINGS)
@click.argument("sets", nargs=2, metavar="SET SET")
@cli.out_option
@option("--samples", type=IntRange(2, 5000), default=1000, help="Of each set.")
@option("--seed", type=IntRange(0, 2**32 - 1), default=0)
@option("--backbone", metavar="NAME", show_default="mit-b2", help="The pretrained encoder, as for fit.")
@option("--backbone-weights", type=cli.path, metavar="FILE|DIR", help="In place of the hub's weights.")
@option("--size", type=IntRange(64, 4096), show_default="224", help="Side of the encoder's input.")
@checkpoint_option(help="Use a trained network's encoders.")
@cli.cache_options
@cli.hardware_options
def main(**options: Any) -> None:
    """Shows and measures how two sets differ.

    It shows their flow for the same frames, and plots their images' and flows' features by t-SNE: Figures 7
    and 8 of the DepthFlow paper.
    """
    flags = SimpleNamespace(**options)
    if flags.checkpoint and (flags.backbone or flags.backbone_weights or flags.size):
        raise click.UsageError(
            "--checkpoint has its own encoders; leave out --backbone, --backbone-weights and --size"
        )
    cache = Cache.of(flags.cache_dir, flags.cache_size)
    sets = [ShardSet(location, cache) for location in flags.sets]

    # Imported late, so that --help and a wrong path do not wait for torch.
    from trainer.experiments.comparison.features import Encoders
    from trainer.experiments.comparison.findings import compare_sets
    from trainer.runtime.hardware import Hardware

    hardware = Hardware.choose(flags.device, flags.workers, flags.precision)
    if flags.checkpoint:
        encoders = Encoders.of_checkpoint(flags.checkpoint)
    else:
        encoders = Encoders.pretrained(flags.backbone, flags.backbone_weights, flags.size)
    with claim_folder(flags.out, new=True) as out:
        findings = compare_sets(sets, encoders, hardware, out, samples=flags.samples, seed=flags.seed)
    print(printable(str(findings)))
    print(f"Wrote flows.png, features.png and comparison.json to {flags.out}.")


if __name__ == "__main__":
    cli.run(main)
