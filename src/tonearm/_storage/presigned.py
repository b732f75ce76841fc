"""Many range requests to S3 at once, sent as plain HTTP to one presigned URL for each object.

botocore takes ten times as long to build, sign and parse a request. Nothing here retries or
reports: a range that does not arrive is left to the store's own client, which does both.
"""

import asyncio
import os
import ssl
import threading
import time
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
import fsspec.asyn
import yarl

from tonearm._storage.web_client import WebClient

# Enough for 3,000 requests a second where each takes 30 ms.
REQUESTS_AT_ONCE = 96
_PATIENCE_SECONDS = 10
_SLOWEST_BYTES_A_SECOND = 200_000
# botocore renews temporary credentials ten minutes before they expire.
_SECONDS_TO_USE_A_URL = 300
_SECONDS_A_URL_IS_VALID = 1800
# After this many failures in a row, the store's own client takes over for a while.
_MOST_FAILURES = 8
_SECONDS_OF_REST = 60
# Any other option may change how a request must be sent.
_PLAIN_OPTIONS = {"key", "secret", "token", "anon", "profile", "endpoint_url", "region_name"}


def may_presign(options: Mapping[str, Any]) -> bool:
    """Whether a plain HTTP client would reach the store just as s3fs does with these options."""
    given = {*options, *options.get("client_kwargs", ())} - {"client_kwargs"}
    has_proxy = urllib.request.getproxies().keys() & {"http", "https"}
    return given <= _PLAIN_OPTIONS and not has_proxy


class PresignedReader:
    """`signer` is an s3fs client. Apart from `read`, all of this runs on fsspec's event loop."""

    def __init__(self, signer: Any, root: str) -> None:
        self._signer = signer
        self._root = root
        self._web = WebClient(skip_instance_cache=True, client_kwargs=_session_options())
        # The certificates that botocore would trust.
        bundle = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE")
        self._tls = ssl.create_default_context(cafile=bundle or None)
        self._turns = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._signing = asyncio.Lock()
        # Each with the time at which it is to be signed again.
        self._urls: dict[str, tuple[yarl.URL, float]] = {}
        self._failures = 0
        self._rests_until = 0.0

    def read(
        self, ranges: Sequence[tuple[str, int, int]], abandoned: threading.Event
    ) -> list[bytes | None]:
        """The bytes from each start to its stop in the object with that key, or else None."""

        async def read_all() -> list[bytes | None]:
            session = await self._web.set_session()
            return await asyncio.gather(*(self._try(session, abandoned, *one) for one in ranges))

        replies: list[bytes | None] = fsspec.asyn.sync(self._signer.loop, read_all)
        return replies

    async def _try(
        self, session: Any, abandoned: threading.Event, key: str, start: int, stop: int
    ) -> bytes | None:
        async with self._turns:
            if abandoned.is_set() or time.monotonic() < self._rests_until:
                return None
            try:
                patience = _PATIENCE_SECONDS + (stop - start) / _SLOWEST_BYTES_A_SECOND
                async with asyncio.timeout(patience):
                    url = await self._url_of(key)
                    content = await _get_range(session, url, self._tls, start, stop)
            except Exception:
                content = None
            self._failures = 0 if content else self._failures + 1
            if self._failures >= _MOST_FAILURES:
                self._urls.clear()
                self._failures, self._rests_until = 0, time.monotonic() + _SECONDS_OF_REST
            return content

    async def _url_of(self, key: str) -> yarl.URL:
        async with self._signing:
            if key not in self._urls or self._urls[key][1] < time.monotonic():
                signed = await self._signer._url(self._root + key, _SECONDS_A_URL_IS_VALID)  # noqa: SLF001 (fsspec's API)
                renewal = time.monotonic() + _SECONDS_TO_USE_A_URL
                self._urls[key] = yarl.URL(signed, encoded=True), renewal
            return self._urls[key][0]


def _session_options() -> dict[str, Any]:
    return {
        "timeout": aiohttp.ClientTimeout(),
        "auto_decompress": False,
        "skip_auto_headers": ("Accept", "Accept-Encoding"),
        "read_bufsize": 1 << 20,
    }


async def _get_range(
    session: Any, url: yarl.URL, tls: ssl.SSLContext, start: int, stop: int
) -> bytes | None:
    headers = {"Range": f"bytes={start}-{stop - 1}"}
    async with session.get(url, headers=headers, allow_redirects=False, ssl=tls) as reply:
        if reply.status not in (200, 206) or reply.content_length != stop - start:
            return None
        content: bytes = await reply.read()
        return content
