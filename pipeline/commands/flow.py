"""The command `flow`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import argument, option

from pipeline.common import cli
from pipeline.common.outputs import claim_folder
from pipeline.flow.options import EXCLUSIVE, motion_options, stills_option


@click.command()
@argument("inputs", nargs=-1, required=True, type=cli.path, metavar="INPUT...")
@cli.out_option
@stills_option
@option("--raw", is_flag=True, help="Write the vectors as .flo too, or a photo's depth.")
@motion_options
@cli.device_option
def flow(inputs: Sequence[Path], out: Path, stills: bool | None, **options: Any) -> None:
    """Writes flow pictures for photos and videos with no masks.

    An INPUT is a photo, a video file, a folder of frames, or a folder of videos.
    """
    cli.refuse_both(options, *EXCLUSIVE)
    from pipeline.build.flow_files import write_flow
    from pipeline.flow import FlowMaker

    with claim_folder(out, [*inputs, options["flow_from"], options["depth_from"]], new=True) as folder:
        write_flow(inputs, folder, FlowMaker(**options), stills=stills)
