"""The only code that opens URLs. Each call is one attempt, and raises whatever its library does."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit, urlunsplit

import fsspec
import requests

_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 10, 30
_TRANSIENT_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Body(NamedTuple):
    """What a server sends of a file: its bytes from `start` on."""

    start: int
    size: int | None  # of the whole file
    version: str  # differs once the file has changed, as far as the server shows it
    chunks: Iterator[bytes]


class Http:
    """Plain HTTP. fsspec's own cannot tell a missing file from a failing server, nor resume a cut body."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)

    def chunks(self, name: str, start: int, stop: int | None) -> Iterator[bytes]:
        """Streams the bytes from `start` to `stop`, also from a server that ignores ranges."""
        with self._get(name, start, stop) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return
            at = start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
            for chunk in _chunks_of(response):
                if wanted := chunk[max(start - at, 0) : None if stop is None else stop - at]:
                    yield wanted
                at += len(chunk)
                if stop is not None and at >= stop:
                    return

    @contextmanager
    def rest(self, start: int, version: str) -> Iterator[Body]:
        """Opens the URL itself: from `start` if the server sends ranges of this version, or else from 0."""
        if start:
            with self._get("", start, None) as response:
                body = _body_of(response)
                if response.status_code == HTTPStatus.OK or (body.start, body.version) == (start, version):
                    yield body
                    return
        with self._get("", 0, None) as response:
            yield _body_of(response)

    def sends_ranges(self, name: str) -> bool:
        """Whether the server answers range requests."""
        with self._get(name, 0, 1) as response:
            return response.status_code == HTTPStatus.PARTIAL_CONTENT

    def _get(self, name: str, start: int, stop: int | None) -> requests.Response:
        headers = {"Accept-Encoding": "identity"}
        if start or stop:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        path = f"{self._url.path.rstrip('/')}/{name}" if name else self._url.path
        url = urlunsplit(self._url._replace(path=path))
        response = _session(os.getpid()).get(
            url, headers=headers, stream=True, timeout=(_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE)
        )
        status = response.status_code
        if response.ok or status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return response
        response.close()
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise FileNotFoundError(f"HTTP {status}")
        transient = status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_REFUSALS
        raise (ConnectionError if transient else PermissionError)(f"HTTP {status}")


class Fsspec:
    """S3 and every other store of fsspec's."""

    _BLOCK = 2**24

    def __init__(self, url: str) -> None:
        self._url, self._options = url, {}
        parts = urlsplit(url)
        if parts.scheme in ("s3", "s3a") and parts.password:  # s3fs would take them for the bucket's name
            self._options = {"key": unquote(parts.username or ""), "secret": unquote(parts.password)}
            self._url = urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2]))

    def chunks(self, name: str, start: int, stop: int | None) -> Iterator[bytes]:
        system, path = self._locate(name)
        stop = system.size(path) if stop is None else stop
        # The hub's file system has no ranged read of its own, and its files read 5 MiB ahead.
        exactly = {"cache_type": "none"} if self._url.startswith("hf://") else {}
        for at in range(start, stop, self._BLOCK):
            yield system.cat_file(path, start=at, end=min(at + self._BLOCK, stop), **exactly)

    def sends_ranges(self, name: str) -> bool:
        return True

    def names(self) -> list[str]:
        system, root = self._locate("")
        paths = system.find(root)
        system.invalidate_cache()  # or it would take this list for the truth from now on
        return [path.removeprefix(root) for path in paths if not path.endswith("/")]

    def put(self, name: str, file: Path) -> None:
        system, path = self._locate(name)
        system.put_file(str(file), path)

    def _locate(self, name: str) -> tuple[Any, str]:
        system, root = fsspec.url_to_fs(self._url, **self._options)  # fsspec keeps one for each process
        return system, f"{root.rstrip('/')}/{name}" if root else name


def _chunks_of(response: requests.Response) -> Iterator[bytes]:
    # Unlike `iter_content`, this hands over every byte that came before a cut.
    while chunk := response.raw.read1(2**20, decode_content=True):
        yield chunk


def _body_of(response: requests.Response) -> Body:
    headers = response.headers
    start, size = 0, None if "Content-Encoding" in headers else response.raw.length_remaining
    if span := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", "")):
        start, size = int(span[1]), int(span[2])
    version = f"{size} {headers.get('ETag')} {headers.get('Last-Modified')}"
    return Body(start, size, version, _chunks_of(response))


@cache
def _session(_process: int) -> requests.Session:
    """A forked loader must not share its parent's connections."""
    return requests.Session()
