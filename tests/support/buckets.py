"""A bucket on the loopback interface, whose answers a test decides."""

import gzip
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(answer, tls=None):
    """`answer(method, path, query)` gives a status, a body and perhaps headers.

    Yields the URL, and a list of the requests.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            address = urlsplit(self.path)
            path, query = unquote(address.path), parse_qs(address.query)
            requests.append(SimpleNamespace(path=path, query=query, headers=self.headers))
            status, body, *more = answer(self.command, path, query)
            headers, asked = {"ETag": '"1"'} | dict(*more), self.headers.get("Range")
            is_gzipped = headers.get("x-goog-stored-content-encoding") == "gzip"
            is_inflated = is_gzipped and "gzip" not in self.headers.get("Accept-Encoding", "")
            if is_inflated:
                body = gzip.decompress(body)
            elif status == 200 and asked:
                first, last = map(int, asked.removeprefix("bytes=").split("-"))
                status, body = 206, body[first : last + 1]
            if not is_inflated:
                headers["Content-Length"] = len(body)
                headers |= {"Content-Encoding": "gzip"} if is_gzipped else {}
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

    with _Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def s3_error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()


def s3_limited_to(prefix, content):
    key = f"{prefix}a.tfrecord"

    def answer(method, path, query):
        asked = query.get("prefix", [path.removeprefix("/bucket").lstrip("/")])[0]
        if not asked.startswith(prefix):
            return s3_error(403, "AccessDenied")
        if "list-type" not in query:
            return (200, content) if asked == key else s3_error(404, "NoSuchKey")
        entry = f'<Contents><Key>{key}</Key><Size>{len(content)}</Size><ETag>"1"</ETag></Contents>'
        return (
            200,
            f"<ListBucketResult>{entry if asked == prefix else ''}</ListBucketResult>".encode(),
        )

    return answer
