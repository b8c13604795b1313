"""The record beside an export's folders of where its frames lay in their videos.

Their names do not show it: labels on every tenth frame look like an evenly numbered video.
"""

from collections.abc import Collection
from pathlib import Path

from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from pipeline.shardset.errors import ShardSetError

IMAGES = "JPEGImages"
GAPS = ".gaps"  # has a folder for each video that lacks frames between its exported ones
_PLACES = TypeAdapter(dict[str, NonNegativeInt])


def record_places(root: Path, video: str, places: dict[str, int]) -> None:
    """Records each file's frame number, in the export whose `JPEGImages` lies in `root`."""
    (file := root / GAPS / video / "frames.json").parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(_PLACES.dump_json(places))


def exported_places(folder: Path, names: Collection[str]) -> dict[str, int] | None:
    """Returns the frame number of each file name, if `export` wrote them all into this folder with gaps."""
    folder = folder.resolve()
    for images in (parent for parent in folder.parents if parent.name == IMAGES):
        if (file := images.parent / GAPS / folder.relative_to(images) / "frames.json").is_file():
            try:
                places = _PLACES.validate_json(file.read_bytes())
            except ValidationError:
                raise ShardSetError(f"{file} is damaged. Export the set again.") from None
            return {name: places[name] for name in names} if places.keys() >= set(names) else None
    return None
