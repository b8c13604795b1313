"""Tables for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Returns CSV in UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    writer = csv.writer(text := io.StringIO())
    for row in (header, *rows):
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) else cell
            for cell in row
        )
    return text.getvalue().encode(errors="backslashreplace")
