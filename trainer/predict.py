"""The command `python -m trainer.predict`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import option

from pipeline.common import cli
from pipeline.common.outputs import claim_folder
from pipeline.estimators.sam import refine_options
from pipeline.flow.options import EXCLUSIVE, motion_options, stills_option
from trainer.checkpoints.options import checkpoint_option


@click.command("predict", context_settings=cli.SETTINGS)
@click.argument("inputs", nargs=-1, required=True, type=cli.path, metavar="INPUT...")
@checkpoint_option(help="A run, a published model, or a file. With none, it finds what moves.")
@option("--masks-from", type=cli.path, metavar="DIR", help="Refine these masks, as VIDEO/FRAME.png.")
@option("--out", type=cli.path, required=True, metavar="DIR", help="Output folder; resumes if it exists.")
@stills_option
@refine_options
@option("--cutout", is_flag=True, help="Also write the object with a soft alpha: cutouts/, and cutout.webm.")
@option("--soft", is_flag=True, help="Also write soft/, the confidence from 0 to 255.")
@cli.device_option
@cli.precision_option
@motion_options
@cli.cache_options
def main(
    inputs: Sequence[Path], out: Path, stills: bool | None, cutout: bool, soft: bool, **options: Any
) -> None:
    """Finds the main objects in videos and photos.

    An INPUT is a photo, a video file, a folder of frames, or a folder of videos. Each gets masks/ and an
    overlay. The same command again does only what is missing. The depth and flow models that the checkpoint
    was trained with take the place of the defaults below. With no --checkpoint, it refines --masks-from, or
    else what moves in the flow of dis.
    """
    cli.refuse_both(options, *EXCLUSIVE, "--checkpoint --masks-from")
    # torch's idle threads would spin on the cores that decode and write.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

    # Imported late, so that --help does not wait for torch.
    from pipeline.sources.labels.mask_folder import MASKS, SOFT
    from trainer.inference import Segmenter
    from trainer.inference.collection import predict_all
    from trainer.inference.output import CUTOUTS
    from trainer.runtime.memory import explain_out_of_memory

    kinds = [MASKS, *[SOFT] * soft, *[CUTOUTS] * cutout]
    given = [options[name] for name in ("checkpoint", "masks_from", "flow_from", "depth_from")]
    with (
        claim_folder(out, [*inputs, *given]) as folder,
        explain_out_of_memory("Lower --flow-max-side or --sam-size, or change --device."),
    ):
        predict_all(Segmenter(**options), inputs, folder, kinds, stills=stills)


if __name__ == "__main__":
    cli.run(main)
