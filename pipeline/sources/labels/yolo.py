"""YOLO's labels: on each line a class, then a polygon or a box in shares of the image's sides."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from pipeline.common.errors import first_line
from pipeline.shardset.limits import MB
from pipeline.sources.labels.regions import Regions
from pipeline.sources.labels.sidecar import Sidecar
from pipeline.sources.labels.text_files import MAX_LABEL_BYTES, TOO_DEEP, read_text
from pipeline.sources.pictures import BadFile, Picture

_CLASS_FILES = ("data.yaml", "dataset.yaml", "data.yml", "classes.txt", "obj.names")


class YoloLabel(Sidecar):
    """The chosen classes' polygons and boxes."""

    def contents(self) -> Iterable[tuple[str, bool]]:
        return [(class_id, len(numbers) == 4) for class_id, numbers in self._rows()]

    def regions(self, image: Picture) -> Regions:
        canvas = self.canvas(image)
        rows = [numbers for class_id, numbers in self._rows() if class_id in self.chosen]
        mask = canvas.draw([[[*row]] for row in rows if len(row) > 4], canvas.size)
        boxes = (row for row in rows if len(row) == 4)
        corners = ([x - w / 2, y - h / 2, x + w / 2, y + h / 2] for x, y, w, h in boxes)
        return canvas.upright(mask, [canvas.points(each, canvas.size) for each in corners])

    def _rows(self) -> list[tuple[str, list[float]]]:
        rows = []
        for place, line in enumerate(read_text(self.path, MAX_LABEL_BYTES).splitlines(), 1):
            if not line.strip():
                continue
            try:
                first, *numbers = map(float, line.split())
                if not first.is_integer():
                    raise ValueError
            except ValueError:
                raise BadFile(
                    self.path, f"is not a class id and numbers between spaces on line {place}; mend it"
                ) from None
            numbers = (
                numbers[:4] if len(numbers) == 5 else numbers
            )  # a box may end in a confidence or a track
            is_shape = len(numbers) >= 4 and len(numbers) % 2 == 0 and all(-0.1 < x < 1.1 for x in numbers)
            if (class_id := str(int(first))) in self.chosen and not is_shape:
                raise BadFile(
                    self.path,
                    f"has neither a polygon nor a box on line {place}, as pairs from 0 to 1; mend it",
                )
            rows.append((class_id, numbers))
        return rows


def class_names(labels: Path) -> dict[str, str]:
    """Returns the names by id, from a `data.yaml` or the like in this folder or up to two above it."""
    folders = [labels.resolve(), *labels.resolve().parents[:2]]
    files = filter(Path.is_file, (folder / name for folder in folders for name in _CLASS_FILES))
    return next(filter(None, map(_names_in, files)), {})


def _names_in(file: Path) -> dict[str, str]:
    text = read_text(file, MB)
    try:
        # BaseLoader makes only strings, so that a class called `no` or `1.0` keeps its name.
        is_yaml = file.suffix in (".yaml", ".yml")
        content = yaml.load(text, yaml.BaseLoader) or {} if is_yaml else {"names": text.splitlines()}
        if "kpt_shape" in content:
            raise BadFile(
                file, "is for YOLO pose, whose keypoints are no outlines. Export segmentation labels."
            )
        names = content.get("names") or []
        if isinstance(names, str):
            raise TypeError("`names` is not a list")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {str(number): name.strip() for number, name in pairs}
    except RecursionError:
        raise BadFile(file, TOO_DEEP) from None
    except (TypeError, AttributeError, yaml.YAMLError) as error:
        raise BadFile(file, f"does not list class `names` ({first_line(error)}); export it again") from None
