"""The commands that make a set: `build` and `mix`."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import click
from click import argument, option

from pipeline.build.options import SHARD_SIZES, BuildOptions
from pipeline.common import cli
from pipeline.flow.options import EXCLUSIVE, motion_options
from pipeline.sources.labels.options import EXCLUSIVE_READINGS, label_file_options

_SIZES = "{stills} stills, {videos} frames".format_map(SHARD_SIZES)
_prune_option = option("--prune", is_flag=True, help="Allow dropping samples from the complete set in --out.")


@click.command()
@argument("target", metavar="NAME")
@option("--root", type=cli.path, metavar="DIR", show_default="data/NAME", help="The unpacked dataset.")
@option("--images", type=cli.path, metavar="DIR", help="Your stills; or videos, as files or frame folders.")
@option("--masks", type=cli.path, metavar="DIR|FILE", help="Masks or labels by image, or COCO JSON.")
@label_file_options
@option("--name", metavar="TEXT", help="The dataset's name, for its card and its folder.")
@option("--credit", metavar="TEXT", help="Who made the data, for its card.")
@option("--terms", metavar="TEXT", help="Its licence or terms of use, for its card.")
@option("--skip-bad", is_flag=True, help="Leave out samples that cannot be used, and list them.")
@option("--out", type=cli.path, metavar="DIR", show_default="shards/NAME")
@_prune_option
@option("--shard-size", type=cli.POSITIVE, metavar="SAMPLES", show_default=_SIZES)
@motion_options
@option("--workers", type=cli.POSITIVE, show_default="up to 4 a GPU, else one a core")
@option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster.")
@cli.device_option
def build(target: str, **options: Any) -> None:
    """Builds a dataset, a mix or your own folders.

    NAME is stills, videos, a manifest such as duts, or FILE.toml. A public dataset that is missing from its
    default root is downloaded. Run again, it builds only what is missing or has changed.
    """
    cli.refuse_both(options, *EXCLUSIVE, *EXCLUSIVE_READINGS, "--workers --scheduler")
    from pipeline.build import targets

    targets.build(target, BuildOptions(**options))


@click.command()
@argument("sets", nargs=-1, required=True, metavar="SET...")
@cli.weights_option
@cli.out_option
@_prune_option
def mix(sets: Sequence[str], weights: Sequence[Fraction] | None, out: Path, prune: bool) -> None:
    """Combines complete sets, with no repacking.

    The mix holds their shards as hard links or copies.
    """
    from pipeline.build import targets

    targets.mix(sets, weights, out, prune=prune)
