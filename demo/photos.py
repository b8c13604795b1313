"""Makes the README's picture: real photographs, with the depth and flow that `flow` gives them."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from PIL import Image, ImageOps
from skimage import data

from demo.picture import draw
from pipeline.common import cli
from pipeline.common.errors import UserError

_PHOTOS = ("astronaut", "camera", "coffee", "rocket")  # of scikit-image: public domain or CC0
_CELL = (200, 190)
_FILES = {"image": "photos/{}.png", "depth": "flow/depth/{}.png", "flow": "flow/{}.jpg"}


@click.command(help=__doc__, context_settings=cli.SETTINGS | {"ignore_unknown_options": True})
@click.argument("out", type=cli.path)
@click.argument("options", nargs=-1)
def main(out: Path, options: tuple[str, ...]) -> None:
    with TemporaryDirectory() as scratch:
        (photos := Path(scratch, "photos")).mkdir()
        for name in _PHOTOS:
            Image.fromarray(getattr(data, name)()).save(photos / f"{name}.png")
        command = ["flow", str(photos), "--stills", "--raw", "--out", f"{scratch}/flow", *options]
        if subprocess.call([sys.executable, "-m", "pipeline", *command]):
            raise UserError("`flow` failed, for the cause above.")
        files = [Path(scratch, file.format(name)) for name in _PHOTOS for file in _FILES.values()]
        cells = [ImageOps.fit(Image.open(file), _CELL, centering=(0.5, 0)) for file in files]
    draw([("", cells[:6]), ("", cells[6:])], [*_FILES] * 2).save(out, quality=92, subsampling=0)


if __name__ == "__main__":
    cli.run(main)
