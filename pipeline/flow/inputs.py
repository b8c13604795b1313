"""Reads unlabelled videos and photos, in threads and a little ahead of their use."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pipeline.common.threads import in_background, in_threads, usable_threads
from pipeline.flow.finding import Source
from pipeline.flow.frames import InputFrame
from pipeline.sources.continuity import look_like_a_video
from pipeline.sources.folders import Folder
from pipeline.sources.frame_order import frame_places
from pipeline.sources.photos import read_photo
from pipeline.sources.pictures import BadFile
from pipeline.sources.videos import USUAL_RATE, decode_video, timing_of

_IF_PHOTOS = "if they are separate photos, add --stills"


class Video(NamedTuple):
    """A video whose frames are decoded as they are asked for. Each is named `SOURCE/FRAME`."""

    frames: Iterable[InputFrame]
    rate: Fraction = USUAL_RATE


def open_source(source: Source, *, trusted: bool) -> Video:
    """Opens a video file, an animated picture or a folder of frames.

    Unless it is `trusted`, a folder's pictures must look like a video.
    """
    path, prefix = source.path, PurePosixPath(source.name)
    if not path.is_dir():
        decoded = (
            InputFrame(str(prefix / f"{n:05d}"), at.rgb(), seconds=at.seconds, pixel_shape=at.pixel_shape)
            for n, at in enumerate(in_background(decode_video(path)))
        )
        # One thread decodes, and another converts to RGB.
        return Video(in_background(decoded), timing_of(path).rate)
    files = Folder(path, nested=False).files
    for first, *twins in files.values():
        if twins:
            raise BadFile(
                first, f"has a twin {twins[0].name}, perhaps its mask; give a folder of frames alone"
            )
    try:
        places = frame_places(list(files), path)
    except BadFile as fault:
        raise BadFile(path, f"{fault.reason}; or {_IF_PHOTOS}") from None
    if not (trusted or look_like_a_video([files[name][0] for name in places])):
        raise BadFile(path, f"holds pictures that look unrelated; {_IF_PHOTOS}, and if not, --no-stills")

    def read(name: str) -> InputFrame:
        return _read(str(prefix / name), files[name][0], places[name])

    return Video(in_threads(read, places, usable_threads()))


def read_photos(sources: Iterable[Source], on_fault: Callable[[BadFile], None]) -> Iterator[InputFrame]:
    """Yields each photo that can be decoded."""

    def read(source: Source) -> InputFrame | BadFile:
        try:
            return _read(source.name, source.path)
        except BadFile as fault:
            return fault

    for result in in_threads(read, sources, usable_threads()):
        if isinstance(result, BadFile):
            on_fault(result)
        else:
            yield result


def count_pictures(sources: Iterable[Source]) -> int | None:
    """Returns the number of photos and frames, if every readable video states its own."""
    counts: list[int | None] = []
    for path, kind, *_ in sources:
        with suppress(BadFile):  # it is named when its turn comes
            if kind == "stills":
                counts.append(1)
            else:
                counts.append(
                    len(Folder(path, nested=False).files) if path.is_dir() else timing_of(path).frames
                )
    return None if None in counts else sum(filter(None, counts))


def _read(name: str, file: Path, place: int | None = None) -> InputFrame:
    picture = read_photo(file)
    return InputFrame(name, picture.rgb(), picture, place=place)
