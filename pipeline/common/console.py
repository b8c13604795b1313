"""Console output: notes, tables and progress bars."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tabulate import tabulate
from tqdm import tqdm

# Control characters, line and paragraph separators, and the marks that change the direction of text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def note(message: str) -> None:
    """Prints to standard error, above any progress bar."""
    tqdm.write(printable(message), sys.stderr)


def one_line(text: str) -> str:
    """Escapes control characters, so that a name can neither steer the terminal nor forge a line."""
    return _CONTROLS.sub(lambda control: ascii(control[0]).strip("'"), text)


def printable(text: str) -> str:
    """Escapes control characters in a message of several lines, and keeps its newlines."""
    return "\n".join(map(one_line, text.split("\n")))


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = (), style: str = "plain") -> str:
    """Aligns text in columns, in one of tabulate's styles. Under a plain header, figures go to the right."""
    sides = ["left", *["right"] * (len(header) - 1)] if header and style == "plain" else None
    cells = [list(map(one_line, row)) for row in rows]
    return tabulate(cells, list(map(one_line, header)), style, disable_numparse=True, colalign=sides)


def progress_bar(total: int | None, unit: str, done: int = 0) -> "tqdm[NoReturn]":
    """Returns a progress bar. In a log file it writes a line now and then, not five a second."""
    return tqdm(
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        smoothing=0.05,
        dynamic_ncols=True,
    )
