"""What `label` leaves for a build to read: a mark in each mask's file, and notes in its folder's record."""

import hashlib
import io
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pipeline.common.files import SCRATCH
from pipeline.common.outputs import RECORD, OwnedFolder
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.pictures import open_picture

STATE, FINISHED = "label", "finished"  # a note's key, and its text once every image has its outcome
FIRST_FRAME = "first frame of "  # before a video file's name, the key of the number that its masks start at

_PIXELS, _MODEL = "flowshards pixels", "flowshards model"  # PNG text chunks
_LONGEST_NAME = 200


class Mark(NamedTuple):
    """Says that a mask is upright, and as `label` wrote it. It stays with the file when that is copied."""

    model: str | None  # None where the mask was given


def marked_png(mask: Mask, model: str | None) -> bytes:
    """Encodes a mask as 0 and 255, with its mark."""
    chunks, stream = PngInfo(), io.BytesIO()
    chunks.add_text(_PIXELS, _hash(mask))
    if model:
        chunks.add_text(_MODEL, model)
    Image.fromarray(mask * np.uint8(255)).save(stream, "PNG", pnginfo=chunks, compress_type=zlib.Z_RLE)
    return stream.getvalue()


def mark_of(image: Image.Image) -> Mark | None:
    """Returns a mask's mark. One that an editor has carried over to other pixels does not count."""
    if _PIXELS not in image.info or image.info[_PIXELS] != _hash(np.asarray(image.convert("L")) > 127):
        return None
    return Mark(str(image.info.get(_MODEL, ""))[:_LONGEST_NAME] or None)


def model_of(file: Path) -> str | None:
    """Returns the model that made a mask file, unless its pixels have been corrected since."""
    with open_picture(file) as (image, _):
        mark = mark_of(image)
    return mark.model if mark else None


def first_frames_in(folder: Path) -> dict[str, int] | None:
    """Returns each video file's first frame number if `label` has finished this folder, and else None."""
    notes = OwnedFolder(folder, folder / RECORD, folder / SCRATCH).notes
    if notes.get(STATE) != FINISHED:
        return None
    numbers = {key: int(text) for key, text in notes.items() if text in ("0", "1")}
    return {key.removeprefix(FIRST_FRAME): numbers[key] for key in numbers if key.startswith(FIRST_FRAME)}


def _hash(mask: Mask) -> str:
    return hashlib.sha256(str(mask.shape).encode() + np.packbits(mask).tobytes()).hexdigest()
