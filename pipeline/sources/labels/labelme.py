"""LabelMe's JSON: shapes, of which a later one covers an earlier one."""

import io
import math
from collections.abc import Collection

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.regions import check_size, is_chosen, read_json
from pipeline.sources.labels.sidecar import Sidecar
from pipeline.sources.pictures import BadFile, Picture

_IGNORED, _BACKGROUND = "__ignore__", "_background_"
_NO_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None  # a polygon, in old files
    mask: bytes | None = None  # a PNG of the box that the points span


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: int | None = None
    image_height: int | None = None


class LabelMeLabel(Sidecar):
    """Every shape that has an area. LabelMe shows photos upright, so it is drawn on those unless stated."""

    def classes(self) -> Collection[tuple[str, ...]]:
        labels = {shape.label for shape in self._read().shapes if shape.shape_type not in _NO_AREA}
        return [(label,) for label in labels - {_IGNORED, _BACKGROUND}]

    def mask(self, image: Picture) -> Mask:
        file = self._read()
        size = (file.image_width or image.image.width, file.image_height or image.image.height)
        check_size(self.path, size, image)
        canvas = Image.new("1", size)
        for shape in sorted(file.shapes, key=lambda shape: shape.label == _IGNORED):
            chosen = shape.label not in (_IGNORED, _BACKGROUND) and is_chosen(self.reading, shape.label)
            try:
                _draw(canvas, shape, int(chosen))
            except (ValueError, TypeError, OSError, OverflowError, Image.DecompressionBombError):
                raise BadFile(
                    self.path, f"has a {shape.shape_type or 'polygon'} that cannot be drawn"
                ) from None
        return image.line_up(np.asarray(canvas), self.path, 1, self.reading.drawn_on or "upright", "")

    def _read(self) -> _File:
        return read_json(self.path, _File, "LabelMe JSON")


def _draw(canvas: Image.Image, shape: _Shape, value: int) -> None:
    if shape.shape_type in _NO_AREA:
        return
    pen, (xs, ys) = ImageDraw.Draw(canvas), zip(*shape.points, strict=True)
    if max(map(abs, xs + ys)) > 10 * max(canvas.size):
        raise ValueError
    match shape.shape_type:
        case "polygon" | "oriented_rectangle" | "rotation" | None:
            pen.polygon(shape.points, value, value)
        case "rectangle":
            pen.rectangle((min(xs), min(ys), max(xs), max(ys)), value)
        case "circle":
            pen.circle(shape.points[0], math.dist(*shape.points), value)
        case "mask":
            patch = Image.open(io.BytesIO(shape.mask or b""), formats=["PNG"]).convert("L")
            canvas.paste(value, (int(min(xs)), int(min(ys))), patch.point(lambda level: 255 * (level > 0)))
        case _:
            raise ValueError
