"""Labels with one text file for each image. Each format is a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.sources.labels import Annotations
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.options import Reading
from pipeline.sources.labels.regions import is_chosen, refuse_unknown_classes
from pipeline.sources.pictures import BadFile, Picture


@dataclass(frozen=True)
class Sidecar(ABC):
    """A `Label` that is read once in planning, for its classes, and again by the worker that draws it."""

    path: Path
    reading: Reading

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    @property
    def settings(self) -> object:
        return None

    @abstractmethod
    def classes(self) -> Collection[tuple[str, ...]]:
        """Returns the classes of its regions, each by all its names."""

    @abstractmethod
    def mask(self, image: Picture) -> Mask: ...


def keep_chosen(sidecars: Mapping[str, Sidecar], folder: Path, declared: Collection[str] = ()) -> Annotations:
    """Returns those that have a region of a chosen class, and the faults of those that cannot be read."""
    found, known = Annotations({}, []), set(declared)
    for name, sidecar in sidecars.items():
        try:
            classes = sidecar.classes()
        except BadFile as fault:
            found.labels[name] = fault
            continue
        known.update(*classes)
        if any(is_chosen(sidecar.reading, *names) for names in classes):
            found.labels[name] = sidecar
    refuse_unknown_classes(sidecar.reading, known, folder)
    return found
