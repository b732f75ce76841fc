"""Serves a folder on the loopback interface, over HTTP and as a bucket, with a delay a request.

It does as little as it can, since it shares the CPUs with the loader that is being measured: one
thread answers the requests in turn, and the kernel sends the files.
"""

import functools
import os
import re
import selectors
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote

HEADERS = 'ETag: "1"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\r\n'
RANGE = re.compile(r"\n[Rr]ange: bytes=(\d+)-(\d+)")


def bucket_listing(bucket: Path, prefix: str) -> bytes:
    entries = "".join(
        f"<Contents><Key>{prefix}{path.name}</Key><Size>{path.stat().st_size}</Size>"
        '<ETag>"1"</ETag></Contents>'
        for path in sorted((bucket / prefix).glob("*"))
        if path.is_file()
    )
    return f"<ListBucketResult>{entries}</ListBucketResult>".encode()


@functools.cache
def opened(root: Path, name: str) -> tuple[int, int] | None:
    """A file's descriptor and size."""
    path = root / unquote(name).strip("/")
    return (os.open(path, os.O_RDONLY), path.stat().st_size) if path.is_file() else None


def head(status: int, length: int, more: str = "") -> bytes:
    return f"HTTP/1.1 {status} -\r\nContent-Length: {length}\r\n{more}{HEADERS}".encode()


def answer(root: Path, client: socket.socket, request: str) -> None:
    method, target, _ = request.split(" ", 2)
    name, _, query = target.partition("?")
    if file := opened(root, name):
        descriptor, size = file
        if asked := RANGE.search(request):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, size)
            reply = head(206, stop - start, f"Content-Range: bytes {start}-{stop - 1}/{size}\r\n")
        else:
            start, stop, reply = 0, size, head(200, size)
        has_body = method == "GET" and start < stop
        client.sendall(reply, socket.MSG_MORE if has_body else 0)
        while has_body and start < stop:
            start += os.sendfile(client.fileno(), descriptor, start, stop - start)
    elif "list-type" in (asked_for := parse_qs(query)):
        body = bucket_listing(root / name.strip("/"), asked_for.get("prefix", [""])[0])
        client.sendall(head(200, len(body), "Content-Type: application/xml\r\n") + body)
    else:
        client.sendall(head(404, 0))


def serve(root: Path, delay: float) -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    # Each with the time at which it is due. The delay is constant, so they are in order.
    waiting: deque[tuple[float, socket.socket, str]] = deque()
    while True:
        for key, _ in selector.select(waiting[0][0] - time.monotonic() if waiting else None):
            if key.fileobj is listener:
                client = listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(client, selectors.EVENT_READ, bytearray())
                continue
            received = b""
            with suppress(ConnectionError):
                received = key.fileobj.recv(8192)
            key.data.extend(received)
            if not received:
                selector.unregister(key.fileobj).fileobj.close()
            elif key.data.endswith(b"\r\n\r\n"):
                waiting.append((time.monotonic() + delay, key.fileobj, key.data.decode()))
                key.data.clear()
        while waiting and waiting[0][0] <= time.monotonic():
            _, client, request = waiting.popleft()
            # The client may have gone.
            with suppress(OSError):
                answer(root, client, request)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), float(sys.argv[2]))
