"""The only code that opens URLs. Each call is one attempt, and raises whatever its library does."""

import os
from collections.abc import Iterator
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

import fsspec
import requests

_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 10, 30
_TRANSIENT_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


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
            # Unlike `iter_content`, this hands over every byte that came before a cut.
            while chunk := response.raw.read1(2**20, decode_content=True):
                if wanted := chunk[max(start - at, 0) : None if stop is None else stop - at]:
                    yield wanted
                at += len(chunk)
                if stop is not None and at >= stop:
                    return

    def sends_ranges(self, name: str) -> bool:
        """Whether the server answers range requests."""
        with self._get(name, 0, 1) as response:
            return response.status_code == HTTPStatus.PARTIAL_CONTENT

    def _get(self, name: str, start: int, stop: int | None) -> requests.Response:
        headers = {"Accept-Encoding": "identity"}
        if start or stop:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        url = urlunsplit(self._url._replace(path=f"{self._url.path.rstrip('/')}/{name}"))
        response = _session(os.getpid()).get(
            url, headers=headers, stream=True, timeout=(_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE)
        )
        status = response.status_code
        if response.ok or status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return response
        response.close()
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise FileNotFoundError(name)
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
        for at in range(start, stop, self._BLOCK):
            yield system.cat_file(path, start=at, end=min(at + self._BLOCK, stop))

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


@cache
def _session(_process: int) -> requests.Session:
    """A forked loader must not share its parent's connections."""
    return requests.Session()
