"""Hashing files, locking folders, and giving files their final name only once they are whole."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.common.errors import UserError

SCRATCH = ".unfinished"
_LOCK = ".lock"
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found"}


def is_system_file(name: str) -> bool:
    """Whether a name is one that file managers and archivers leave in folders unasked."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def refuse_used(out: Path) -> None:
    """Refuses an output folder that already holds files."""
    if out.exists() and not all(is_system_file(entry.name) for entry in out.iterdir()):
        raise UserError(f"{out} is not empty. Give --out a new folder, so that nothing is overwritten.")


def sha256_of(path: Path) -> str:
    """Returns a file's SHA-256 in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates and locks a folder, or refuses if another process holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another command is writing to {folder}. Wait for it, or write elsewhere.") from None
    with held:
        yield


@contextmanager
def temporary_in(scratch: Path) -> Iterator[Path]:
    """Yields a free path in `scratch`. Its file is removed afterwards, unless `commit` moved it."""
    temporary = scratch / f".{uuid.uuid4().hex}.draft"
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def commit(temporary: Path, final: Path) -> None:
    """Flushes a finished file to disk, and gives it its final name atomically."""
    with temporary.open("rb") as stream:
        os.fsync(stream.fileno())
    temporary.replace(final)


def write_atomically(final: Path, data: bytes, scratch: Path) -> None:
    """Writes a file by way of `scratch`, so that it is never seen half-written."""
    with temporary_in(scratch) as temporary:
        temporary.write_bytes(data)
        commit(temporary, final)
