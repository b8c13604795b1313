"""Labels with one text file for each image. Each format is a subclass."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.sources.folders import Folder
from pipeline.sources.labels import Entry
from pipeline.sources.labels.classes import ChosenClasses, choose_classes, refuse_unknown_classes
from pipeline.sources.labels.options import Reading
from pipeline.sources.labels.regions import DrawnLabel
from pipeline.sources.pictures import BadFile


@dataclass(frozen=True)
class Sidecar(DrawnLabel):
    """A label that is read once in planning, for its classes, and again by the worker that draws it."""

    chosen: ChosenClasses

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    @property
    def settings(self) -> object:
        return self.chosen.listed

    @abstractmethod
    def contents(self) -> Iterable[tuple[str, bool]]:
        """Returns each region's class, and whether it is a box."""


def read_sidecars(
    kind: type[Sidecar], folder: Folder, reading: Reading, names: Mapping[str, str]
) -> Iterator[Entry]:
    """Yields an entry for each file. `names` are the classes' names by id, where the format has ids."""
    chosen, known, faults = choose_classes(reading, names), {*names, *names.values()}, 0
    for name, files in folder.files.items():
        for file in files:
            label = kind(file, reading.drawn_on, chosen)
            try:
                contents = set(label.contents())
            except BadFile as fault:
                faults += 1
                yield Entry(name, file, fault)
                continue
            known.update(each for each, _ in contents)
            is_box = [is_box for each, is_box in contents if each in chosen]
            yield Entry(name, file, label if is_box else None, any(is_box))
    if not faults:  # else the class may be in a file that cannot be read, which is the true cause
        refuse_unknown_classes(reading, known, folder.path)
