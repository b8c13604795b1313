"""The options that say how labels are read."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from click import BadParameter, Choice, option

from pipeline.common.cli import group_of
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
