"""The option by which every command takes a checkpoint."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from pipeline.common import cli
from pipeline.common.urls import is_url
from pipeline.shardset.models import weights_file
from pipeline.shardset.storage.cache import Cache


def checkpoint_option(
    flag: str = "--checkpoint", *, help: str = "A run, a published model, or a file.", required: bool = False
) -> cli.Decorator:
    """Adds an option whose value reaches the command as a local path, or as None.

    A URL is fetched first, through the command's `cli.cache_options` if it has them.
    """
    name = flag.removeprefix("--")

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_local_path(**options: Any) -> Any:
            if is_url(given := options[name]):
                cache = Cache.of(options.get("cache_dir"), options.get("cache_size", cli.DEFAULT_CACHE_GB))
                options[name] = weights_file(given, cache)
            elif given is not None:
                options[name] = cli.path(given)
            return command(**options)

        return click.option(flag, metavar="RUN|URL|FILE", required=required, help=help)(with_local_path)

    return decorate
