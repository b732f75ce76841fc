"""A bucket on the loopback interface, whose answers a test decides."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(answer, tls=None):
    """`answer(method, path, query)` gives a status and a body. Yields the URL and the replies."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            address = urlsplit(self.path)
            status, body = answer(self.command, unquote(address.path), parse_qs(address.query))
            if status == 200 and (asked := self.headers.get("Range")):
                first, last = map(int, asked.removeprefix("bytes=").split("-"))
                status, body = 206, body[first : last + 1]
            replies.append((status, len(body)))
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", '"1"')
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

    with _Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", replies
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
