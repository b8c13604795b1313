"""Writes a set as the folders that DepthFlow's authors, and much other research code, read."""

import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from pipeline.common.outputs import claim_folder
from pipeline.shardset.exported import IMAGES, record_places
from pipeline.shardset.privacy import refuse_members
from pipeline.shardset.reader import LocatedPart, ShardSet
from pipeline.shardset.schema import FLOW, IMAGE, MASK, sample_key

_FOLDERS = {IMAGE: (IMAGES, ".jpg"), FLOW: ("JPEGFlows", ".jpg"), MASK: ("Annotations", ".png")}
_LONGEST_NAME = 250  # bytes, before the extension


def export_set(shard_set: ShardSet, out: Path, on_progress: Callable[[int], object]) -> list[str]:
    """Writes the labelled samples as folders, and returns the videos that lack frames between theirs.

    Unlabelled frames would shift the pairing by sorted names.
    """
    with claim_folder(out, new=True) as folder:
        drafts, with_gaps = folder.scratch / "export", []
        shutil.rmtree(drafts, ignore_errors=True)  # of an export that was killed
        try:
            for located in shard_set.located:
                root = drafts / located.part.name if shard_set.parts[1:] else drafts
                with_gaps += _export_part(located, root, on_progress)
            finished = sorted(drafts.iterdir())
            folder.refuse_others(draft.name for draft in finished)
            for draft in finished:
                draft.rename(out / draft.name)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)
    return with_gaps


def _export_part(located: LocatedPart, root: Path, on_progress: Callable[[int], object]) -> list[str]:
    taken: set[str] = set()
    frames: dict[str, dict[str, int]] = defaultdict(dict)
    for shard in located.shards():
        for entry, members in zip(shard.entries, shard.read_all(shard.entries), strict=True):
            refuse_members(located, entry, members)
            if MASK not in members:
                continue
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
                    file.write(members.get(member) or shard.read(entry, member))
            if entry.video:
                frames[entry.video][f"{stem}.jpg"] = entry.frame or 0
            on_progress(1)
    with_gaps = [video for video, at in frames.items() if max(at.values()) - min(at.values()) >= len(at)]
    for video in with_gaps:
        record_places(root, video, frames[video])
    return with_gaps


def _folded(name: str) -> str:
    """As a file system that ignores case sees it."""
    return unicodedata.normalize("NFC", name).casefold()
