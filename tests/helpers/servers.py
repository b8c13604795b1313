"""A web server on loopback, which also answers as the Hugging Face hub does."""

import hashlib
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Cut(bytes):
    """A body whose connection drops halfway."""


@contextmanager
def serve(files):
    """Serves bytes by path. Yields its address, and the list of the paths that were downloaded."""
    downloaded = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = files.get(self.path, b"")
            self.send_response(200 if self.path in files else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", "a" * 40)
            if self.path in files:
                self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if self.path in files:
                downloaded.append(self.path)
                body = files[self.path]
                self.wfile.write(body[: len(body) // 2] if isinstance(body, Cut) else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", downloaded
        finally:
            server.shutdown()


def as_repository(name, folder):
    return {f"/{name}/resolve/main/{file.name}": file.read_bytes() for file in folder.iterdir()}


def hub_environment(address, cache):
    """For a process whose only hub is this one."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return {**others, "HF_ENDPOINT": address, "HF_HOME": str(cache), "NO_PROXY": "127.0.0.1"}
