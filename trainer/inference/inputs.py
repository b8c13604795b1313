"""Opens what a user asks to segment: a video file, a folder of frames, or one image."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from pipeline.common.errors import UserError
from pipeline.flow.frames import InputFrame
from pipeline.shardset.schema import Kind
from pipeline.sources.folders import PICTURES, Folder, portable
from pipeline.sources.pictures import read_picture
from pipeline.sources.videos import read_video, timing_of

_USUAL_RATE = Fraction(24)


class Input(NamedTuple):
    """One video or one still, whose frames are decoded as they are asked for."""

    kind: Kind
    frames: Iterable[InputFrame]
    length: int | None
    rate: Fraction = _USUAL_RATE


def open_input(path: Path) -> Input:
    """Opens a video file, a folder of one video's frames, or an image."""
    if path.is_dir():
        folder = Folder(path, nested=False)
        if not folder.files:
            raise UserError(f"{path} holds no frames. Give one video: a file, or the folder of its frames.")
        frames = (_read(name, folder.find(name)) for name in folder.files)
        return Input("videos" if len(folder.files) > 1 else "stills", frames, len(folder.files))
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path.")
    suffix = path.suffix.lower()
    if suffix in PICTURES and (suffix != ".gif" or timing_of(path).frames == 1):
        return Input("stills", [_read(portable(path.stem), path)], 1)
    count, rate = timing_of(path)
    frames = (InputFrame(f"{number:05d}", rgb) for number, rgb in enumerate(read_video(path)))
    return Input("videos", frames, count, rate or _USUAL_RATE)


def _read(name: str, file: Path) -> InputFrame:
    picture = read_picture(file)
    return InputFrame(name, picture.rgb(), picture)
