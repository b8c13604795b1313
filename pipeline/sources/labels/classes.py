"""Which classes of an annotation format are the object."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.common.errors import UserError, some_of
from pipeline.sources.labels.options import Reading


@dataclass(frozen=True)
class ChosenClasses:
    """A set of class ids: the listed ones, or all the others."""

    listed: tuple[str, ...]
    inverted: bool

    def __contains__(self, class_id: str) -> bool:
        return (class_id in self.listed) != self.inverted


def choose_classes(reading: Reading, names: Mapping[str, str]) -> ChosenClasses:
    """Resolves `--object` or `--background` by the classes' names by id. A name beats an equal id."""
    listed = [
        class_id
        for word in reading.object or reading.background
        for class_id in [each for each, name in names.items() if name == word] or [word]
    ]
    return ChosenClasses(tuple(sorted(listed)), inverted=not reading.object)


def refuse_unknown_classes(reading: Reading, known: Collection[str], where: Path) -> None:
    """Refuses a listed class that the labels lack, which is most likely misspelt."""
    if unknown := [name for name in (*reading.object, *reading.background) if name not in known]:
        names = sorted(name for name in known if not name.isdecimal()) or sorted(known)
        raise UserError(f"{where} has no class {unknown[0]!r}. It has: {some_of(names, 100) or 'none'}.")
