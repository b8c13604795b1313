"""Finds the videos and photos that a command's arguments name, and keeps count of the unusable ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pipeline.common.console import note
from pipeline.common.errors import UserError, some_of
from pipeline.common.outputs import RECORD
from pipeline.shardset.schema import Kind
from pipeline.sources.folders import PICTURES, VIDEO_FILES, Folder, portable
from pipeline.sources.frame_order import is_a_series
from pipeline.sources.pictures import BadFile
from pipeline.sources.videos import timing_of

_MARKS_OF_OUTPUTS = (RECORD, ".predictions.json")  # the second was written by earlier releases


class Source(NamedTuple):
    """One video, as a file or a folder of frames, or one photo. Its names are relative to `--out`."""

    path: Path
    kind: Kind
    name: str  # of a photo, or of the folder of a video's frames; "" for a command's only video
    folder: str  # for its results; "" for a command's only input
    shares_folder: bool = False  # with the other photos of a folder under `--stills`

    @property
    def title(self) -> str:
        """Its name, or for a command's only video, the name of its file or folder."""
        return self.name or portable(self.path.resolve().name if self.path.is_dir() else self.path.stem)

    def files_in(self, folder: Folder) -> list[Path]:
        """Returns the files that a folder of flow, depth or masks may hold for it."""
        if self.kind == "stills":
            return folder.files.get(self.name, [])
        videos, own = _by_video(folder), {self.name or ".", self.title}
        return [file for video in sorted(own) for files in videos.get(video, {}).values() for file in files]


_by_video = lru_cache(maxsize=2)(Folder.by_video)


class Faults:
    """Reports each input that cannot be used as it is met, so that the others can go on."""

    def __init__(self) -> None:
        self.paths: list[Path] = []

    def add(self, fault: BadFile) -> None:
        """Prints and counts one."""
        note(f"Skipped: {fault}.")
        self.paths.append(fault.path)

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Counts a `BadFile` in place of raising it."""
        try:
            yield
        except BadFile as fault:
            self.add(fault)

    def raise_if_any(self) -> None:
        """Ends a command with a failure if any input was skipped."""
        if self.paths:
            raise UserError(f"Skipped {len(self.paths):,}, for the causes above: {some_of(self.paths, 3)}.")


def find_sources(paths: Sequence[Path], out: Path, stills: bool | None, faults: Faults) -> list[Source]:
    """Lists what these files and folders hold. `stills` says whether a folder's pictures are photos."""
    names = _distinct_names(paths)
    found: list[Source] = []
    for path, name in names.items():
        with faults.skipping():
            try:
                if path.is_dir():
                    found += _in_folder(path, name if len(names) > 1 else "", out, stills)
                else:
                    found.append(_in_file(path, name, stills, alone=len(names) == 1))
            except OSError as error:
                raise BadFile(path, f"cannot be read ({error.strerror})") from None
    alike = defaultdict(list)
    for source in found:
        place = source.name if source.shares_folder else source.folder
        alike[source.shares_folder, place.lower()].append(source)  # some file systems ignore case
    for first, *others in alike.values():
        for other in others:
            faults.add(BadFile(other.path, f"would get the same name as {first.path}; rename one"))
    return [first for first, *_ in alike.values()]


def _distinct_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Names each path by its last part, with as many parents as it takes to tell `a/clip` from `b/clip`."""
    places = {(path if path.name not in ("", "..") else path.resolve()).absolute(): path for path in paths}
    parts = {path: (at if path.is_dir() else at.parent / at.stem).parts[1:] for at, path in places.items()}
    names: dict[Path, str] = {}
    for depth in range(1, max(map(len, parts.values())) + 1):
        tails = Counter(each[-depth:] for each in set(parts.values()))
        for path, each in parts.items():
            if path not in names and tails[each[-depth:]] == 1:
                names[path] = _joined(*(portable(part) for part in each[-depth:] if part != ".."))
    return {path: names.get(path, "") for path in parts}


def _in_file(path: Path, name: str, stills: bool | None, *, alone: bool) -> Source:
    if not path.exists():
        raise BadFile(path, "does not exist; check the path")
    folder = "" if alone else name
    if path.suffix.lower() in PICTURES and (stills or timing_of(path).frames == 1):
        return Source(path, "stills", name, folder)
    return Source(path, "videos", folder, folder)


def _in_folder(path: Path, top: str, out: Path, stills: bool | None) -> Iterator[Source]:
    own = [] if stills else list(Folder(path, nested=False).files)
    # Folders inside a video's folder of frames hold its masks, flow or the like.
    nested = len(own) < 2 or not is_a_series(own)
    outputs = [out, *(file.parent for file in path.glob("*/**/.*") if file.name in _MARKS_OF_OUTPUTS)]
    if not nested and (
        inner := [each.name for each in path.iterdir() if each.is_dir() and each not in outputs]
    ):
        note(f"Note: {path} holds a video's frames, so its folders are not read: {some_of(inner)}.")
    pictures, videos = (Folder(path, kinds, outputs, nested=nested) for kinds in (PICTURES, VIDEO_FILES))
    if not (pictures.files or videos.files):
        raise BadFile(path, "holds no pictures and no videos; check the path")
    for name, files in videos.files.items():
        yield from (Source(file, "videos", _joined(top, name), _joined(top, name)) for file in files)
    if stills:
        for name, files in pictures.files.items():
            yield from (Source(file, "stills", _joined(top, name), top, shares_folder=True) for file in files)
        return
    for folder, frames in pictures.by_video().items():
        (name, (file, *twins)), *others = frames.items()
        if others or twins or stills is False:
            yield Source(file.parent, "videos", _joined(top, folder), _joined(top, folder))
        else:
            yield Source(file, "stills", _joined(top, name), _joined(top, folder))


def _joined(*names: str) -> str:
    return "/".join(PurePosixPath(*names).parts)
