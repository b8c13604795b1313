"""Turns SIGTERM and Ctrl-C into a request, which a run answers between two steps."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 1  # a launcher may pass on a signal that its whole process group already got


class StopRequest:
    """True once SIGTERM or Ctrl-C has come."""

    def __init__(self) -> None:
        self.signal = 0
        self._since = 0.0

    def __bool__(self) -> bool:
        return self.signal != 0

    def receive(self, number: int, _frame: object) -> None:
        """Handles a signal. A second Ctrl-C interrupts at once."""
        if not self:
            self.signal, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def defer_signals() -> Iterator[StopRequest]:
    """Yields a `StopRequest` that takes the place of both signals' handlers."""
    request = StopRequest()
    before = {number: signal.signal(number, request.receive) for number in _SIGNALS}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
