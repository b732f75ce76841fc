"""Serves a folder on the loopback interface, over HTTP and as a bucket, with a delay a request.

It does as little as it can, since it shares the CPUs with the loader that is being measured.
"""

import asyncio
import re
import sys
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


def bucket_listing(bucket: Path, prefix: str) -> bytes:
    entries = "".join(
        f"<Contents><Key>{prefix}{path.name}</Key><Size>{path.stat().st_size}</Size>"
        '<ETag>"1"</ETag></Contents>'
        for path in sorted((bucket / prefix).glob("*"))
        if path.is_file()
    )
    return f"<ListBucketResult>{entries}</ListBucketResult>".encode()


async def serve(
    root: Path, delay: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    def begin(status: int, length: int, kind: str = "application/octet-stream") -> None:
        headers = f'Content-Type: {kind}\r\nETag: "1"\r\nLast-Modified: {MODIFIED}'
        writer.write(
            f"HTTP/1.1 {status} -\r\nContent-Length: {length}\r\n{headers}\r\n\r\n".encode()
        )

    try:
        while request := (await reader.readuntil(b"\r\n\r\n")).decode():
            await asyncio.sleep(delay)
            method, target = request.split()[:2]
            address = urlsplit(target)
            path = root / unquote(address.path).strip("/")
            if path.is_file():
                asked = re.search(r"(?i)range: bytes=(\d+)-(\d+)", request)
                start, stop = (
                    (int(asked[1]), int(asked[2]) + 1) if asked else (0, path.stat().st_size)
                )
                begin(206 if asked else 200, stop - start)
                if method == "GET":
                    with path.open("rb") as file:
                        await asyncio.get_running_loop().sendfile(
                            writer.transport, file, start, stop - start
                        )
            elif address.query:
                body = bucket_listing(path, parse_qs(address.query).get("prefix", [""])[0])
                begin(200, len(body), "application/xml")
                writer.write(body)
            else:
                begin(404, 0)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main(root: Path, delay: float) -> None:
    server = await asyncio.start_server(lambda *ends: serve(root, delay, *ends), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), float(sys.argv[2])))
