"""Finds and removes what a JPEG holds beside its picture. Early builds stored photos with their metadata."""

import re

END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xff\xd0-\xd7])")  # not a stuffed byte, padding or a restart
_FIRST_MARKER, _SCAN, _JFIF, _ADOBE = 0xC0, 0xDA, 0xE0, 0xEE
_START_OR_END = (0xD8, 0xD9)


def needed_segments(jpeg: bytes) -> tuple[bytes, bool]:
    """Returns the segments that a decoder needs, and whether an end marker follows their last scan."""
    kept, at, in_scan = [jpeg[:2]], 2, False
    while marker := _MARKER.search(jpeg, at):
        start, end = marker.span()
        if in_scan:
            kept.append(jpeg[at:start])
        if (kind := jpeg[start + 1]) in _START_OR_END or kind < _FIRST_MARKER:
            return b"".join(kept), in_scan and marker[0] == END
        at, in_scan = end + int.from_bytes(jpeg[end : end + 2]), kind == _SCAN
        if kind < _JFIF:
            kept.append(jpeg[start:at])
        # Two of the application segments say how the channels are coded.
        elif kind == _JFIF and jpeg.startswith(b"JFIF\0", end + 2):
            kept.append(_segment(marker[0], jpeg[end + 2 : at][:12] + b"\0\0"))  # a thumbnail of no size
        elif kind == _ADOBE and jpeg.startswith(b"Adobe", end + 2):
            kept.append(_segment(marker[0], jpeg[end + 2 : at][:12]))
    return b"".join([*kept, jpeg[at:] if in_scan else b""]), False


def stripped(jpeg: bytes) -> bytes:
    """Returns a stored JPEG with no EXIF, XMP, comment, profile, thumbnail or appended data."""
    return needed_segments(jpeg)[0] + END


def _segment(marker: bytes, body: bytes) -> bytes:
    return marker + (len(body) + 2).to_bytes(2) + body
