"""YOLO's segmentation labels: on each line a class, then a polygon in shares of the image's sides."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from pipeline.common.errors import first_line
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.regions import BOXES_ALONE, draw, is_chosen
from pipeline.sources.labels.sidecar import Sidecar
from pipeline.sources.pictures import BadFile, Picture


@dataclass(frozen=True)
class YoloLabel(Sidecar):
    """The union of the chosen classes' polygons."""

    names: Mapping[str, str]  # by class id

    @property
    def settings(self) -> object:
        return [number for number, name in self.names.items() if is_chosen(self.reading, number, name)]

    def classes(self) -> Collection[tuple[str, ...]]:
        return {names for names, _ in self._rows()}

    def mask(self, image: Picture) -> Mask:
        drawn_on, size = self.reading.drawn_on, image.image.size
        if image.orientation != 1 and not drawn_on:  # shares of the sides fit either way
            raise BadFile(self.path, "may fit its photo as stored, or upright; give --masks-drawn-on")
        size = size[::-1] if drawn_on == "stored" and image.orientation > 4 else size
        chosen = (points for names, points in self._rows() if is_chosen(self.reading, *names))
        mask = draw(
            self.path, [[(np.reshape(points, (-1, 2)) * size).ravel().tolist()] for points in chosen], size
        )
        return image.line_up(mask, self.path, 1, drawn_on, "--masks-drawn-on")

    def _rows(self) -> list[tuple[tuple[str, ...], list[float]]]:
        try:
            lines = self.path.read_text(encoding="utf-8-sig").splitlines()
            rows = [list(map(float, line.split())) for line in lines if line.strip()]
        except (OSError, ValueError):
            raise BadFile(
                self.path, "is not UTF-8 lines of numbers between spaces; export it again"
            ) from None
        for number, *points in rows:
            if len(points) == 4:
                raise BadFile(self.path, BOXES_ALONE)
            if (
                not number.is_integer()
                or len(points) % 2
                or len(points) < 6
                or not all(-0.1 < x < 1.1 for x in points)
            ):
                raise BadFile(
                    self.path, "has a line that is not a class and three or more points from 0 to 1"
                )
        return [((key := str(int(number)), self.names.get(key, key)), points) for number, *points in rows]


def class_names(labels: Path) -> dict[str, str]:
    """Returns the names by id, from a `data.yaml` or `classes.txt` in this folder or up to two above it."""
    folders = [labels.resolve(), *labels.resolve().parents[:2]]
    candidates = (
        folder / name for folder in folders for name in ("data.yaml", "dataset.yaml", "classes.txt")
    )
    if (file := next(filter(Path.is_file, candidates), None)) is None:
        return {}
    try:
        text = file.read_text(encoding="utf-8-sig")
        # BaseLoader makes only strings, so that a class called `no` or `1.0` keeps its name.
        names = text.splitlines() if file.suffix == ".txt" else yaml.load(text, yaml.BaseLoader)["names"]
        pairs = names.items() if isinstance(names, dict) else enumerate([*names])
        return {str(number): name.strip() for number, name in pairs}
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise BadFile(
            file, f"does not list class `names` in UTF-8 ({first_line(error)}); export it again"
        ) from None
