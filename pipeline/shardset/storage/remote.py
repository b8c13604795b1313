"""Files behind a URL: transient errors are retried, cut transfers resume, and files are cached."""

import copy
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from pipeline.common import urls
from pipeline.common.files import commit, sha256_of, temporary_in
from pipeline.shardset.storage.cache import Cache
from pipeline.shardset.storage.errors import MissingFile, StorageError
from pipeline.shardset.storage.stores import Store, StoredFile, how_it_differs
from pipeline.shardset.storage.transports import Body, Fsspec, Http

PAUSES = (0.1, 0.4, 1, 2, 4, 8, 15)  # seconds between attempts that bring no new byte
_FIRST_CONTACT = 4  # of those, where a wrong address is likelier than a transient error
_DOWNLOADS = 3  # before wrong bytes are laid to the file and not to the network
_LASTING = {
    PermissionError: "Check the address and the credentials.",
    ImportError: "fsspec needs a package for this kind of store.",
    ValueError: "Check the address.",
}

T = TypeVar("T")


class RemoteStore(Store):
    """A `Store` at a URL."""

    def __init__(self, url: str, cache: Cache | None) -> None:
        urls.refuse_ambiguous(url)
        self.cache = cache
        self._url, self._prefix = url, ""
        self._sends_ranges: bool | None = None
        try:
            self._transport = Http(url) if url.lower().startswith(("http://", "https://")) else Fsspec(url)
        except ValueError:
            raise StorageError(f"{self} is not a valid URL. Check it.") from None

    def __str__(self) -> str:
        return f"{urls.shown(self._url)}/{self._prefix}".rstrip("/")

    def __truediv__(self, name: str) -> Self:
        inside = copy.copy(self)
        inside._prefix += f"{name}/"
        return inside

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def chunks(self, name: str) -> Iterator[bytes]:
        return self._range(name, 0, None, PAUSES[:_FIRST_CONTACT])

    def _range(self, name: str, start: int, stop: int | None, patience: tuple[float, ...]) -> Iterator[bytes]:
        pauses = list(patience)
        while True:
            with self._attempt(name, pauses):
                for chunk in self._transport.chunks(self._prefix + name, start, stop):
                    start += len(chunk)
                    pauses[:] = patience
                    yield chunk
                return

    def read(self, file: StoredFile, offset: int, length: int) -> bytes:
        """Reads from the cache, or while that is full of files in use, just these bytes from the server."""
        stream = self._cached(file)
        if not stream and self.cache and length < file.size and not self._has_ranges(file):
            stream = self._cached(file, insist=True)
        if not stream:
            return b"".join(self._range(file.name, offset, offset + length, PAUSES)) if length else b""
        with stream:
            stream.seek(offset)
            return stream.read(length)

    def prefetch(self, file: StoredFile) -> None:
        """Downloads a file into the cache, if there is room."""
        if stream := self._cached(file):
            stream.close()

    def save(self, file: StoredFile, path: Path) -> None:
        """Writes a checked copy of a file, by way of the cache if that has room."""
        with temporary_in(path.parent) as temporary:
            if cached := self._cached(file):
                with cached, temporary.open("wb") as stream:
                    cached.seek(0)
                    shutil.copyfileobj(cached, stream)
            if not cached or sha256_of(temporary) != file.sha256:
                self.forget(file)
                with temporary.open("wb") as stream:
                    self._download(file, stream)
            temporary.replace(path)

    def forget(self, file: StoredFile) -> bool:
        if self.cache:
            self.cache.drop(file)
        return True

    @contextmanager
    def whole(self, file: StoredFile) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="flowshards-") as folder:
            with Path(folder, file.name).open("wb") as stream:
                self._download(file, stream)
            yield Path(folder, file.name)

    def names(self) -> list[str]:
        with self._as_target() as transport:
            return self._patiently("", transport.names, PAUSES[:_FIRST_CONTACT])

    def receiving(self, names: Sequence[str]) -> AbstractContextManager[None]:
        return nullcontext()

    def put(self, name: str, file: Path) -> None:
        with self._as_target() as transport:
            self._patiently(name, partial(transport.put, self._prefix + name, file), PAUSES)

    @contextmanager
    def _as_target(self) -> Iterator[Fsspec]:
        if isinstance(self._transport, Http):
            raise StorageError(
                f"{self} is plain HTTP, which can only be read. Copy to the folder that its server serves."
            )
        try:
            yield self._transport
        except MissingFile:
            raise StorageError(f"There is no bucket or folder to hold {self}. Create it first.") from None

    def _cached(self, file: StoredFile, *, insist: bool = False) -> BinaryIO | None:
        return self.cache.open(file, partial(self._download, file), insist=insist) if self.cache else None

    def _download(self, file: StoredFile, target: BinaryIO) -> None:
        def written() -> Iterator[bytes]:
            target.seek(0)
            for chunk in self._range(file.name, 0, None, PAUSES):
                yield chunk  # first, since an endless body must not reach the disk
                target.write(chunk)

        for _ in range(_DOWNLOADS):
            if not (how := how_it_differs(written(), file)):
                return
        raise self._damaged(file.name, str(how))

    def _has_ranges(self, file: StoredFile) -> bool:
        if self._sends_ranges is None:
            ask = partial(self._transport.sends_ranges, self._prefix + file.name)
            self._sends_ranges = self._patiently(file.name, ask, PAUSES)
        return self._sends_ranges

    def _patiently(self, name: str, action: Callable[[], T], patience: tuple[float, ...]) -> T:
        pauses = list(patience)
        while True:
            with self._attempt(name, pauses):
                return action()

    @contextmanager
    def _attempt(self, name: str, pauses: list[float]) -> Iterator[None]:
        try:
            with _retried(self._url, f"transfer {self}/{name}", pauses):
                yield
        except FileNotFoundError:
            raise self._missing(name) from None


def download_file(url: str, file: Path, on_progress: Callable[[int, int | None], object]) -> None:
    """Downloads an HTTP URL as `file`, and reports the bytes so far and in all.

    What has arrived is kept beside `file`, and a later call goes on from there.
    """
    arriving, version_file = file.with_suffix(".arriving"), file.with_suffix(".version")
    version = version_file.read_text("utf-8", "replace") if version_file.exists() else ""
    start = arriving.stat().st_size if arriving.exists() else 0
    for body, at, chunk in _resumed(url, start, version):
        with arriving.open("ab") as stream:
            if not chunk:
                stream.truncate(at)  # first, so that no old byte is taken for the new version's
                version_file.write_text(body.version, "utf-8")
            stream.write(chunk)
        on_progress(at + len(chunk), body.size)
    commit(arriving, file)
    version_file.unlink()


def _resumed(url: str, at: int, version: str) -> Iterator[tuple[Body, int, bytes]]:
    """Yields each chunk with its offset, and an empty one as each response begins.

    The caller does the writing, so that a fault of the disk is not retried as one of the network.
    """
    action = f"download {urls.shown(url)}"
    pauses, furthest = list(PAUSES[:_FIRST_CONTACT]), 0
    try:
        while True:
            with _retried(url, action, pauses), Http(url).rest(at, version) as body:
                at, version = body.start, body.version
                yield body, at, b""
                for chunk in body.chunks:
                    yield body, at, chunk
                    at += len(chunk)
                    if at > furthest:  # or a server that starts over and cuts would be asked for ever
                        pauses[:], furthest = PAUSES, at
                if at < (body.size or 0):
                    raise ConnectionError(f"the server sent {at:,} of {body.size:,} bytes")
                return
    except FileNotFoundError as error:
        raise StorageError(f"Cannot {action}: {error}. Check the address.") from None


@contextmanager
def _retried(url: str, action: str, pauses: list[float]) -> Iterator[None]:
    """Retries a transient error after a backoff, which uses up one of `pauses`."""
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:  # each of fsspec's stores has errors of its own
        remedy = next((text for kind, text in _LASTING.items() if isinstance(error, kind)), None)
        if remedy or not pauses:
            cause = urls.scrubbed(_gist(error), url)
            remedy = remedy or "Check the address and the network, then run the command again."
            raise StorageError(f"Cannot {action}: {cause}. {remedy}") from None
        time.sleep(pauses.pop(0))


def _gist(error: BaseException) -> str:
    """The innermost cause says "Connection refused" where the outer ones quote each other."""
    while error.__context__ and not isinstance(error, tuple(_LASTING)):
        error = error.__cause__ or error.__context__
    return next(iter(str(error).splitlines()), type(error).__name__).rstrip(".")
