"""Range requests to S3 in bulk, through libcurl and presigned URLs.

libcurl takes a third of aiohttp's CPU time, and botocore twenty times as long to build, sign and
parse a request. Nothing here retries or reports: a range that does not arrive is left to the
store's own client.
"""

import os
import resource
import threading
import time
import urllib.request
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import pycurl
from botocore.httpsession import get_cert_path
from botocore.session import Session

# Enough for 5,000 requests a second where each takes 30 ms.
REQUESTS_AT_ONCE = 160
_PATIENCE_SECONDS = 10
_SLOWEST_BYTES_A_SECOND = 200_000
# After this many failures in a row, no request is sent for a while.
_MAX_FAILURES = 8
_SECONDS_OF_REST = 60
# Short, since other threads' requests start only between two waits.
_WAIT_SECONDS = 0.002
_SECONDS_BETWEEN_LOOKS = 0.02
_BUFFER_BYTES = 256 << 10


class RangeClient:
    """The requests to one store."""

    def __init__(self, certificates: str) -> None:
        self.certificates = os.fsencode(certificates)
        # A forked child must not use its parent's connections.
        self._transfers = _transfers_by_process.setdefault(os.getpid(), _Transfers())
        self._failures = 0
        self._rests_until = 0.0

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def rest(self) -> None:
        self._failures, self._rests_until = 0, time.monotonic() + _SECONDS_OF_REST

    def note_outcome(self, has_succeeded: bool) -> None:
        self._failures = 0 if has_succeeded else self._failures + 1
        if self._failures >= _MAX_FAILURES:
            self.rest()

    def read(
        self, ranges: Sequence[tuple[str, int, int]], abandoned: threading.Event
    ) -> list[bytes | None]:
        """The bytes from each start to its stop at that URL, or else None."""
        requests = [_Request(*one, self, abandoned) for one in ranges]
        self._transfers.run(requests, abandoned)
        return [request.content for request in requests]


@dataclass(slots=True)
class _Request:
    url: str
    start: int
    stop: int
    client: RangeClient
    abandoned: threading.Event
    parts: list[bytes] = field(default_factory=list)
    has_ended: bool = False
    content: bytes | None = None


class _Transfers:
    """All of a process's clients share one, so that their idle connections do not add up.

    It has no thread of its own: its callers take turns at driving everyone's requests.
    """

    def __init__(self) -> None:
        max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # A connection stays open, and macOS allows a process only 256 files by default.
        self._max_at_once = min(REQUESTS_AT_ONCE, max_files // 4)
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, self._max_at_once)
        self._driving = threading.Lock()
        self._waiting: deque[_Request] = deque()
        self._running: dict[pycurl.Curl, _Request] = {}
        self._idle: list[pycurl.Curl] = []

    def run(self, requests: Sequence[_Request], abandoned: threading.Event) -> None:
        def is_over() -> bool:
            return abandoned.is_set() or all(request.has_ended for request in requests)

        self._waiting.extend(requests)
        while not is_over():
            # The driver may finish our requests long before a slow one of its own.
            if self._driving.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
                try:
                    while not is_over():
                        self._advance()
                finally:
                    self._driving.release()

    def _advance(self) -> None:
        while self._waiting and len(self._running) < self._max_at_once:
            request = self._waiting.popleft()
            if request.abandoned.is_set() or request.client.is_resting:
                request.has_ended = True
            else:
                self._send(request)
        self._multi.perform()
        _, finished, failed = self._multi.info_read()
        for handle in finished:
            self._end(handle, handle.getinfo(pycurl.RESPONSE_CODE) in (200, 206))
        for handle, *_ in failed:
            self._end(handle, False)
        if self._running and not (finished or failed):
            self._wait_for_replies()

    def _wait_for_replies(self) -> None:
        # With no socket that it can watch, such as one numbered over 1023, `select` does not wait.
        if any(self._multi.fdset()):
            self._multi.select(_WAIT_SECONDS)
        else:
            time.sleep(_WAIT_SECONDS)

    def _send(self, request: _Request) -> None:
        size = request.stop - request.start
        handle = self._idle.pop() if self._idle else self._new_handle()
        handle.setopt(pycurl.URL, request.url.encode())
        handle.setopt(pycurl.CAINFO, request.client.certificates)
        handle.setopt(pycurl.RANGE, f"{request.start}-{request.stop - 1}")
        # A server that ignores the range would send the whole shard.
        handle.setopt(pycurl.MAXFILESIZE_LARGE, size)
        handle.setopt(pycurl.TIMEOUT, _PATIENCE_SECONDS + size // _SLOWEST_BYTES_A_SECOND)
        handle.setopt(pycurl.WRITEFUNCTION, request.parts.append)
        self._multi.add_handle(handle)
        self._running[handle] = request

    def _end(self, handle: pycurl.Curl, has_succeeded: bool) -> None:
        self._multi.remove_handle(handle)
        self._idle.append(handle)
        request = self._running.pop(handle)
        content = b"".join(request.parts)
        request.parts.clear()
        if has_succeeded and len(content) == request.stop - request.start:
            request.content = content
        # Once its caller has gone, nobody may have driven it until it timed out.
        if not request.abandoned.is_set():
            request.client.note_outcome(request.content is not None)
        request.has_ended = True

    def _new_handle(self) -> pycurl.Curl:
        handle = pycurl.Curl()
        handle.setopt(pycurl.PROXY, "")
        handle.setopt(pycurl.NOSIGNAL, True)
        # A signature covers the path as it is written.
        handle.setopt(pycurl.PATH_AS_IS, True)
        handle.setopt(pycurl.BUFFERSIZE, _BUFFER_BYTES)
        return handle


_transfers_by_process: WeakValueDictionary[int, _Transfers] = WeakValueDictionary()


_SECONDS_TO_SIGN = 10
# botocore renews temporary credentials ten minutes before they expire.
_SECONDS_TO_USE_A_URL = 300
_SECONDS_A_URL_IS_VALID = 1800
# Any other option may change how a request must be sent.
_PLAIN_OPTIONS = {"key", "secret", "token", "anon", "profile", "endpoint_url", "region_name"}


def may_presign(options: Mapping[str, Any]) -> bool:
    """Whether a plain HTTP client would reach the store just as s3fs does with these options."""
    given = {*options, *options.get("client_kwargs", ())} - {"client_kwargs"}
    has_proxy = urllib.request.getproxies().keys() & {"http", "https"}
    return given <= _PLAIN_OPTIONS and not has_proxy


class PresignedReader:
    """`signer` is an s3fs client."""

    def __init__(self, signer: Any, root: str, profile: str | None) -> None:
        self._signer = signer
        self._root = root
        # The certificates that botocore would trust.
        configured = Session(profile=profile).get_config_variable("ca_bundle")
        bundle = configured or os.environ.get("REQUESTS_CA_BUNDLE")
        self._client = RangeClient(get_cert_path(bundle or True))
        self._signing = threading.Lock()
        # Each with the time at which it is to be signed again.
        self._urls: dict[str, tuple[str, float]] = {}

    def read(
        self, ranges: Sequence[tuple[str, int, int]], abandoned: threading.Event
    ) -> list[bytes | None]:
        """The bytes from each start to its stop in the object with that key, or else None."""
        with self._signing:
            if self._client.is_resting:
                self._urls.clear()
                return [None] * len(ranges)
            try:
                signed = [(self._url_of(key), start, stop) for key, start, stop in ranges]
            except Exception:
                self._client.rest()
                return [None] * len(ranges)
        return self._client.read(signed, abandoned)

    def _url_of(self, key: str) -> str:
        if key not in self._urls or self._urls[key][1] < time.monotonic():
            url = self._signer.url(
                self._root + key, _SECONDS_A_URL_IS_VALID, timeout=_SECONDS_TO_SIGN
            )
            self._urls[key] = url, time.monotonic() + _SECONDS_TO_USE_A_URL
        return self._urls[key][0]
