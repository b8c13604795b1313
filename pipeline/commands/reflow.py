"""The command `reflow`."""

from pathlib import Path
from typing import Any

import click
from click import argument, option
from click.core import ParameterSource

from pipeline.build.options import BuildOptions
from pipeline.common import cli
from pipeline.flow.options import EXCLUSIVE, motion_options
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.storage.cache import Cache


@click.command()
@argument("location", metavar="SET")
@option("--out", type=cli.path, required=True, metavar="DIR", help="Output folder; resumes if it exists.")
@motion_options
@option("--skip-bad", is_flag=True, help="Leave out samples that can have no flow, and list them.")
@option("--workers", type=cli.POSITIVE, show_default="up to 4 a GPU, else one a core")
@option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster.")
@cli.device_option
@cli.cache_options
def reflow(location: str, out: Path, cache_dir: Path | None, cache_size: float, **options: Any) -> None:
    """Makes a new set with other depth, other flow or another seed.

    It works from the set's own pictures, and images and masks keep their bytes. A part keeps the model and
    the seed that the options do not replace. With no option, every part gets the default model.
    """
    cli.refuse_both(options, *EXCLUSIVE, "--workers --scheduler")
    from pipeline.build.reflow import reflow_set
    from pipeline.build.targets import announce

    has_seed = click.get_current_context().get_parameter_source("seed") != ParameterSource.DEFAULT
    source = ShardSet(location, Cache.of(cache_dir, cache_size))
    announce(out, reflow_set(source, out, BuildOptions(**options), options["seed"] if has_seed else None))
