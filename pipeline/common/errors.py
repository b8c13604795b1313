"""The error for a mistake that the user can fix, and help with wording it."""

from collections.abc import Sequence


class UserError(Exception):
    """A failure that the user can fix. Its message gives the cause and the remedy, with no traceback."""


def some_of(names: Sequence[object], most: int = 5) -> str:
    """Joins the first few names, and counts the rest."""
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def first_line(error: BaseException) -> str:
    """Returns the first line of a library's error, for quoting in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".:")[:300]


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a library's error means that memory ran out."""
    # torch, onnxruntime and OpenCV each raise a general error that only its text tells apart.
    signs = ("out of memory", "can't allocate memory", "failed to allocate")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)
