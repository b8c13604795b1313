"""SA-1B's JSON: run-length masks with no classes."""

from collections.abc import Collection

import msgspec

from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.regions import Segmentation, check_size, draw, read_json
from pipeline.sources.labels.sidecar import Sidecar
from pipeline.sources.pictures import Picture


class _Image(msgspec.Struct):
    width: int
    height: int


class _Annotation(msgspec.Struct):
    segmentation: Segmentation


class _File(msgspec.Struct):
    image: _Image
    annotations: list[_Annotation]


class Sa1bLabel(Sidecar):
    """The union of all an image's masks."""

    def classes(self) -> Collection[tuple[str, ...]]:
        return [()] if self._read().annotations else []

    def mask(self, image: Picture) -> Mask:
        file = self._read()
        check_size(self.path, size := (file.image.width, file.image.height), image)
        mask = draw(self.path, [each.segmentation for each in file.annotations], size)
        return image.line_up(mask, self.path, 1, self.reading.drawn_on, "--masks-drawn-on")

    def _read(self) -> _File:
        return read_json(self.path, _File, "SA-1B JSON")
