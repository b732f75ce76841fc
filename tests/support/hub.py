"""The Hugging Face Hub on the loopback interface, as its API is documented."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import quote, unquote, urlsplit

import pytest

from support.web import Server

_URL_TEMPLATE = "/{repo_id}/resolve/{revision}/{filename}"
_API = re.compile(r"/api/datasets/me/set(?:/(revision|tree)/([^/]+)(/.*)?)?")
_RESOLVE = re.compile(
    r"/(?:datasets/me/set/resolve|api/resolve-cache/datasets/me/set)/([^/]+)/(.+)"
)


class Hub(ThreadingHTTPServer):
    """It has one dataset, me/set, whose revisions are folders.

    Large files are redirected to `network`, which stands for the content network.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, main, network):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {"main": main}
        self.network = network
        self.is_large = lambda path: path.suffix not in (".txt", ".json", ".md", ".index")
        # Without this one, the repository seems absent or, if it is gated, its files are refused.
        self.token, self.is_gated = None, False
        # The requests that count towards the limits: their kind, time and Authorization header.
        self.requests = []
        self.max_resolves, self.clock = 3000, time.monotonic
        self.refusals = self.bytes_sent = 0

    def count(self, kind):
        return sum(request[0] == kind for request in self.requests)


@contextmanager
def serving_hub(folder, scratch):
    """Makes huggingface_hub use it. `scratch` holds the content network's files, and no token."""
    constants = pytest.importorskip("huggingface_hub.constants")
    (scratch / "blobs").mkdir(parents=True)
    with Server(scratch / "blobs") as network, Hub(folder, network) as hub:
        network.signature = "Signature=1"
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": (template := hub.url + _URL_TEMPLATE),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_TOKEN_PATH": str(scratch / "token"),
            "HF_STORED_TOKENS_PATH": str(scratch / "stored_tokens"),
        }
        no_token = dict.fromkeys(("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_OIDC_RESOURCE"), "")
        threading.Thread(target=hub.serve_forever, args=[0.02], daemon=True).start()
        try:
            with (
                patch.multiple(constants, **settings),
                # Before 1.0, this module has a copy of its own.
                patch(
                    "huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE",
                    template,
                    create=True,
                ),
                patch.dict("os.environ", no_token),
            ):
                yield hub
        finally:
            hub.shutdown()


def _hashes(path):
    content = path.read_bytes()
    return hashlib.sha1(content).hexdigest(), hashlib.sha256(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        resolve, given = _RESOLVE.fullmatch(path), self.headers.get("Authorization")
        hub.requests.append(("resolvers" if resolve else "api", now := hub.clock(), given))
        self.limit = {}
        if resolve:
            # The windows are fixed.
            used = sum(k == "resolvers" and t // 300 == now // 300 for k, t, _ in hub.requests)
            left, seconds = hub.max_resolves - used, int(300 - now % 300) + 1
            self.limit = {"RateLimit": f'"resolvers";r={max(left, 0)};t={seconds}'}
            if left < 0:
                hub.refusals += 1
                return self._reply(429)
        match = resolve or _API.fullmatch(path)
        is_allowed = hub.token is None or given == f"Bearer {hub.token}"
        if not match or not (is_allowed or hub.is_gated):
            return self._reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if resolve and not is_allowed:
            return self._reply(401, headers={"X-Error-Code": "GatedRepo"})
        *_, revision, name = (unquote(part or "") for part in match.groups())
        if (top := hub.revisions.get(revision or "main")) is None:
            return self._reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        place = top / name.strip("/")
        if not (place.is_file() if resolve else place.is_dir()):
            return self._reply(404, headers={"X-Error-Code": "EntryNotFound"})
        if resolve:
            return self._resolve(place, revision, name)
        if match[1] == "tree":
            return self._json([self._entry(one, top) for one in sorted(place.iterdir())])
        return self._json({"id": "me/set", "sha": "0" * 40})

    do_HEAD = do_GET

    def _entry(self, path, top):
        name = str(path.relative_to(top))
        if path.is_dir():
            return {"type": "directory", "path": name, "oid": "0" * 40, "size": 0}
        (oid, sha256), size = _hashes(path), path.stat().st_size
        lfs = {"lfs": {"oid": sha256, "size": size, "pointerSize": 130}}
        entry = {"type": "file", "path": name, "oid": oid, "size": size}
        return entry | (lfs if self.server.is_large(path) else {})

    def _resolve(self, path, revision, name):
        (oid, sha256), network, content = _hashes(path), self.server.network, path.read_bytes()
        if self.server.is_large(path):
            if not (blob := network.folder / sha256).exists():
                blob.write_bytes(content)
            headers = {"X-Linked-Etag": f'"{sha256}"', "X-Linked-Size": len(content)}
            location = f"{network.url}/{sha256}?{network.signature}"
            return self._reply(302, headers=headers | {"Location": location})
        if "/resolve/" in self.path:
            location = f"/api/resolve-cache/datasets/me/set/{quote(revision, '')}/{quote(name)}"
            return self._reply(307, headers={"Location": location, "X-Linked-Etag": f'"{oid}"'})
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content = content[int(asked[1]) : int(asked[2]) + 1]
        self.server.bytes_sent += len(content) * (self.command == "GET")
        return self._reply(206 if asked else 200, content, {"ETag": f'"{oid}"'})

    def _json(self, value):
        self._reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | self.limit | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
