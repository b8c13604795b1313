"""Makes the README's picture: real photographs, with the flow, mask and cut-out that the commands give."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from PIL import Image, ImageOps
from skimage import data

from demo.picture import draw
from pipeline.common import cli
from pipeline.common.errors import UserError

_PHOTOS = ("camera", "coffee")  # of scikit-image, under CC0
_CELL, _SQUARE = (240, 240), 12
_FILES = {
    "photo": "photos/{}.png",
    "flow": "flow/{}.jpg",
    "mask": "out/masks/{}.png",
    "cut-out": "out/cutouts/{}.png",
}


@click.command(help=__doc__, context_settings=cli.SETTINGS | {"ignore_unknown_options": True})
@click.argument("out", type=cli.path)
@click.option("--checkpoint", required=True, metavar="RUN")
@click.argument("options", nargs=-1)
def main(out: Path, checkpoint: str, options: tuple[str, ...]) -> None:
    with TemporaryDirectory() as scratch:
        (photos := Path(scratch, "photos")).mkdir()
        for name in _PHOTOS:
            Image.fromarray(getattr(data, name)()).save(photos / f"{name}.png")
        for command in (
            ["pipeline", "flow", "--out", f"{scratch}/flow"],
            [
                "trainer.predict",
                "--out",
                f"{scratch}/out",
                "--checkpoint",
                checkpoint,
                "--refine",
                "--cutout",
            ],
        ):
            if subprocess.call([sys.executable, "-m", *command, photos, "--stills", *options]):
                raise UserError("A command failed, for the cause above.")
        rows = [
            ("", [_cell(Path(scratch, file.format(name))) for file in _FILES.values()]) for name in _PHOTOS
        ]
    draw(rows, list(_FILES)).save(out, quality=92, subsampling=0)


def _cell(file: Path) -> Image.Image:
    """Shows transparency as a chequerboard."""
    squares = (np.indices(_CELL[::-1]) // _SQUARE).sum(0) % 2
    board = Image.fromarray((255 - 40 * squares).astype(np.uint8)).convert("RGBA")
    return Image.alpha_composite(board, ImageOps.fit(Image.open(file).convert("RGBA"), _CELL))


if __name__ == "__main__":
    cli.run(main)
