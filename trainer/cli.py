"""The console command `flowshards`, with every command of `pipeline` and `trainer` under it."""

import click

from pipeline import __main__ as pipeline
from pipeline.common import cli
from trainer import ablate, compare, evaluate, export, fit, predict

_TRAINER = [module.main for module in (fit, evaluate, predict, export, ablate, compare)]


@click.group(commands=[*pipeline.main.commands.values(), *_TRAINER], context_settings=cli.SETTINGS)
@click.version_option(package_name="flowshards", prog_name="flowshards")
def main() -> None:
    """Makes (image, flow, mask) shard sets, and trains video segmentation networks on them.

    A SET is a folder or a URL. A RUN is a folder that fit wrote, or the folder or URL of a published model.
    """


def run() -> None:
    """The console script's entry point."""
    cli.run(main)
