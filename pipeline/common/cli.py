"""What every command shares: option types, option groups, and how a failure reaches the user."""

import atexit
import errno
import gc
import math
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce
from pathlib import Path
from typing import Any

import click
from click import BadParameter, Choice, IntRange, option

from pipeline.common.console import note, printable
from pipeline.common.errors import UserError
from pipeline.common.urls import is_url, without_urls

SETTINGS = {"show_default": True, "help_option_names": ["-h", "--help"], "max_content_width": 110}
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
DEFAULT_CACHE_GB = 20
POSITIVE = IntRange(1)
_TRACEBACK = "FLOWSHARDS_TRACEBACK"

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def run(command: click.Command) -> None:
    """Runs a command. Failures that the user can fix end in a message, and not in a traceback."""
    quieten_pillow()
    atexit.register(gc.freeze)  # or the last half second goes on collecting torch's objects
    try:
        command.main(standalone_mode=False)
    except click.UsageError as error:
        click.UsageError(printable(without_urls(error.format_message())), error.ctx).show()
        sys.exit(error.exit_code)
    except (UserError, OSError, click.Abort) as error:
        if os.environ.get(_TRACEBACK) or isinstance(error.__cause__, EOFError):  # click's Abort hides that
            raise
        if isinstance(error, click.Abort):
            note("Interrupted.")
            sys.exit(130)
        sys.exit(printable(f"error: {error}{_remedy(error) if isinstance(error, OSError) else ''}"))


def _remedy(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ". Free some space, then run the command again."
    if isinstance(error, PermissionError):
        return ". Check the path's permissions, then run the command again."
    return f". Set {_TRACEBACK}=1 to see where this happened."


def quieten_pillow() -> None:
    """Silences Pillow's warnings of odd metadata, and of sizes that we limit ourselves."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def path(text: str | Path) -> Path:
    """Parses a local path. It expands `~` itself, because make passes that on quoted."""
    if is_url(text):
        raise BadParameter("this takes a local path, not a URL")
    return Path(text).expanduser()


def positive(text: str) -> float:
    """Parses a finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise BadParameter(f"{text!r} is not a positive number")
    return float(text)


def ratio(text: str) -> list[Fraction]:
    """Parses weights such as `1:3`."""
    try:
        return [Fraction(str(positive(term))) for term in text.split(":")]
    except (ValueError, BadParameter):
        raise BadParameter(f"{text!r} is not a ratio of positive numbers, such as 1:3") from None


def refuse_both(values: Mapping[str, Any], *pairs: str) -> None:
    """Refuses two options that exclude each other. Each pair is written as `--workers --scheduler`."""
    for one, other in map(str.split, pairs):
        if all(values[name[2:].replace("-", "_")] is not None for name in (one, other)):
            raise click.UsageError(f"{one} is not allowed with {other}.")


def group_of(*options: Decorator) -> Decorator:
    """Combines options into one decorator."""
    return lambda command: reduce(lambda decorated, each: each(decorated), reversed(options), command)


cache_options = group_of(
    option(
        "--cache-dir",
        type=path,
        metavar="DIR",
        show_default="your cache folder",
        help="For files from URLs.",
    ),
    option("--cache-size", type=positive, default=DEFAULT_CACHE_GB, metavar="GB"),
)
device_option = option("--device", default="auto", metavar="auto|cpu|cuda|cuda:N")
precision_option = option("--precision", type=Choice(PRECISIONS), default="auto")
hardware_options = group_of(
    device_option,
    precision_option,
    option("--workers", type=IntRange(0), show_default="up to 8 on a GPU, else 0", help="Loader processes."),
)
out_option = option("--out", type=path, required=True, metavar="DIR", help="A new folder.")
weights_option = option(
    "--weights", type=ratio, metavar="1:3", show_default="equal", help="One for each set."
)
