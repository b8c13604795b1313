"""SA-1B's JSON: run-length masks with no classes."""

from collections.abc import Iterable

import msgspec

from pipeline.sources.labels.regions import Regions, Segmentation
from pipeline.sources.labels.sidecar import Sidecar
from pipeline.sources.labels.text_files import parse_regions, read_json
from pipeline.sources.pictures import Picture


class _Image(msgspec.Struct):
    width: int | None = None
    height: int | None = None


class _Annotation(msgspec.Struct):
    segmentation: Segmentation


class _File(msgspec.Struct):
    image: _Image
    annotations: msgspec.Raw


class Sa1bLabel(Sidecar):
    """The union of all an image's masks."""

    def contents(self) -> Iterable[tuple[str, bool]]:
        return [("", False) for _ in self._read()[1]]

    def regions(self, image: Picture) -> Regions:
        stated, annotations = self._read()
        canvas = self.canvas(image, (stated.width, stated.height) if stated.width and stated.height else None)
        return canvas.upright(canvas.draw([each.segmentation for each in annotations]))

    def _read(self) -> tuple[_Image, list[_Annotation]]:
        file = read_json(self.path, _File, "SA-1B JSON")
        return file.image, parse_regions(self.path, file.annotations, list[_Annotation], "SA-1B JSON")
