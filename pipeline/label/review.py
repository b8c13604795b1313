"""One self-contained page of the masks that SAM is least sure of."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline.common.threads import in_threads, usable_threads
from pipeline.label.frames import FrameReader
from pipeline.label.ledger import Judged, Verdict
from pipeline.label.plan import Unit
from pipeline.report.gallery import data_url
from pipeline.sources.pictures import BadFile, read_picture

PAGE = "review.html"
_SHOWN, _OF_ONE_VIDEO = 40, 4  # among the kept, and as many among the left out
_SIDE, _TINT = 320, (255, 0, 160)


def review_page(folder: Path, masks: Sequence[tuple[Unit, list[Judged]]], model: str, summary: str) -> str:
    """Returns the page for the masks of each unit."""
    candidates = [
        (_sureness(mask), number, mask)
        for number, (_, own) in enumerate(masks)
        for group in _groups(own)
        for mask in sorted(group, key=_sureness)[:_OF_ONE_VIDEO]
    ]
    kept, left_out = (group[:_SHOWN] for group in _groups([mask for *_, mask in sorted(candidates)]))
    shown = {mask.name for mask in (*kept, *left_out)}
    wanted = [(unit, chosen) for unit, own in masks if (chosen := [at for at in own if at.name in shown])]
    pictures: dict[str, Any] = {}
    for own in in_threads(lambda each: dict(_overlays(folder, *each)), wanted, usable_threads()):
        pictures |= own
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    sections = {"The least sure of those kept": kept, "The least sure of those left out": left_out}
    return templates.get_template(PAGE).render(
        name=folder.resolve().name, model=model, summary=summary, sections=sections, pictures=pictures
    )


def _groups(masks: Sequence[Judged]) -> tuple[list[Judged], list[Judged]]:
    made = [mask for mask in masks if mask.scores]
    return [at for at in made if at.verdict == Verdict.KEPT], [
        at for at in made if at.verdict != Verdict.KEPT
    ]


def _sureness(mask: Judged) -> float:
    return mask.scores.confidence * mask.scores.fill if mask.scores else 1


def _overlays(folder: Path, unit: Unit, masks: Sequence[Judged]) -> Iterator[tuple[str, str]]:
    files, reader = {mask.name: folder / mask.file for mask in masks}, FrameReader(unit)
    for index, item in enumerate(unit.frames):
        if item.name not in files:
            continue
        with suppress(BadFile):  # it was moved or spoilt meanwhile
            image = reader.read(index).image
            image.thumbnail((_SIDE, _SIDE))
            mask = read_picture(files[item.name]).image.convert("L").resize(image.size)
            image.paste(_TINT, mask=mask.point(lambda level: level // 2))
            yield item.name, data_url(image)
