"""The demo's closing picture: image, depth, flow, truth and predictions, side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pipeline.motion import quantise_depth
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import FLOW, IMAGE, MASK

Row = list[Image.Image]

COLUMNS = ("image", "depth", "flow", "truth", "DepthFlow", "TSANet")
_GAP, _TOP, _LEFT = 4, 26, 104


def sample_row(shards: Path, scenes: Path, predictions: Sequence[Path], name: str) -> Row:
    shard = next(ShardSet(shards).located[0].shards())
    entry = next(entry for entry in shard.entries if shard.info(entry).source == f"{name}.jpg")
    image, flow, truth = (picture_of(shard, entry, member) for member in (IMAGE, FLOW, MASK))
    depth = Image.fromarray(quantise_depth(np.asarray(Image.open(scenes / "depth" / f"{name}.png"))))
    return [image, depth, flow, truth, *(Image.open(folder / f"{name}.png") for folder in predictions)]


def draw(rows: Sequence[tuple[str, Row]], columns: Sequence[str]) -> Image.Image:
    """Lays out captioned rows of pictures of one size, under the columns' titles."""
    cells = rows[0][1]
    width, height = cells[0].size
    left = _LEFT if any(caption for caption, _ in rows) else 0
    sheet = Image.new(
        "RGB", (left + len(cells) * (width + _GAP), _TOP + len(rows) * (height + _GAP)), "white"
    )
    pen = ImageDraw.Draw(sheet)
    for column, title in enumerate(columns):
        pen.text(
            (left + column * (width + _GAP) + width / 2, _TOP / 2), title, "black", anchor="mm", font_size=15
        )
    for number, (caption, row) in enumerate(rows):
        top = _TOP + number * (height + _GAP)
        pen.text((left / 2, top + height / 2), caption, "black", anchor="mm", align="center", font_size=16)
        for column, cell in enumerate(row):
            sheet.paste(cell, (left + column * (width + _GAP), top))
    return sheet
