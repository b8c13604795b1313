"""Lists the pictures under a folder by name, in the order that people number them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from pipeline.common.errors import UserError
from pipeline.common.files import is_system_file
from pipeline.common.outputs import RECORD
from pipeline.sources.pictures import BadFile

LOSSY = {".jpg", ".jpeg", ".jfif", ".avif", ".heic", ".heif"}
PICTURES = LOSSY | {".png", ".webp", ".bmp", ".tif", ".tiff", ".apng", ".gif", ".ppm", ".pgm", ".pbm"}
DEPTH_MAPS = PICTURES | {".npy", ".pfm"}
FLOW_FILES = PICTURES | {".npy", ".flo"}
_CONTAINERS = "mp4 m4v mov qt 3gp 3g2 mkv webm avi mpg mpeg vob mts m2ts ts wmv asf flv f4v ogv y4m"
VIDEO_FILES = {f".{extension}" for extension in _CONTAINERS.split()}

Files = dict[str, list[Path]]  # by name


def portable(name: str) -> str:
    """Returns a file name as the same valid text on every system."""
    text = os.fsencode(name).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text).replace("\\", "%")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


class Folder:
    """The files under a folder. A file's name is its relative path with no extension."""

    def __init__(
        self,
        path: Path,
        extensions: Collection[str] = PICTURES,
        without: Collection[Path] = (),
        *,
        nested: bool = True,
        skip_outputs: bool = False,
    ) -> None:
        """Leaves out the subfolders in `without`, and with `skip_outputs` those that a command wrote."""
        if not path.is_dir():
            raise UserError(f"There is no folder {path}. Check the path.")
        self.path = path
        files: dict[str, list[Path]] = defaultdict(list)
        closed = {other.resolve() for other in without}
        for prefix, file in _walk(path.absolute(), "", closed, nested, skip_outputs):
            if file.suffix.lower() in extensions:
                files[prefix + portable(file.stem)].append(file)
        self.files = {name: sorted(files[name]) for name in sorted(files, key=natural_order)}

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def find(self, name: str) -> Path:
        """Returns the one file of this name."""
        return one_of(self.files[name])

    def by_video(self) -> dict[str, Files]:
        """Returns the files of each folder that holds any; the top folder itself is `.`."""
        return by_folder(self.files)


def by_folder(files: Files) -> dict[str, Files]:
    """Groups files by the folder in their names, which is `.` where they have none."""
    folders: dict[str, Files] = defaultdict(dict)
    for name, twins in files.items():
        folders[name.rpartition("/")[0] or "."][name] = twins
    return dict(folders)


def one_of(twins: list[Path]) -> Path:
    """Chooses among files of one name. Old archives hold JPEG twins of their PNG masks, so lossless wins."""
    files = [file for file in twins if file.suffix.lower() not in LOSSY] or twins
    if files[1:]:
        raise BadFile(files[0], f"has a twin with the extension {files[1].suffix}; remove one")
    return files[0]


def read_video_list(path: Path) -> list[str]:
    """Reads a split list, with a video on each line or a frame's path as in DAVIS 2016."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    names = (
        PurePosixPath(line).parent.name if PurePosixPath(line).suffix.lower() in PICTURES else line
        for line in lines
        if line
    )
    videos = list(dict.fromkeys(map(portable, names)))
    if not videos:
        raise UserError(f"{path} names no video. List one on each line.")
    return videos


def _walk(
    folder: Path, prefix: str, closed: set[Path], nested: bool, skip_outputs: bool
) -> Iterator[tuple[str, Path]]:
    closed = closed | {folder.resolve()}  # links are followed, but never round a loop
    for entry in list(os.scandir(folder)):
        if is_system_file(entry.name):
            continue
        path = folder / entry.name
        if not entry.is_dir():
            yield prefix, path
        elif nested and path.resolve() not in closed and not (skip_outputs and (path / RECORD).exists()):
            yield from _walk(path, f"{prefix}{portable(entry.name)}/", closed, nested, skip_outputs)
