"""The command `python -m trainer.predict`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import option

from pipeline.common import cli
from pipeline.flow.options import EXCLUSIVE, motion_options, stills_option


@click.command("predict", context_settings=cli.SETTINGS)
@click.argument("inputs", nargs=-1, required=True, type=cli.path, metavar="INPUT...")
@option("--checkpoint", type=cli.path, required=True, metavar="RUN|FILE.pth")
@option("--out", type=cli.path, required=True, metavar="DIR", help="A new folder, or one to go on in.")
@stills_option
@option("--cutout", is_flag=True, help="Also write cutouts/, the object with a soft alpha.")
@option("--soft", is_flag=True, help="Also write soft/, the confidence from 0 to 255.")
@cli.device_option
@cli.precision_option
@motion_options
def main(
    inputs: Sequence[Path], out: Path, stills: bool | None, cutout: bool, soft: bool, **options: Any
) -> None:
    """Finds the main object in videos and photos.

    An INPUT is a photo, a video file, a folder of frames, or a folder of videos. Each gets masks/ and an
    overlay. The same command again does only what is missing. The depth and flow models that the checkpoint
    was trained with take the place of the defaults below.
    """
    cli.refuse_both(options, *EXCLUSIVE)
    # torch's idle threads would spin on the cores that decode and write.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

    # Imported late, so that --help does not wait for torch.
    from trainer.inference import Segmenter
    from trainer.inference.collection import predict_all
    from trainer.inference.output import CUTOUTS, MASKS, SOFT
    from trainer.runtime.memory import explain_out_of_memory

    wanted = [MASKS, *[SOFT] * soft, *[CUTOUTS] * cutout]
    with explain_out_of_memory("Lower --flow-max-side, or change --device."):
        predict_all(Segmenter(**options), inputs, out, wanted, stills=stills)


if __name__ == "__main__":
    cli.run(main)
