"""fsspec's HTTP client, made exact about addresses, encodings and what is a page."""

import re
import urllib.request
from typing import Any
from urllib.parse import quote

import aiohttp
import yarl
from fsspec.asyn import sync_wrapper
from fsspec.implementations.http import HTTPFileSystem

from tonearm._storage.direct import LEGAL_IN_A_URL
from tonearm._storage.store_errors import LastingError, encoding_problem, gunzipped_start

_SNIFFED_BYTES = 512
_ACCEPT_GZIP = {"Accept-Encoding": "gzip"}


class _Request(aiohttp.ClientRequest):  # type: ignore[misc]
    """Escapes only what a request line cannot hold, since a signature covers the other bytes."""

    def __init__(self, method: str, url: yarl.URL, **keywords: Any) -> None:
        target = quote(url.raw_path_qs, LEGAL_IN_A_URL, errors="surrogateescape")
        if target != url.raw_path_qs:
            url = yarl.URL(f"{url.origin()}{target}", encoded=True)
        super().__init__(method, url, **keywords)


def session_options(patience_seconds: float) -> dict[str, Any]:
    return {
        "timeout": aiohttp.ClientTimeout(sock_connect=patience_seconds, sock_read=patience_seconds),
        "request_class": _Request,
        "requote_redirect_url": False,
        # Only where it is needed, since aiohttp then reads the environment for every request.
        "trust_env": bool(urllib.request.getproxies().keys() & {"http", "https"}),
    }


class WebClient(HTTPFileSystem):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # So that another attempt begins at the step that failed.
        self._head_is_no_use: set[str] = set()
        # How each URL was last sent, if it was not redirected.
        self._plain_requests: dict[str, tuple[str, dict[str, str]]] = {}

    def encode_url(self, url: str) -> yarl.URL:
        if "?" not in url:
            return yarl.URL(url, encoded=self.encoded)
        scheme, _, host, target = url.split("/", 3)
        root = str(yarl.URL(f"{scheme}//{host}")).rstrip("/")
        return yarl.URL(f"{root}/{target}", encoded=True)

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        if url not in self._head_is_no_use and (headers := await self._head(url)):
            return _described(headers)
        self._head_is_no_use.add(url)
        async with await self._send("GET", url, decode=False) as reply:
            if _is_html(reply.headers) and not _is_binary(await _start_of(reply)):
                return {"type": "page"}
            if not _is_inflated_by_google(reply.headers):
                return _described(reply.headers)
        async with await self._send("GET", url, _ACCEPT_GZIP, decode=False) as reply:
            return _described(reply.headers)

    async def _head(self, url: str) -> Any:
        """The headers, or None if it takes a GET to learn what the address holds."""
        try:
            async with await self._send("HEAD", url) as reply:
                is_plain = not (_is_html(reply.headers) or _is_inflated_by_google(reply.headers))
                if is_plain and _whole_size(reply.headers) is not None:
                    return reply.headers
        # A signature is often good for GET alone, and some servers know no other method.
        except aiohttp.ClientResponseError as error:
            if error.status in (429, 503) or "Retry-After" in (error.headers or {}):
                raise
        except aiohttp.ServerDisconnectedError:
            pass
        return None

    async def _read_range(
        self, url: str, start: int, stop: int, is_encoded: bool
    ) -> tuple[bytes, str]:
        """With the tag of the version that the bytes are from."""
        wanted = {"Range": f"bytes={start}-{stop - 1}"} | (_ACCEPT_GZIP if is_encoded else {})
        async with await self._send("GET", url, wanted, decode=not is_encoded) as reply:
            tag = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
            return await reply.read(), tag

    async def _final_request(self, url: str) -> tuple[str, dict[str, str]]:
        """The URL and the headers of a range request, after any redirects."""
        if url not in self._plain_requests:
            async with await self._send("GET", url, {"Range": "bytes=0-0"}) as reply:
                return _as_sent(reply)
        return self._plain_requests.pop(url)

    read_range = sync_wrapper(_read_range)
    final_request = sync_wrapper(_final_request)

    async def _send(
        self, method: str, url: str, headers: dict[str, str] | None = None, *, decode: bool = True
    ) -> Any:
        options = {"allow_redirects": True, "auto_decompress": decode} | self.kwargs
        ours = {"Accept-Encoding": "identity"} | (headers or {})
        options["headers"] = {**options.get("headers", {}), **ours}
        session = await self.set_session()
        reply = await session.request(method, self.encode_url(url), **options)
        reply.raise_for_status()
        if not reply.history and reply.request_info.headers["Accept-Encoding"] == "identity":
            self._plain_requests[url] = _as_sent(reply)
        return reply


def _as_sent(reply: Any) -> tuple[str, dict[str, str]]:
    return str(reply.request_info.url), dict(reply.request_info.headers)


def _is_inflated_by_google(headers: Any) -> bool:
    """Cloud Storage does that, and ignores ranges, unless the client accepts gzip."""
    return headers.get("x-goog-stored-content-encoding") == "gzip" and not _encoding(headers)


def _described(headers: Any) -> dict[str, Any]:
    encoding, size = _encoding(headers), _whole_size(headers)
    if encoding and (size is None or encoding not in ("gzip", "x-gzip")):
        raise LastingError(encoding_problem(encoding))
    versions = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
    return {"type": "file", "size": size, "contentEncoding": encoding and "gzip", **versions}


def _is_html(headers: Any) -> bool:
    return str(headers.get("Content-Type", "")).lower().startswith("text/html")


async def _start_of(reply: Any) -> bytes:
    start = b""
    while len(start) < _SNIFFED_BYTES and (more := await reply.content.read(_SNIFFED_BYTES)):
        start += more
    encoding = _encoding(reply.headers)
    if encoding in ("gzip", "x-gzip"):
        return gunzipped_start(start, _SNIFFED_BYTES)
    return b"" if encoding else start


def _is_binary(start: bytes) -> bool:
    """No page has these control characters, and the start of any shard does."""
    return re.search(rb"[\x00-\x08\x0e-\x1a]", start) is not None


def _encoding(headers: Any) -> str:
    encoding = str(headers.get("Content-Encoding", "")).strip().lower()
    return "" if encoding == "identity" else encoding


def _whole_size(headers: Any) -> int | None:
    size = headers.get("Content-Length") or headers.get("Content-Range", "").partition("/")[2]
    return int(size) if size.isdecimal() else None
