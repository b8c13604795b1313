"""A web server on loopback, which also answers as the Hugging Face hub does."""

import hashlib
import os
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Cut(bytes):
    """A body whose connection drops halfway."""


class Forbidden(bytes):
    """A body that is refused with a 403."""


class Loopback(ThreadingHTTPServer):
    """Serves on a free port for the length of a `with` block."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@contextmanager
def serve(files):
    """Serves bytes by path. Yields its address, and the list of the paths that were downloaded."""
    downloaded = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = files.get(self.path, b"")
            self.send_response(403 if isinstance(body, Forbidden) else 200 if self.path in files else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", "a" * 40)
            if self.path in files:
                self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()

        def do_GET(self):
            body = files.get(self.path)  # first, since a test may add the file as soon as it has the 404
            self.do_HEAD()
            if body is not None:
                downloaded.append(self.path)
                self.wfile.write(body[: len(body) // 2] if isinstance(body, Cut) else body)

        def log_message(self, *_):
            pass

    with Loopback(Handler) as server:
        yield server.url, downloaded


class Archives(Loopback):
    """Serves bytes by path, with ranges. `most(path)` is how many it sends before the connection drops."""

    def __init__(self, files):
        super().__init__(_ArchiveHandler)
        self.files = files
        self.ranges, self.etags, self.most = True, True, lambda path: None
        self.requests = []  # (path, first byte sent)


class _ArchiveHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, body = self.server, self.server.files[self.path]
        asked = site.ranges and re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        start = int(asked[1]) if asked else 0
        if start >= len(body):
            return self.send_error(416)
        site.requests.append((self.path, start))
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(body) - start))
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        if site.etags:
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[start:][: site.most(self.path)])
        return None

    def log_message(self, *_):
        pass


def as_repository(name, folder):
    return {f"/{name}/resolve/main/{file.name}": file.read_bytes() for file in folder.iterdir()}


def hub_environment(address, cache):
    """For a process whose only hub is this one."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return {**others, "HF_ENDPOINT": address, "HF_HOME": str(cache), "NO_PROXY": "127.0.0.1"}
