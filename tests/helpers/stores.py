"""Places to keep a set, on loopback: a web server that misbehaves on request, and moto's S3."""

import base64
import re
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from commands import running
from servers import Loopback


class Site(Loopback):
    """Serves a folder. `fault(name, nth request for it)` gives an HTTP status, or a word of `_Handler`'s."""

    def __init__(self, folder):
        super().__init__(_Handler)
        self.folder, self.url = folder, f"{self.url}/sets/mixed"
        self.ranges, self.login, self.query = True, None, ""
        self.fault = lambda name, nth: None
        self.requests = []  # (name, bytes asked for)

    def tars(self):
        return [name for name, _ in self.requests if name.endswith(".tar")]

    def bytes_asked(self):
        return sum(length for _, length in self.requests)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, (path, _, query) = self.server, self.path.partition("?")
        name = path.removeprefix("/sets/mixed/")
        login = site.login and f"Basic {base64.b64encode(site.login.encode()).decode()}"
        if (self.headers["Authorization"], query) != (login, site.query):
            return self.send_error(401)
        if name.startswith("/") or not (site.folder / name).is_file():
            return self.send_error(404)
        data, status = (site.folder / name).read_bytes(), 200
        if site.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            data = data[int(asked[1]) : int(asked[2] or len(data)) + 1]
            status = 206 if data else 416
        site.requests.append((name, len(data)))
        fault = site.fault(name, sum(earlier == name for earlier, _ in site.requests))
        if fault == "hang up":
            return None
        if isinstance(fault, int):
            return self.send_error(fault)
        self.send_response(status)
        if fault not in ("cut with no length", "endless"):
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(_SPOILT[fault](data) if fault in _SPOILT else data)
            while fault == "endless":
                self.wfile.write(bytes(2**16))
        return None

    def log_message(self, *_):
        pass


_SPOILT = {
    "cut": lambda data: data[: len(data) // 2],
    "cut with no length": lambda data: data[: len(data) // 2],
    "cut after 2 kB": lambda data: data[:2000],
    "flip": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def s3_server():
    port = free_port()
    with running("moto.server", "-H", "127.0.0.1", "-p", port) as server:
        threading.Thread(target=server.stdout.read, daemon=True).start()  # or its log fills the pipe
        while True:
            assert server.poll() is None
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
