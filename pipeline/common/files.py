"""Hashing files, locking folders, and giving files their final name only once they are whole."""

import errno
import hashlib
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from pipeline.common.errors import UserError

SCRATCH = ".unfinished"
LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
_POLL_SECONDS = 0.01
_MARKER_SECONDS = 600  # to wait for a marker file, whose owner may have died on another machine
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found"}


def is_system_file(name: str) -> bool:
    """Whether a name is one that file managers and archivers leave in folders unasked."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def sha256_of(path: Path) -> str:
    """Returns a file's SHA-256 in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def text_hash(value: object) -> str:
    """Hashes a value by its text."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def stamp_of(path: Path) -> tuple[int, ...]:
    """Returns what changes whenever a file is written, even if its time is set back."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def acquire_lock(file: Path, refusal: str | None = None) -> AbstractContextManager[object]:
    """Takes a lock, until the result is exited. If another holds it, raises `refusal`, or with none, waits.

    On a file system without locks, such as NFS without its lock daemon, a marker file stands in.
    """
    try:
        native = FileLock(file, fallback_to_soft=False, preserve_lock_file=True)
        return native.acquire(blocking=not refusal, poll_interval=_POLL_SECONDS)
    except Timeout:
        raise UserError(refusal) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    file.touch()  # as a real lock does, which marks the folder as ours
    marker = SoftFileLock(f"{file}.held")
    try:
        return marker.acquire(0 if refusal else _MARKER_SECONDS, _POLL_SECONDS)
    except Timeout:
        raise UserError(
            f"{refusal or f'Another command has held {file} for too long.'}\n"
            f"This file system has no locks. If that command was killed, delete {marker.lock_file}."
        ) from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates and locks a folder, or refuses if another process holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    refusal = f"Another command is writing to {folder}. Wait for it, or write elsewhere."
    with acquire_lock(folder / LOCK, refusal):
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
    # Windows flushes only what is open for writing. Elsewhere the file may be a link to a read-only one.
    with temporary.open("r+b" if sys.platform == "win32" else "rb") as stream:
        os.fsync(stream.fileno())
    temporary.replace(final)


def write_atomically(final: Path, data: bytes, scratch: Path) -> None:
    """Writes a file by way of `scratch`, so that it is never seen half-written."""
    with temporary_in(scratch) as temporary:
        temporary.write_bytes(data)
        commit(temporary, final)
