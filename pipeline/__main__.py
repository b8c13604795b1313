"""The command `python -m pipeline`."""

import click

from pipeline.commands.build import build, mix
from pipeline.commands.flow import flow
from pipeline.commands.label import label
from pipeline.commands.reflow import reflow
from pipeline.commands.sets import copy, export, inspect, select, verify
from pipeline.common import cli

_COMMANDS = [
    label,
    build,
    mix,
    reflow,
    flow,
    select,
    copy,
    verify,
    inspect,
    export,
]


@click.group(commands=_COMMANDS, context_settings=cli.SETTINGS)
def main() -> None:
    """Builds and shares (image, flow, mask) shard sets. A SET is a folder or a URL."""


if __name__ == "__main__":
    cli.run(main)
