"""Remote files on the local disk, by SHA-256, within a size that all processes keep to together."""

import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from platformdirs import user_cache_path

from pipeline.common.cli import DEFAULT_CACHE_GB
from pipeline.common.files import acquire_lock
from pipeline.shardset.storage.errors import StorageError
from pipeline.shardset.storage.stores import StoredFile

# A file used this lately makes way for no other. Else a small cache would fetch a file for each read.
IN_USE_SECONDS = 30
_POLL_SECONDS = 0.01
_OUR_NAMES = re.compile(r"[0-9a-f]{64}\.(shard|arriving)")


@dataclass(frozen=True)
class Cache:
    """A folder of remote files, with least-recently-used eviction."""

    folder: Path
    size: int

    @classmethod
    def of(cls, folder: str | Path | None = None, gigabytes: float = DEFAULT_CACHE_GB) -> Self:
        """Returns the cache of `--cache-dir` and `--cache-size`."""
        where = Path(folder).expanduser().absolute() if folder else user_cache_path("flowshards")
        return cls(where, round(gigabytes * 10**9))

    def open(
        self, file: StoredFile, fetch: Callable[[BinaryIO], None], *, insist: bool = False
    ) -> BinaryIO | None:
        """Opens a file, after fetching it if need be. None if only files in use could make room.

        A stream stays readable when its file is evicted.
        """
        if insist and file.size > self.size:
            raise StorageError(
                f"The file {file.name} takes {file.size / 10**9:.3g} GB, more than the whole cache, and its "
                "server does not send parts of files. Raise --cache-size."
            )
        if stream := self._held(file):
            return stream
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files may be behind a password
        with self._lock(file.sha256[:2]):
            return self._held(file) or self._admit(file, fetch, insist)

    def keep(self, file: StoredFile) -> bool:
        """Marks a file as in use, if it is here."""
        try:
            os.utime(self._path(file))
        except FileNotFoundError:
            return False
        except PermissionError:  # another user fetched it
            pass
        return True

    def drop(self, file: StoredFile) -> None:
        """Evicts a file."""
        _evict(self._path(file))

    def _held(self, file: StoredFile) -> BinaryIO | None:
        with suppress(FileNotFoundError):
            if self.keep(file):
                return self._path(file).open("rb")
        return None

    def _admit(self, file: StoredFile, fetch: Callable[[BinaryIO], None], insist: bool) -> BinaryIO | None:
        arriving = self._path(file).with_suffix(".arriving")
        while not (stream := self._reserve(arriving, file.size, insist)):
            if not insist:
                return None
            time.sleep(_POLL_SECONDS)
        try:
            fetch(stream)
            stream.flush()
            with self._lock("room"), suppress(FileNotFoundError):  # evicted while it stalled
                if sys.platform == "win32":  # which renames no open file
                    stream.close()
                    return arriving.replace(self._path(file)).open("rb")
                arriving.replace(self._path(file))
        except BaseException:
            with suppress(OSError):  # on a full disk, closing fails as the writing did
                stream.close()
            arriving.unlink(missing_ok=True)
            raise
        return stream

    def _reserve(self, arriving: Path, size: int, insist: bool) -> BinaryIO | None:
        """The file has its full size from the start, so that other processes count it."""
        with self._lock("room"):
            arriving.unlink(missing_ok=True)  # of a process that was killed
            if not self._make_room(size, insist):
                return None
            stream = arriving.open("w+b")
            stream.truncate(size)
            return stream

    def _make_room(self, size: int, insist: bool) -> bool:
        held = []
        for name in filter(_OUR_NAMES.fullmatch, os.listdir(self.folder)):  # noqa: PTH208
            with suppress(FileNotFoundError):
                status = (self.folder / name).stat()
                held.append((status.st_mtime, status.st_size, name))
        excess = sum(taken for _, taken, _ in held) + size - self.size
        idle_since, evicted = time.time() - IN_USE_SECONDS, []
        for used, taken, name in sorted(held):
            if excess > 0 and (used < idle_since or (insist and name.endswith(".shard"))):
                evicted.append(name)
                excess -= taken
        if excess > 0:
            return False
        for name in evicted:
            _evict(self.folder / name)
        return True

    def _path(self, file: StoredFile) -> Path:
        return self.folder / f"{file.sha256}.shard"

    def _lock(self, name: str) -> AbstractContextManager[object]:
        return acquire_lock(self.folder / ".locks" / name)


def _evict(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        if sys.platform != "win32":  # which deletes no open file, so that one is left for a later eviction
            raise
