"""The command that makes masks: `label`."""

from typing import Any

import click
from click import FloatRange, option

from pipeline.common import cli
from pipeline.estimators.sam import sam_options
from pipeline.label.options import MIN_CONFIDENCE, MIN_FILL, LabelOptions
from pipeline.sources.labels.options import EXCLUSIVE_READINGS, label_file_options


@click.command()
@option("--images", type=cli.path, required=True, metavar="DIR", help="Stills, or videos as for `build`.")
@option("--masks", type=cli.path, required=True, metavar="DIR|FILE", help="Boxes, or a few masks of a video.")
@option("--out", type=cli.path, required=True, metavar="DIR", help="Output folder; resumes if it exists.")
@option("--videos", is_flag=True, help="Track the labelled frames' objects through all other frames.")
@label_file_options
@option("--skip-bad", is_flag=True, help="Leave out images that cannot be used, and list them.")
@option(
    "--min-confidence",
    type=FloatRange(0, 1),
    default=MIN_CONFIDENCE,
    help="Leave out a mask of which SAM 2 expects a lower IoU.",
)
@option("--min-fill", type=FloatRange(0, 1), default=MIN_FILL, help="Or that spans less of its box.")
@sam_options
@option("--workers", type=cli.POSITIVE, show_default="up to 4 a GPU, else one a core")
@option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster.")
@cli.device_option
def label(**options: Any) -> None:
    """Makes masks from boxes, or from a few labelled frames.

    SAM 2 writes NAME.png, or with --videos VIDEO/FRAME.png: a folder for `build --masks`. Run again, it makes
    only what is missing or has changed, and never overwrites a mask that you have corrected.
    """
    cli.refuse_both(options, *EXCLUSIVE_READINGS, "--workers --scheduler")
    from pipeline.label import run

    run.label(LabelOptions(**options))
