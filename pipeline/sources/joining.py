"""The one join of label entries with images: by their longest common path, never across unlike folders."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from pipeline.sources.folders import portable

_DEEPEST = 64  # parts of an entry's path that are compared

_Parts = tuple[str, ...]


def join(
    images: Collection[str], names: Sequence[str], root: Path, labels_root: Path
) -> dict[str, list[int]]:
    """Returns, for each image that has any, the places in `names` of the entries that fit it best.

    `images` are paths from `root`. Tools write an entry's path from other roots, so one of the two paths
    need only end in the other. What an entry has in front of its image's path is its lead.
    """
    found: dict[str, list[int]] = defaultdict(list)
    others: list[int] = []
    for place, name in enumerate(names):
        (found[name] if name in images else others).append(place)
    if not others:
        return dict(found)

    folders = {folder for image in images for folder in image.split("/")[:-1]}
    agreement = cache(lambda lead: _agreement(lead, Path(os.path.normpath(root.absolute())), folders))
    ending_in = {} if found else _by_ending(images, portable(labels_root.resolve().name), folders)
    fits = []  # (image, place, the parts that they share, lead)
    for place in others:
        parts = tuple(part for part in names[place].split("/")[-_DEEPEST:] if part not in ("", ".", ".."))
        start = next((at for at in range(len(parts)) if "/".join(parts[at:]) in images), None)
        if start is None:
            fits += [(image, place, len(parts), parts[:0]) for image in ending_in.get(parts, ())]
        elif agreement(parts[:start]) is not None:
            fits.append(("/".join(parts[start:]), place, len(parts) - start, parts[:start]))

    # A lead that is not the root's own path may still stand for it, unless other entries show otherwise:
    # theirs agrees further with the root, or is the start of this one, which then names a subfolder.
    leads = {lead for *_, lead in fits} | ({()} if found else set())
    deepest = max((agreement(lead) or 0 for lead in leads), default=0)
    best = {image: (image.count("/") + 1, True) for image in found}
    for image, place, shared, lead in fits:
        rank = (shared, agreement(lead) == len(lead))
        if rank[1] or (agreement(lead) == deepest and leads.isdisjoint(lead[:n] for n in range(len(lead)))):
            if rank > best.get(image, (0, False)):
                best[image], found[image] = rank, []
            if rank == best[image]:
                found[image].append(place)
    return dict(found)


def _agreement(lead: _Parts, root: Path, folders: Collection[str]) -> int | None:
    """Counts the last folders of `lead` that are the root's own, or returns None if it names another one."""
    own, shared = tuple(map(portable, root.parts[1:])), 0
    while shared < min(len(lead), len(own)) and lead[-1 - shared] == own[-1 - shared]:
        shared += 1
    if shared in (len(lead), len(own)):
        return shared
    other = root.parents[shared].joinpath(*lead[-1 - shared :])
    if os.path.isdir(other):  # noqa: PTH112, since pathlib raises for a name that is too long
        return shared if other.samefile(root) else None
    return None if not shared and lead[-1] in folders else shared


def _by_ending(
    images: Collection[str], labels_folder: str, folders: Collection[str]
) -> dict[_Parts, list[str]]:
    """Lists the images by each ending of their paths. Labels in `train/` are only for images in `train/`."""
    ending_in: dict[_Parts, list[str]] = defaultdict(list)
    for image in images:
        parts = tuple(image.split("/"))
        for start in range(1, len(parts)):
            if labels_folder not in folders or labels_folder in parts[:start]:
                ending_in[parts[start:]].append(image)
    # A few are enough to show that an entry is ambiguous, and all would take quadratic time.
    return {ending: fitting[:10] for ending, fitting in ending_in.items()}
