"""What makes two stored images the same picture, or nearly the same."""

import hashlib
import io

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from pipeline.shardset.limits import MAX_PIXELS
from pipeline.shardset.metadata import stripped

_SIDE = 32  # of the thumbnail that pHash transforms
_BLANK = 8  # levels between the darkest and the brightest


def identity_of(jpeg: bytes) -> str:
    """Returns the SHA-256 of a stored image, without the metadata that early builds left in it."""
    return hashlib.sha256(stripped(jpeg)).hexdigest()


def perceptual_hash(jpeg: bytes) -> str | None:
    """Returns the 64-bit pHash in hexadecimal, or None for a picture that is blank or does not decode."""
    import imagehash

    try:
        picture = JpegImageFile(io.BytesIO(jpeg))
        if picture.width * picture.height > MAX_PIXELS:
            return None
        picture.draft("L", (_SIDE, _SIDE))
        thumbnail = picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
    except (OSError, SyntaxError, ValueError):
        return None
    if np.ptp(thumbnail.getextrema()) < _BLANK:
        return None
    return np.packbits(imagehash.phash(thumbnail).hash).tobytes().hex()
