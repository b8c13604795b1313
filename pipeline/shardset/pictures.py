"""Decodes a shard's pictures, each with the one codec that its name promises."""

import io

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from pipeline.shardset.errors import damaged
from pipeline.shardset.limits import MAX_PIXELS
from pipeline.shardset.reader import ShardReader
from pipeline.shardset.schema import Entry


def picture_of(shard: ShardReader, entry: Entry, member: str) -> Image.Image:
    """Decodes a member: a JPEG as RGB, and a PNG as grey."""
    codec, mode = (JpegImageFile, "RGB") if member.endswith(".jpg") else (PngImageFile, "L")
    data = shard.read(entry, member)
    try:
        picture = codec(io.BytesIO(data))
        if picture.width * picture.height > MAX_PIXELS:
            raise damaged(shard.path, f"{entry.key}.{member} is over the limit of {MAX_PIXELS:,} pixels")
        picture.load()
        return picture if picture.mode == mode else picture.convert(mode)
    except (OSError, SyntaxError, ValueError):
        raise damaged(shard.path, f"{entry.key}.{member} is not a whole {codec.format} picture") from None
