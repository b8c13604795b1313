"""Reads label files as JSON or text, within the limits that docs/labels.md states."""

import codecs
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.common.errors import first_line
from pipeline.shardset.limits import MB
from pipeline.sources.pictures import BadFile

MAX_LABEL_BYTES = 8 * MB  # of one image's regions, which take up to 25 times as much once parsed
MAX_SIDECAR_BYTES = 100 * MB  # LabelMe embeds the image
MAX_COCO_BYTES = 1000 * MB
MAX_JSON_OBJECTS = 4_000_000  # COCO's training split has a million
NULL = msgspec.Raw(b"null")
TOO_DEEP = "is nested hundreds of levels deep, as no labels are; export it again"
_NOT_UTF_8 = "is not in the encoding UTF-8; save it so, or convert it from GBK, UTF-16 or the like with iconv"
# Everything up to a NaN or an infinity that is outside a string.
_UP_TO_NAN = re.compile(rb'((?:"(?:[^"\\]++|\\.)*+"?|[^"NI-]++|-(?!I))*+)(NaN|-?Infinity)?')

T = TypeVar("T")


def read_text(path: Path, most: int) -> str:
    """Returns the text of a file of at most this many bytes, or raises `BadFile`."""
    return _decode(path, _read(path, most))


def read_json(path: Path, kind: type[T], what: str, most: int = MAX_SIDECAR_BYTES) -> T:
    """Parses a file of at most this many bytes as this type, or raises `BadFile`."""
    try:
        data = _read(path, most)
        if data.count(b"{") > MAX_JSON_OBJECTS:
            raise BadFile(path, f"is over the limit of {MAX_JSON_OBJECTS:,} JSON objects; split it")
        try:
            return _parse(path, data, kind, what)
        except BadFile:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
        # Python's own json module writes these, though JSON has neither.
        return _parse(path, _UP_TO_NAN.sub(lambda at: at[1] + b"null" * bool(at[2]), data), kind, what)
    except MemoryError:
        raise BadFile(path, "needs more memory than this process may take; split it") from None


def parse_regions(path: Path, text: bytes | msgspec.Raw, kind: type[T], what: str) -> T:
    """Parses the JSON of one image's regions, which came from the file at `path`."""
    if len(text) > MAX_LABEL_BYTES:
        raise BadFile(path, f"is over the limit of {MAX_LABEL_BYTES // MB} MB for an image; simplify it")
    return _parse(path, text, kind, what)


def _parse(path: Path, text: bytes | msgspec.Raw, kind: type[T], what: str) -> T:
    try:
        # Not strict: exporters write a width of 640 as 640.0 or "640" too.
        return msgspec.json.decode(text, type=kind, strict=False)
    except RecursionError:
        raise BadFile(path, TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        _decode(path, bytes(text))
        raise BadFile(path, f"is not {what} ({first_line(error)}); export it again") from None


def _decode(path: Path, data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise BadFile(path, _NOT_UTF_8) from None


def _read(path: Path, most: int) -> bytes:
    try:
        if path.stat().st_size > most:
            raise BadFile(path, f"is over the limit of {most // MB:,} MB; split or simplify it")
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise BadFile(path, f"cannot be read ({error.strerror})") from None
