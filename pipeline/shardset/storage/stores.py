"""Where files lie. Everything above this module treats a folder and a URL alike."""

import copy
import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol, Self

from pipeline.common.files import SCRATCH, commit, is_system_file, temporary_in
from pipeline.common.outputs import claim_folder
from pipeline.shardset.storage.errors import MissingFile, StorageError


class StoredFile(Protocol):
    """What a file must hold."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def sha256(self) -> str: ...


class Store(ABC):
    """A folder of files. As text, it is an address that is safe to show."""

    complaint = "The file {path} {fault}. Copy it again."  # of one that is missing or damaged

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def chunks(self, name: str) -> Iterator[bytes]:
        """Streams a file's bytes, unchecked."""

    @abstractmethod
    def read(self, file: StoredFile, offset: int, length: int) -> bytes:
        """Returns a range of a file. The caller knows its checksum, and checks it."""

    @abstractmethod
    def whole(self, file: StoredFile) -> AbstractContextManager[Path]:
        """Yields the file on the local disk under its own name, checked, and never from a cache."""

    @abstractmethod
    def names(self) -> Iterable[str]:
        """Lists the relative path of every file, and of every link to a folder."""

    @abstractmethod
    def receiving(self, names: Sequence[str]) -> AbstractContextManager[None]:
        """Prepares for calls of `put` with these names, and cleans up after them."""

    @abstractmethod
    def put(self, name: str, file: Path) -> None:
        """Stores a local file under this name."""

    def forget(self, file: StoredFile) -> bool:
        """Drops any cached copy, and says whether reading the file again may give other bytes."""
        return False

    def head(self, name: str, length: int) -> bytes:
        """Returns a file's first bytes."""
        data = bytearray()
        for chunk in self.chunks(name):
            data += chunk[: length - len(data)]
            if len(data) == length:
                break
        return bytes(data)

    def read_at_most(self, name: str, most: int) -> bytes:
        """Returns a whole file, or refuses one over this many bytes."""
        if len(data := self.head(name, most + 1)) > most:
            raise StorageError(f"{self}/{name} is over the limit of {most:,} bytes. Check the address.")
        return data

    def holds(self, file: StoredFile) -> bool:
        """Whether the store has this file, whole."""
        try:
            with self.whole(file):
                return True
        except StorageError:
            return False

    def _missing(self, name: str) -> MissingFile:
        return MissingFile(self.complaint.format(path=f"{self}/{name}", fault="is missing"))

    def _damaged(self, name: str, how: str) -> StorageError:
        return StorageError(self.complaint.format(path=f"{self}/{name}", fault=f"is damaged: {how}"))


class LocalStore(Store):
    """A `Store` in a folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        inside = copy.copy(self)
        inside.path /= name
        return inside

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def chunks(self, name: str) -> Iterator[bytes]:
        with self._explained(name):
            if not (self.path / name).is_file():
                raise FileNotFoundError
            with (self.path / name).open("rb") as stream:
                yield from iter(lambda: stream.read(2**20), b"")

    def read(self, file: StoredFile, offset: int, length: int) -> bytes:
        with self._explained(file.name), (self.path / file.name).open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)

    def check_size(self, file: StoredFile) -> None:
        """Refuses a file that is absent or of the wrong size."""
        with self._explained(file.name):
            size = (self.path / file.name).stat().st_size
        if size != file.size:
            raise self._damaged(file.name, f"it has {size:,} bytes, not {file.size:,}")

    @contextmanager
    def whole(self, file: StoredFile) -> Iterator[Path]:
        self.check_size(file)
        if how := how_it_differs(self.chunks(file.name), file):
            raise self._damaged(file.name, how)
        yield self.path / file.name

    def names(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if not is_system_file(name)]
            names += [name for name in folders if Path(folder, name).is_symlink()]
            yield from (Path(folder, name).relative_to(self.path).as_posix() for name in names)

    @contextmanager
    def receiving(self, names: Sequence[str]) -> Iterator[None]:
        with claim_folder(self.path, marks=[name.partition("/")[0] for name in names]) as folder:
            folder.scratch.mkdir(exist_ok=True)
            yield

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
            raise self._missing(name) from None
        except OSError as error:
            suspect = "permissions" if isinstance(error, PermissionError) else "disk"
            raise StorageError(f"Cannot read {self}/{name}: {error.strerror}. Check its {suspect}.") from None


def how_it_differs(chunks: Iterable[bytes], file: StoredFile) -> str | None:
    """Says how these bytes differ from the file that is described, or returns None."""
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
        if size > file.size:
            return f"it has more than its {file.size:,} bytes"
    if size < file.size:
        return f"it has {size:,} bytes, not {file.size:,}"
    return None if digest.hexdigest() == file.sha256 else "it does not match its SHA-256"
