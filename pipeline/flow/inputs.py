"""Reads unlabelled videos and photos, in threads and a little ahead of their use."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pipeline.common.threads import in_background, in_threads, usable_threads
from pipeline.flow.finding import Faults, Source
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
    length: int | None
    rate: Fraction = USUAL_RATE


class Inputs(NamedTuple):
    """The photos, and the videos that could be opened."""

    photos: list[Source]
    videos: dict[Source, Video]

    @property
    def frames(self) -> int | None:
        """The number of photos and frames, if every video states its own."""
        lengths = [video.length for video in self.videos.values()]
        return None if None in lengths else len(self.photos) + sum(filter(None, lengths))


def open_inputs(sources: Iterable[Source], stills: bool | None, faults: Faults) -> Inputs:
    """Opens every video, so that what is plainly unusable is named before a model loads."""
    inputs = Inputs([], {})
    for source in sources:
        with faults.skipping():
            if source.kind == "stills":
                inputs.photos.append(source)
            else:
                inputs.videos[source] = _open_video(source, trusted=stills is False)
    return inputs


def _open_video(source: Source, *, trusted: bool) -> Video:
    """Opens a video file, an animated picture or a folder of frames.

    Unless it is `trusted`, a folder's pictures must look like a video.
    """
    path, prefix, video = source.path, PurePosixPath(source.name), source.title
    if not path.is_dir():
        decoded = (
            InputFrame(
                str(prefix / f"{n:05d}"),
                at.rgb(),
                video=video,
                place=n,
                seconds=at.seconds,
                pixel_shape=at.pixel_shape,
            )
            for n, at in enumerate(in_background(decode_video(path)))
        )
        # One thread decodes, and another converts to RGB.
        return Video(in_background(decoded), *timing_of(path))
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
        return _read(str(prefix / name), files[name][0], video, places[name])

    return Video(in_threads(read, places, usable_threads()), len(places))


def read_photos(sources: Iterable[Source], on_fault: Callable[[BadFile], None]) -> Iterator[InputFrame]:
    """Yields each photo that can be decoded."""

    def read(source: Source) -> InputFrame | BadFile:
        try:
            return _read(source.name, source.path)
        except BadFile as fault:
            return fault

    for result in in_threads(read, sources, usable_threads(), ahead=usable_threads()):
        if isinstance(result, BadFile):
            on_fault(result)
        else:
            yield result


def _read(name: str, file: Path, video: str | None = None, place: int = 0) -> InputFrame:
    picture = read_photo(file)
    return InputFrame(name, picture.rgb(), picture, video=video, place=place)
