"""LabelMe's JSON: shapes, of which a later one covers an earlier one."""

import io
import math
from collections.abc import Iterable

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.regions import NO_PIXEL, Canvas, Regions, Size
from pipeline.sources.labels.sidecar import Sidecar
from pipeline.sources.labels.text_files import parse_regions, read_json
from pipeline.sources.pictures import BadFile, Picture

_IGNORED, _BACKGROUND = "__ignore__", "_background_"
_NO_AREA = ("point", "points", "line", "linestrip")
_BOXES = ("rectangle", "oriented_rectangle", "rotation")
_MOST_COVERED = 200  # times the image, by all the shapes' boxes together

_Window = tuple[slice, slice]


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # a polygon, in old files
    mask: bytes | None = None  # a PNG of the box that the points span


class _File(msgspec.Struct, rename="camel"):
    shapes: msgspec.Raw
    image_width: int | None = None
    image_height: int | None = None


class LabelMeLabel(Sidecar):
    """Every shape that has an area. LabelMe shows photos upright, so it is drawn on those unless stated."""

    def contents(self) -> Iterable[tuple[str, bool]]:
        shapes = (shape for shape in self._read()[1] if shape.label not in (_IGNORED, _BACKGROUND))
        return [(str(shape.label), shape.shape_type in _BOXES) for shape in shapes]

    def regions(self, image: Picture) -> Regions:
        size, shapes = self._read()
        canvas, boxes, drawn = self.canvas(image, size, "upright"), [], 0
        mask, covered, erased = np.zeros((3, *canvas.size[::-1]), bool)
        for shape in sorted(shapes, key=lambda shape: shape.label == _IGNORED)[::-1]:  # from the top down
            erases = shape.label in (_IGNORED, _BACKGROUND)
            is_chosen = not erases and str(shape.label) in self.chosen
            if shape.shape_type in _BOXES and not erases:
                boxes += [canvas.points(shape.points)] if is_chosen else []
                continue
            window, pixels = _draw(canvas, shape)
            if (drawn := drawn + pixels.size) > _MOST_COVERED * mask.size:
                raise BadFile(self.path, f"has shapes that span its image over {_MOST_COVERED} times")
            if not is_chosen:
                (erased if erases else covered)[window] |= pixels
                continue
            if not pixels.any():
                raise BadFile(self.path, NO_PIXEL)
            # Nobody outlines what cannot be seen, so a shape that others hide altogether lies on top.
            visible = pixels & ~covered[window]
            mask[window] |= (visible if visible.any() else pixels) & ~erased[window]
        return canvas.upright(mask, boxes[::-1])

    def _read(self) -> tuple[Size | None, list[_Shape]]:
        file = read_json(self.path, _File, "LabelMe JSON")
        shapes = parse_regions(self.path, file.shapes, list[_Shape], "LabelMe JSON")
        size = (file.image_width, file.image_height) if file.image_width and file.image_height else None
        return size, [shape for shape in shapes if shape.shape_type not in _NO_AREA]


def _draw(canvas: Canvas, shape: _Shape) -> tuple[_Window, Mask]:
    """Returns the rows and columns round a shape, and its pixels there."""
    points = canvas.points(shape.points)
    try:
        radius = math.dist(*points) if shape.shape_type == "circle" else 0
        spanned = points[:1] if radius else points
        ends = np.floor([spanned.min(0) - radius, spanned.max(0) + radius + 2]).astype(int)
        (left, top), (right, bottom) = ends.clip(0, canvas.size).tolist()
        patch, points = Image.new("1", (right - left, bottom - top)), points - (left, top)
        pen = ImageDraw.Draw(patch)
        match shape.shape_type:
            case "rectangle":
                pen.rectangle([*points.min(0), *points.max(0)], 1)
            case "polygon" | "oriented_rectangle" | "rotation" | None:
                if len(points) > 2:
                    pen.polygon(points.ravel().tolist(), 1, 1)
            case "circle":
                pen.circle(points[0].tolist(), radius, 1)
            case "mask":
                own = Image.open(io.BytesIO(shape.mask or b""), formats=["PNG"])
                if (own.size > np.add(canvas.size, 1)).any():
                    raise ValueError
                x, y = np.floor(points.min(0)).astype(int).tolist()
                patch.paste(1, (x, y), own.convert("L").point(lambda level: 255 * (level > 0)))
            case _:
                raise ValueError
    except (ValueError, TypeError, OSError, SyntaxError, Image.DecompressionBombError):
        raise BadFile(canvas.path, f"has a {shape.shape_type or 'polygon'} that cannot be drawn") from None
    return np.s_[top:bottom, left:right], np.asarray(patch.convert("L")) > 0
