"""What each benchmark measures, and on which of a video's labelled frames."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from pipeline.common.errors import UserError
from pipeline.shardset.schema import OWN_PROTOCOL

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

    @property
    def leaves_out(self) -> str:
        """The frames that it leaves out, in words."""
        return "each video's first and last labelled frame" if self.drops_ends else "frames with no object"

    def within_ends(self, frames: Sequence[T]) -> Sequence[T]:
        """Drops a video's first and last frame, if the protocol does."""
        return frames[1:-1] if self.drops_ends else frames


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(OWN_PROTOCOL, "J and F"),
        Protocol("davis", "J and F", drops_ends=True),
        Protocol("fbms", "J", drops_empty=True),
        Protocol("youtube-objects", "J", drops_empty=True, by_class=True),
        Protocol("long-videos", "J", drops_empty=True),
        Protocol("vsod", "saliency", drops_ends=True),
    )
}
_DAVIS_VALIDATION = (
    "blackswan bmx-trees breakdance camel car-roundabout car-shadow cows dance-twirl dog drift-chicane "
    "drift-straight goat horsejump-high kite-surf libby motocross-jump paragliding-launch parkour "
    "scooter-black soapbox"
)


def protocol_of_folder(videos: Collection[str]) -> str:
    """Returns the protocol for true masks of these videos: DAVIS's if they include all of its validation."""
    names = {video.rpartition("/")[2] for video in videos}
    return "davis" if names.issuperset(_DAVIS_VALIDATION.split()) else OWN_PROTOCOL


def find_protocol(name: str, *, all_frames: bool = False) -> Protocol:
    """Returns a protocol by name. With `all_frames` it leaves no frame out."""
    if name not in PROTOCOLS:
        raise UserError(f"Unknown protocol {name!r}. Give --protocol one of: {', '.join(PROTOCOLS)}.")
    return replace(PROTOCOLS[name], drops_ends=False, drops_empty=False) if all_frames else PROTOCOLS[name]
