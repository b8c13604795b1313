"""The options that say how labels are read."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from click import BadParameter, Choice, IntRange, option

from pipeline.common.cli import POSITIVE, group_of
from pipeline.sources.pictures import MadeOn

Encoding = Literal["auto", "threshold", "ids", "alpha", "on-white"]


@dataclass(frozen=True)
class Reading:
    """How to turn a label into a mask. `object` or `background` takes the place of the encoding."""

    encoding: Encoding = "auto"
    above: float | None = None  # a threshold other than a half, as a share of full scale
    object: tuple[str, ...] = ()  # ids, grey levels, #rrggbb colours or class names
    background: tuple[str, ...] = ()
    drawn_on: MadeOn | None = None


@dataclass(frozen=True, kw_only=True)
class LabelFileOptions:
    """The values of `label_file_options`. None leaves the choice to the manifest or the default."""

    mask_encoding: Encoding | None = None
    object: tuple[str, ...] | None = None
    background: tuple[str, ...] | None = None
    masks_drawn_on: MadeOn | None = None
    keep_empty: bool | None = None
    first_frame: int | None = None
    mask_every: int | None = None


def _parse_list(text: str) -> tuple[str, ...]:
    values = tuple(filter(None, re.split(r"\s*,\s*", text.strip())))
    if not values:
        raise BadParameter("give at least one value")
    return values


EXCLUSIVE_READINGS = ("--object --background", "--object --mask-encoding", "--background --mask-encoding")
reading_options = group_of(
    option("--mask-encoding", type=Choice(get_args(Encoding)), show_default="the manifest's, else auto"),
    option(
        "--object",
        type=_parse_list,
        metavar="LIST",
        help="Its ids, grey levels, #rrggbb colours or classes.",
    ),
    option("--background", type=_parse_list, metavar="LIST", help="Likewise; all else is the object."),
)
label_file_options = group_of(
    reading_options,
    option("--masks-drawn-on", type=Choice(get_args(MadeOn)), help="For photos and videos that are turned."),
    option("--first-frame", type=IntRange(0, 1), help="The number that masks give a video's first frame."),
    option("--mask-every", type=POSITIVE, metavar="N", help="A video file's masks count every Nth frame."),
    option("--keep-empty", is_flag=True, default=None, help="Keep images with no object as negatives."),
)
