"""What every command shares: argument types, notes, and how a failure reaches the user."""

import errno
import math
import re
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from pipeline.errors import UserError
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.files import is_system_file
from pipeline.shardset.limits import DEFAULT_CACHE_GB
from pipeline.shardset.urls import is_url

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_urls(message))


def without_urls(message: str) -> str:
    """argparse quotes the words that it does not know, and a URL among them may hold a password."""
    return re.sub(r"[\w+]+://.*", "<URL>", message, flags=re.DOTALL)


def run(command: Callable[[], None]) -> None:
    quieten_pillow()
    try:
        command()
    except (UserError, ShardSetError) as error:
        sys.exit(printable(f"error: {error}"))
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        sys.exit(f"error: {error}. {remedy}, then run the command again.")
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(130)


def quieten_pillow() -> None:
    """It warns of odd metadata, and of sizes that we limit ourselves. `catch_warnings` is not for threads."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Names come from other people's sets, and must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda control: ascii(control[0]).strip("'"), text)


def progress_bar(total: int | None, unit: str, done: int = 0) -> "tqdm[NoReturn]":
    # A log file gets a line now and then, not ten a second.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
        dynamic_ncols=True,
    )


def path(text: str) -> Path:
    """Expands `~` itself, because make passes it on quoted."""
    if is_url(text):
        raise ArgumentTypeError("this takes a local path, not a URL")
    return Path(text).expanduser()


def refuse_used(out: Path) -> None:
    if out.exists() and not all(is_system_file(entry.name) for entry in out.iterdir()):
        raise UserError(f"{out} is not empty. Give --out a new folder, so that nothing is overwritten.")


def at_least(least: int, most: float = math.inf) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        if int(text) > most:
            raise ArgumentTypeError(f"{text} is over the limit of {most:,}")
        return int(text)

    return whole_number


def gigabytes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def ratio(text: str) -> list[Fraction]:
    try:
        terms = [float(term) for term in text.split(":")]
    except ValueError:
        terms = []
    if not terms or not all(0 < term < math.inf for term in terms):
        raise ArgumentTypeError(f"{text!r} is not a ratio of positive numbers, such as 1:3")
    return [Fraction(str(term)) for term in terms]


def add_cache_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("cache, for sets at a URL").add_argument
    add("--cache-dir", type=path, metavar="DIR", help="(default: flowshards in your cache folder)")
    add("--cache-size", type=gigabytes, default=DEFAULT_CACHE_GB, metavar="GB", help="(default: %(default)s)")


def add_device(add: Callable[..., object]) -> None:
    add("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")


def add_precision(add: Callable[..., object]) -> None:
    add("--precision", choices=PRECISIONS, default="auto", help="of the network's layers (default: auto)")


def add_hardware_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add_device(add)
    add_precision(add)
    add(
        "--workers",
        type=at_least(0),
        metavar="N",
        help="loader processes (default: up to 8 on a GPU, else 0)",
    )
