"""One self-contained page of a set's facts, charts and samples."""

import base64
import io
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pipeline.motion import colour_wheel
from pipeline.report.facts import facts_of
from pipeline.report.survey import DIRECTIONS, Measured, Survey, survey
from pipeline.shardset.mix import estimator_notes
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import LocatedPart, ShardReader, ShardSet
from pipeline.shardset.schema import DEPTH, FLOW, IMAGE, MASK

_COLUMNS = {"Image": IMAGE, "Depth": DEPTH, "Flow": FLOW, "Mask": MASK}
_THUMBNAIL = (320, 240)


def gallery(shard_set: ShardSet, on_progress: Callable[[int], object]) -> str:
    """Returns a self-contained HTML page of a set's samples and charts."""
    templates = Environment(
        loader=PackageLoader("pipeline.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("gallery.html").render(
        name=shard_set.store.name,
        identity=shard_set.identity,
        notes=estimator_notes(shard_set.parts),
        sections=[
            _section(shard_set, located, survey(located, on_progress)) for located in shard_set.located
        ],
    )


def _section(shard_set: ShardSet, located: LocatedPart, found: Survey) -> dict[str, Any]:
    return {
        "part": located.part,
        "facts": facts_of(located.part, shard_set.listing),
        "surveyed": int(found.areas.sum()),
        "areas": found.areas.tolist(),
        "petals": _petals(found),
        "median_separation": median(found.separations) if found.separations else None,
        "examples": [_row(located, sample) for sample in found.examples],
        "worst": [_row(located, sample) for sample in found.worst],
    }


def _petals(found: Survey) -> list[dict[str, Any]]:
    """A rose in the wheel's own colours, so that it is also the flow pictures' key. Area shows the share."""
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    colours = colour_wheel(np.stack([np.cos(angles), np.sin(angles)], axis=-1))
    shares = found.directions / (found.directions.sum() or 1)
    radii = np.sqrt(shares / (shares.max() or 1))
    return [
        {
            "degrees": round(np.degrees(angle)),
            "colour": f"#{bytes(colour).hex()}",
            "share": share,
            "radius": radius,
        }
        for angle, colour, share, radius in zip(angles, colours, shares, radii, strict=True)
    ]


def _row(located: LocatedPart, sample: Measured) -> dict[str, Any]:
    reader, entry = ShardReader(located.store, sample.shard), sample.entry
    return {
        "source": reader.info(entry).source,
        "area": sample.area,
        "separation": sample.separation,
        "pictures": {
            title: data_url(picture_of(reader, entry, member))
            for title, member in _COLUMNS.items()
            if member in entry.members
        },
    }


def data_url(picture: Image.Image) -> str:
    """Returns a thumbnail for a page. It is made anew from the pixels, so that no metadata gets there."""
    small, stream = Image.fromarray(np.asarray(picture)), io.BytesIO()
    small.thumbnail(_THUMBNAIL)
    small.save(stream, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
