"""Turns a library's failure with a user's model into a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.common.errors import UserError, first_line, is_out_of_memory


@contextmanager
def reported_as(failure: str, remedy: str) -> Iterator[None]:
    """Raises any error but a lack of memory as a `UserError`, since each library has errors of its own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        # jsonargparse wraps a model's own error, and its first line only names the class.
        cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
        raise UserError(f"{failure}: {first_line(cause)}.\n{remedy}") from error
