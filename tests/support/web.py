"""A web server on the loopback interface, which misbehaves when asked to."""

import html
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


class Server(ThreadingHTTPServer):
    """`fault(path, start)` gives a status, "short", "cut", "corrupt", "stall", "hang" or None."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda path, start: None
        self.lists_folders = self.takes_ranges = self.gives_versions = True
        self.signature = ""
        self.delay = 0
        # Headers that every reply gets, and those that only a file's reply gets.
        self.headers, self.file_headers = {}, {}
        # What each request asked for, byte for byte.
        self.targets = []
        self.authorizations = set()
        self.redirects = {}
        # The path and the length of each reply that held part of a file.
        self.sent = []
        # Each fault that spoilt a reply.
        self.faults_served = []
        self.max_at_once = self._at_once = 0
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up when they have seen enough."""

    def bytes_sent(self):
        return sum(length for _, length in self.sent)

    def linger(self):
        with self._lock:
            self._at_once += 1
            self.max_at_once = max(self.max_at_once, self._at_once)
        time.sleep(self.delay)
        with self._lock:
            self._at_once -= 1


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        server.targets.append(self.path)
        server.authorizations.add(self.headers.get("Authorization"))
        server.linger()
        if address.path in server.redirects:
            return self._reply(302, b"", {"Location": server.redirects[address.path]})
        path = server.folder / unquote(address.path).strip("/")
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        fault = server.fault(address.path, asked and int(asked[1]))
        if isinstance(fault, int):
            server.faults_served.append(fault)
            return self._reply(fault)
        if address.query != server.signature:
            return self._reply(403)
        if path.is_dir() and server.lists_folders:
            names = (quote(entry.name) + "/" * entry.is_dir() for entry in path.iterdir())
            page = "".join(f'<a href="{html.escape(name)}">x</a>' for name in ["../", *names])
            return self._reply(200, page.encode(), {"Content-Type": "text/html"})
        if not path.is_file():
            return self._reply(403 if path.is_dir() else 404)
        return self._send_file(path, asked if server.takes_ranges else None, fault)

    do_HEAD = do_GET

    def _send_file(self, path, asked, fault):
        status = path.stat()
        start, stop = (int(asked[1]), int(asked[2]) + 1) if asked else (0, status.st_size)
        headers = {"Content-Type": "application/octet-stream"} | self.server.file_headers
        if self.server.gives_versions:
            headers["ETag"] = str(status.st_mtime_ns)
        if self.command == "HEAD":
            return self._reply(200, b"", headers, status.st_size)
        if asked and start >= status.st_size:
            return self._reply(416)
        with path.open("rb") as file:
            file.seek(start)
            body = file.read(stop - start)
        self.server.sent.append((path.name, len(body)))
        if fault:
            self.server.faults_served.append(fault)
        if fault in ("stall", "hang"):
            time.sleep(3 if fault == "stall" else 1000)
        if fault == "corrupt":
            # In another place each time, as on a bad line.
            at = len(self.server.sent) * 7919 % len(body)
            body = (
                body[:at] + bytes([body[at] ^ (len(self.server.sent) % 255 + 1)]) + body[at + 1 :]
            )
        promised = len(body) if fault == "cut" else None
        self.close_connection = fault == "cut"
        body = body[: len(body) // 2] if fault in ("short", "cut") else body
        return self._reply(206 if asked else 200, body, headers, promised)

    def _reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        stated = {"Content-Length": length or len(body)} | self.server.headers | (headers or {})
        for name, value in stated.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
