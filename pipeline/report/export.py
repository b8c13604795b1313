"""Writes a set as the folders that DepthFlow's authors, and much other research code, read."""

import shutil
import unicodedata
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from pipeline.common.files import SCRATCH, locked, refuse_used
from pipeline.shardset.reader import LocatedPart, ShardSet
from pipeline.shardset.schema import FLOW, IMAGE, MASK, sample_key

_FOLDERS = {IMAGE: ("JPEGImages", ".jpg"), FLOW: ("JPEGFlows", ".jpg"), MASK: ("Annotations", ".png")}
_LONGEST_NAME = 250  # bytes, before the extension


def export_set(shard_set: ShardSet, out: Path, on_progress: Callable[[int], object]) -> None:
    """Writes the labelled samples as folders. Others would shift the pairing by sorted names."""
    refuse_used(out)
    with locked(out):
        scratch = out / SCRATCH
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            for located in shard_set.located:
                _export_part(
                    located, scratch / located.part.name if shard_set.parts[1:] else scratch, on_progress
                )
            for folder in list(scratch.iterdir()):
                folder.rename(out / folder.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _export_part(located: LocatedPart, root: Path, on_progress: Callable[[int], object]) -> None:
    taken: set[str] = set()
    for shard in located.shards():
        for entry in shard.labelled:
            source = shard.info(entry).source
            # A second dot could sort `a.k.jpg` after `a.jpg`, but `a.k.png` before `a.png`.
            stem = PurePosixPath(source).stem.replace(".", "_")
            folder = f"{entry.video}/" if entry.video else ""
            if _folded(folder + stem) in taken or len(stem.encode()) > _LONGEST_NAME:
                stem = sample_key(source)
            taken.add(_folded(folder + stem))
            for member, (top, extension) in _FOLDERS.items():
                (root / top / folder).mkdir(parents=True, exist_ok=True)
                with (root / top / f"{folder}{stem}{extension}").open("xb") as file:
                    file.write(shard.read(entry, member))
            on_progress(1)


def _folded(name: str) -> str:
    """As a file system that ignores case sees it."""
    return unicodedata.normalize("NFC", name).casefold()
