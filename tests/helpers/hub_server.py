"""One repository on loopback, with as much of the Hugging Face hub's protocol as a copy uses."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from servers import Loopback

REPOSITORY = "datasets/team/set"
_LARGE = (".tar", ".safetensors")


class Hub(Loopback):
    """Tars and weights go by LFS. `refusal(n)` is the status of the nth attempt at a commit, if any."""

    request_queue_size = 64

    def __init__(self, repository=REPOSITORY):
        super().__init__(_Handler)
        self.repository = repository
        self.files, self.blobs = {".gitattributes": b"*.tar filter=lfs\n"}, {}
        self.commits, self.uploads, self.downloads, self.ranges = [], [], [], []
        self.attempts, self.refusal, self.ignores = 0, lambda nth: None, lambda path: False

    def describe(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "oid": "0" * 40}
        data = self.files[path]
        lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        described = {"type": "file", "path": path, "size": len(data), "oid": "0" * 40}
        return described | ({"lfs": lfs} if path.endswith(_LARGE) else {})

    def paths(self):
        """Of files and folders."""
        steps = [path.split("/") for path in self.files]
        return sorted({"/".join(each[: depth + 1]) for each in steps for depth in range(len(each))})


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        address = urlsplit(self.path)
        self.query = {name: values[0] for name, values in parse_qs(address.query).items()}
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        path, repository = unquote(address.path), self.server.repository
        api = f"/api/{repository}" if repository.startswith("datasets/") else f"/api/models/{repository}"
        for prefix, route in {
            f"{api}/tree/main": self.tree,
            f"{api}/paths-info/main": self.paths_info,
            f"{api}/preupload/main": self.preupload,
            f"{api}/commit/main": self.commit,
            api: lambda _: self.send({"id": "team/set", "sha": "a" * 40}),
            "/api/validate-yaml": lambda _: self.send({}),
            f"/{repository}.git/info/lfs/objects/batch": self.batch,
            f"/{repository}/resolve/main": self.resolve,
            "/blobs": self.upload,
        }.items():
            if path.startswith(prefix):
                return route(path.removeprefix(prefix).strip("/"))
        return self.send({}, 404, "RepoNotFound")

    do_GET = do_POST = do_PUT = respond

    def tree(self, folder):
        prefix, recursive = f"{folder}/".lstrip("/"), self.query["recursive"].lower() == "true"
        inside = [path for path in self.server.paths() if path.startswith(prefix)]
        if not inside:
            return self.send({}, 404, "EntryNotFound")
        shown = [path for path in inside if recursive or "/" not in path.removeprefix(prefix)]
        return self.send(list(map(self.server.describe, shown)))

    def paths_info(self, _):
        is_json = "json" in self.headers["Content-Type"]
        asked = (json.loads(self.body) if is_json else parse_qs(self.body.decode()))["paths"]
        asked = [asked] if isinstance(asked, str) else asked
        self.send([self.server.describe(path) for path in self.server.paths() if path in asked])

    def preupload(self, _):
        files = json.loads(self.body)["files"]
        for file in files:
            file["uploadMode"] = "lfs" if file["path"].endswith(_LARGE) else "regular"
            file["shouldIgnore"] = self.server.ignores(file["path"])
        self.send({"files": files})

    def batch(self, _):
        objects = json.loads(self.body)["objects"]
        for each in objects:
            if each["oid"] not in self.server.blobs:
                each["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{each['oid']}"}}
        self.send({"objects": objects})

    def upload(self, sha256):
        self.server.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
        self.server.uploads.append(sha256)
        self.send({})

    def commit(self, _):
        hub = self.server
        hub.attempts += 1
        if status := hub.refusal(hub.attempts):
            return self.send({"error": f"Refused with {status}."}, status)
        _, *additions = (json.loads(line)["value"] for line in self.body.splitlines())
        for file in additions:
            data = hub.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            hub.files[file["path"]] = data
        hub.commits.append([file["path"] for file in additions])
        return self.send(
            {"commitUrl": f"{hub.url}/{hub.repository}/commit/{'a' * 40}", "commitOid": "a" * 40}
        )

    def resolve(self, path):
        self.server.downloads.append(path)
        data = self.server.files[path]
        if not self.headers["Range"]:
            return self.send(data)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        self.server.ranges.append(int(last or len(data)) + 1 - int(first))
        return self.send(data[int(first) : int(last or len(data)) + 1], 206)

    def send(self, body, status=200, code=None):
        self.send_response(status)
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if code:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
