"""Records which images a network was trained on, by the start of each hash of `image_hashes`."""

import base64
import heapq
from collections.abc import Iterable

_BYTES = 8
_MOST = 2_000_000  # for each part, or 21 MB. The smallest hashes are an even sample of a larger part.


def short_hash(sha256: str) -> bytes:
    """Returns as much of a hash as a checkpoint keeps."""
    return bytes.fromhex(sha256)[:_BYTES]


def pack_hashes(hashes: Iterable[str]) -> str:
    """Returns the distinct short hashes, sorted and joined, in Base64."""
    return base64.b64encode(b"".join(heapq.nsmallest(_MOST, set(map(short_hash, hashes))))).decode()


def unpack_hashes(text: str) -> set[bytes]:
    """Returns the short hashes that `pack_hashes` packed."""
    data = base64.b64decode(text)
    return {data[at : at + _BYTES] for at in range(0, len(data), _BYTES)}
