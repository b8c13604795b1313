"""What each benchmark measures, and on which of a video's labelled frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from pipeline.common.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Protocol:
    """A benchmark's measures, and the frames that it leaves out."""

    name: str
    measures: Literal["J and F", "J", "saliency"]
    drops_ends: bool = False  # each video's first and last labelled frame
    drops_empty: bool = False  # frames whose truth has no object
    by_class: bool = False  # videos are called CLASS/...

    @property
    def is_soft(self) -> bool:
        """Whether it scores confidences, and not masks."""
        return self.measures == "saliency"

    @property
    def all_frames(self) -> bool:
        return not (self.drops_ends or self.drops_empty)

    def within_ends(self, frames: Sequence[T]) -> Sequence[T]:
        """Drops a video's first and last frame, if the protocol does."""
        return frames[1:-1] if self.drops_ends else frames


DEFAULT_PROTOCOL = "davis"
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("davis", "J and F", drops_ends=True),
        Protocol("fbms", "J", drops_empty=True),
        Protocol("youtube-objects", "J", drops_empty=True, by_class=True),
        Protocol("long-videos", "J", drops_empty=True),
        Protocol("vsod", "saliency", drops_ends=True),
    )
}


def find_protocol(name: str, *, all_frames: bool = False) -> Protocol:
    """Returns a protocol by name. With `all_frames` it leaves no frame out."""
    if name not in PROTOCOLS:
        raise UserError(f"Unknown protocol {name!r}. Give --protocol one of: {', '.join(PROTOCOLS)}.")
    return replace(PROTOCOLS[name], drops_ends=False, drops_empty=False) if all_frames else PROTOCOLS[name]
