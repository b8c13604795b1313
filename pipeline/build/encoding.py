"""How a shard's pictures become bytes."""

import io
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.flow.frames import Flow, OpticalFlow, SyntheticFlow
from pipeline.motion import synthetic_colours
from pipeline.shardset.schema import DEPTH, FLOW
from pipeline.sources.photos import without_metadata
from pipeline.sources.pictures import Picture


def jpeg(pixels: NDArray[np.uint8], colours: NDArray[np.uint8] | None = None) -> bytes:
    """Encodes RGB [H, W, 3], or levels [H, W] with their colours [256, 3]."""
    picture, stream = Image.fromarray(pixels), io.BytesIO()
    if colours is not None:
        picture.putpalette(colours.tobytes())
        picture = picture.convert("RGB")
    picture.save(stream, "JPEG", quality=95, subsampling="4:4:4")
    return stream.getvalue()


def png(grey: NDArray[np.uint8]) -> bytes:
    """Encodes levels [H, W]. Run-length coding suits masks and smooth depth, at a quarter of the time."""
    Image.fromarray(grey).save(stream := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE)
    return stream.getvalue()


def upright_jpeg(picture: Picture) -> bytes:
    """Returns a picture as an upright JPEG with no metadata. Where it can, it keeps the compressed pixels."""
    return without_metadata(picture.data) if picture.is_plain_jpeg else jpeg(picture.rgb())


def encode_flow(flow: Flow, size: tuple[int, int]) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Returns a sample's flow members by name, and the `motion` of its JSON. `size` is its image's."""
    match flow:
        case SyntheticFlow(depth, params):
            return {DEPTH: png(depth), FLOW: jpeg(depth, synthetic_colours(depth, params))}, asdict(params)
        case OpticalFlow(pixels, peak, step, _):
            return {FLOW: jpeg(pixels)}, {"peak": peak, "step": step}
        case _:
            return {FLOW: upright_jpeg(flow.resized(size))}, {"peak": None, "step": None}
