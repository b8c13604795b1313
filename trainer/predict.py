"""The command `python -m trainer.predict`."""

from pathlib import Path
from typing import Any

import click
from click import option

from pipeline.common import cli
from pipeline.common.files import refuse_used
from pipeline.flow.options import EXCLUSIVE, motion_options


@click.command("predict", context_settings=cli.SETTINGS)
@click.argument("source", type=cli.path, metavar="VIDEO|DIR|IMAGE")
@option("--checkpoint", type=cli.path, required=True, metavar="RUN|FILE.pth")
@cli.out_option
@option("--soft", is_flag=True, help="Also write soft/, the confidence from 0 to 255.")
@cli.device_option
@cli.precision_option
@motion_options
def main(source: Path, out: Path, soft: bool, **options: Any) -> None:
    """Finds the main object in a video or an image.

    It writes masks/ and an overlay. The depth and flow models that the checkpoint was trained with take the
    place of the defaults below.
    """
    cli.refuse_both(options, *EXCLUSIVE)
    refuse_used(out)

    # Imported late, so that --help does not wait for torch.
    from pipeline.flow.inputs import open_input
    from trainer.inference import Segmenter
    from trainer.inference.output import write_predictions
    from trainer.runtime.memory import explain_out_of_memory

    given = open_input(source)
    with explain_out_of_memory("Lower --flow-max-side, or change --device."):
        results = Segmenter(**options).predict(given.frames, given.kind, given.length)
        overlay = write_predictions(results, given, out, soft=soft)
    print(f"Masks: {out / 'masks'}\nOverlay: {overlay}")


if __name__ == "__main__":
    cli.run(main)
