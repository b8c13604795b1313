"""Opens unlabelled input: a video file, a folder of frames, or one image."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from pipeline.common.errors import UserError
from pipeline.flow.frames import InputFrame
from pipeline.shardset.schema import Kind
from pipeline.sources.folders import PICTURES, Folder, portable
from pipeline.sources.frame_order import frame_places
from pipeline.sources.photos import read_photo
from pipeline.sources.videos import USUAL_RATE, decode_video, timing_of


class Input(NamedTuple):
    """One video or one still, whose frames are decoded as they are asked for."""

    kind: Kind
    frames: Iterable[InputFrame]
    length: int | None
    rate: Fraction = USUAL_RATE


def open_input(path: Path) -> Input:
    """Opens a video file, an animated picture, a folder of one video's frames, or an image."""
    if path.is_dir():
        files = Folder(path, nested=False).files
        if not files:
            raise UserError(f"{path} holds no frames. Give one video: a file, or the folder of its frames.")
        for first, *twins in files.values():
            if twins:
                raise UserError(
                    f"{first} has a twin {twins[0].name}, perhaps its mask. Give a folder of frames alone."
                )
        frames = (
            read_frame(name, files[name][0], place) for name, place in frame_places(list(files), path).items()
        )
        return Input("videos" if len(files) > 1 else "stills", frames, len(files))
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path.")
    count, rate = timing_of(path)
    if count == 1 and path.suffix.lower() in PICTURES:
        return Input("stills", [read_frame(portable(path.stem), path, 0)], 1)
    frames = (
        InputFrame(f"{number:05d}", frame.rgb(), seconds=frame.seconds, pixel_shape=frame.pixel_shape)
        for number, frame in enumerate(decode_video(path))
    )
    return Input("videos", frames, count, rate)


def read_frame(name: str, file: Path, place: int | None = None) -> InputFrame:
    """Decodes a picture file as a still or as a frame."""
    picture = read_photo(file)
    return InputFrame(name, picture.rgb(), picture, place=place)
