"""Running out of memory ends in a message, not in the kernel's kill."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from pipeline.common.errors import UserError, is_out_of_memory


@contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    """Turns running out of memory into a `UserError` with this remedy."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise UserError(f"Out of memory. {remedy}") from None
        raise


@contextmanager
def within_free_memory(processes: int) -> Iterator[None]:
    """Limits this process to its share of the free memory, so that a request fails before Linux kills it."""
    if not psutil.LINUX:
        yield
        return
    own = psutil.Process()
    soft, hard = own.rlimit(psutil.RLIMIT_DATA)
    most = (
        own.memory_info().data + (psutil.virtual_memory().available + psutil.swap_memory().free) // processes
    )
    own.rlimit(psutil.RLIMIT_DATA, (most if soft == psutil.RLIM_INFINITY else min(most, soft), hard))
    try:
        yield
    finally:
        own.rlimit(psutil.RLIMIT_DATA, (soft, hard))
