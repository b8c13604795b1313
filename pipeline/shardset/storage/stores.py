"""Where a set's files lie. Everything above this module treats a folder and a URL alike."""

import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

from pipeline.common.files import SCRATCH, commit, locked, temporary_in
from pipeline.shardset.errors import ShardSetError, damaged, missing
from pipeline.shardset.schema import File


class Store(ABC):
    """A set's folder, or a part's. As text, it is an address that is safe to show."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def chunks(self, name: str) -> Iterator[bytes]:
        """Streams a file's bytes."""

    @abstractmethod
    def read(self, file: File, offset: int, length: int) -> bytes:
        """Returns a range of a file. The caller knows its checksum, and checks it."""

    @abstractmethod
    def whole(self, file: File) -> AbstractContextManager[Path]:
        """Yields the file on the local disk under its own name, checked, and never from a cache."""

    @abstractmethod
    def names(self) -> Iterable[str]:
        """Lists the relative path of every file."""

    @abstractmethod
    def receiving(self) -> AbstractContextManager[None]:
        """Prepares for calls of `put`, and cleans up after them."""

    @abstractmethod
    def put(self, name: str, file: Path) -> None:
        """Stores a local file under this name."""

    def forget(self, file: File) -> bool:
        """Drops any cached copy, and says whether reading the file again may give other bytes."""
        return False

    def read_at_most(self, name: str, most: int) -> bytes:
        """Returns a whole file, or refuses one over this many bytes."""
        data = bytearray()
        for chunk in self.chunks(name):
            data += chunk
            if len(data) > most:
                raise ShardSetError(f"{self}/{name} is over the limit of {most:,} bytes. Check the address.")
        return bytes(data)

    def holds(self, file: File) -> bool:
        """Whether the store has this file, whole."""
        try:
            with self.whole(file):
                return True
        except ShardSetError:
            return False


class LocalStore(Store):
    """A `Store` in a folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def chunks(self, name: str) -> Iterator[bytes]:
        with self._explained(name):
            if not (self.path / name).is_file():
                raise FileNotFoundError
            with (self.path / name).open("rb") as stream:
                yield from iter(lambda: stream.read(2**20), b"")

    def read(self, file: File, offset: int, length: int) -> bytes:
        with self._explained(file.name), (self.path / file.name).open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)

    def check_size(self, file: File) -> None:
        """Refuses a file that is absent or of the wrong size."""
        with self._explained(file.name):
            size = (self.path / file.name).stat().st_size
        if size != file.size:
            raise damaged(f"{self}/{file.name}", f"it has {size:,} bytes, not {file.size:,}")

    @contextmanager
    def whole(self, file: File) -> Iterator[Path]:
        self.check_size(file)
        if how := how_it_differs(self.chunks(file.name), file):
            raise damaged(f"{self}/{file.name}", how)
        yield self.path / file.name

    def names(self) -> Iterator[str]:
        for folder, _, names in os.walk(self.path):
            yield from (Path(folder, name).relative_to(self.path).as_posix() for name in names)

    @contextmanager
    def receiving(self) -> Iterator[None]:
        with locked(self.path):
            (self.path / SCRATCH).mkdir(exist_ok=True)
            yield
            shutil.rmtree(self.path / SCRATCH)

    def put(self, name: str, file: Path) -> None:
        (self.path / name).parent.mkdir(exist_ok=True)
        with temporary_in(self.path / SCRATCH) as temporary:
            shutil.copyfile(file, temporary)
            commit(temporary, self.path / name)

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise missing(f"{self}/{name}") from None
        except OSError as error:
            suspect = "permissions" if isinstance(error, PermissionError) else "disk"
            raise ShardSetError(
                f"Cannot read {self}/{name}: {error.strerror}. Check its {suspect}."
            ) from None


def how_it_differs(chunks: Iterable[bytes], file: File) -> str | None:
    """Says how these bytes differ from the file that the listing describes, or returns None."""
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
        if size > file.size:
            return f"it has more than its {file.size:,} bytes"
    if size < file.size:
        return f"it has {size:,} bytes, not {file.size:,}"
    return None if digest.hexdigest() == file.sha256 else "it does not match its SHA-256"
