"""The Hugging Face Hub, within its limits on requests.

The Hub counts requests to its API, and those to its `/resolve/` addresses. It redirects the latter
to a content network, whose requests it does not count. So each file is resolved once, and its
ranges are read from where that leads. What the Hub sends itself is read in large blocks, through
the cache folder.
"""

import hashlib
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from tonearm._files import replacing
from tonearm._storage.cache import CacheBudget, cache_folder, entry_lock
from tonearm._storage.direct import Address
from tonearm._storage.store import FileInfo, RemoteObject, Store, patience
from tonearm._storage.store_errors import LastingError, Postponed, rate_limit

_WINDOW_SECONDS = 300
# Four fifths of what the Hub allows an anonymous user in one window.
MAX_REQUESTS = {"api": 400, "resolvers": 2400}
# Of the requests that the Hub says are left, these are for replies that other ranks still await.
_RESERVE = 200
_ENTRIES_A_PAGE = 1000
# The content network's addresses are good for an hour.
_SECONDS_TO_USE_AN_ADDRESS = 3000
_MAX_REDIRECTS = 8
BLOCK_BYTES = 16 << 20
# Enough to open a set and look at a few records without downloading much more than those.
RANGES_BEFORE_BLOCKS = 128
_KINDS_OF_REPOSITORY = ("datasets", "models", "spaces", "buckets")


class _Allowance:
    """The recent requests of one kind."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._times: deque[float] = deque()
        self._lock = threading.Lock()
        self.used_up_until = 0.0

    def take(self) -> None:
        with self._lock:
            now = time.monotonic()
            while self._times and self._times[0] <= now - _WINDOW_SECONDS:
                self._times.popleft()
            is_full = len(self._times) >= self._limit
            free_at = max(self._times[0] + _WINDOW_SECONDS if is_full else 0, self.used_up_until)
            if free_at > now:
                reason = "the Hub's limit on requests in five minutes is nearly reached"
                raise Postponed(reason, free_at - now + 0.01)
            self._times.append(now)

    def add(self, count: int) -> None:
        """For requests that have been made already."""
        with self._lock:
            self._times.extend([time.monotonic()] * count)


# By process, endpoint and kind, since all of a program's datasets count together.
_allowances: dict[tuple[int, str, str], _Allowance] = {}


class HubStore(Store):
    finds_by_listing = True
    _extra = "hf"
    _access_advice = "Run `hf auth login` or set HF_TOKEN. For a gated set, accept its terms too"
    _max_pause_seconds = _WINDOW_SECONDS + 30
    _has_addresses = True

    def info(self, key: str) -> FileInfo | None:
        folder, _, name = key.rpartition("/")
        return self.listing(folder).get(name)

    def _list(self, folder: str) -> Any:
        has_kind = self._root.partition("://")[2] in _KINDS_OF_REPOSITORY
        if folder.count("/") < 2 + has_kind:
            # Above any repository.
            return []
        allowance = self._allowance("api")
        allowance.take()
        try:
            entries = self._call("ls", folder, detail=True, refresh=True)
        except FileNotFoundError as error:
            # The client has asked about the parent too.
            allowance.add(1)
            if type(error.__cause__).__name__ == "RepositoryNotFoundError":
                raise LastingError(
                    f"the Hub has no such repository, or it is private. {self._access_advice}"
                ) from None
            raise
        allowance.add(len(entries) // _ENTRIES_A_PAGE)
        return entries

    def _described(self, key: str, entry: Mapping[str, Any]) -> FileInfo:
        info = super()._described(key, entry)
        # A large file's replies are tagged with its own hash, not with that of its pointer in git.
        for tag in filter(None, ((entry.get("lfs") or {}).get("sha256"), entry.get("xet_hash"))):
            self._same_versions.add((key, info.version, tag))
        return info

    def read(self, stored: RemoteObject, start: int, stop: int) -> bytes:
        if start >= stop or self._ask(stored.key, lambda: self._address(stored)).is_direct:
            return super().read(stored, start, stop)
        is_wanted = next(self._made("ranges", itertools.count)) >= RANGES_BEFORE_BLOCKS
        parts = []
        for first in range(start - start % BLOCK_BYTES, stop, BLOCK_BYTES):
            span = max(start, first), min(stop, first + BLOCK_BYTES)
            part = self._from_block(stored, first, *span, may_fetch=is_wanted)
            parts.append(super().read(stored, *span) if part is None else part)
        return b"".join(parts)

    def _from_block(
        self, stored: RemoteObject, first: int, start: int, stop: int, *, may_fetch: bool
    ) -> bytes | None:
        """None if the cache does not have the block that begins at `first`, and cannot get it."""
        identity = f"{self._client.endpoint} {self._root}{stored.key} {stored.info} {first}"
        name = hashlib.blake2b(os.fsencode(identity), digest_size=16).hexdigest()
        path = cache_folder() / f"{name}.block"
        if may_fetch and not os.path.exists(path):
            with entry_lock(name, lambda: None):
                if not os.path.exists(path):
                    self._save_block(stored, first, path)
        with suppress(OSError), path.open("rb", buffering=0) as file:
            content = os.pread(file.fileno(), stop - start, start - first)
            return content if len(content) == stop - start else None
        return None

    def _save_block(self, stored: RemoteObject, first: int, path: Path) -> None:
        stop = min(first + BLOCK_BYTES, stored.info.size)
        budget = self._made("budget", lambda: CacheBudget(()))
        # Evicting one block for another would make every read a download.
        budget.keep(path.stem)
        try:
            if not budget.claim(stop - first):
                return
        except OSError:
            return
        content = super().read(stored._replace(any_version=False), first, stop)
        with suppress(OSError), replacing(path) as file:
            file.write(content)

    def _get(self, stored: RemoteObject, start: int, stop: int) -> tuple[bytes, str]:
        wanted = {"Range": f"bytes={start}-{stop - 1}"}
        address = self._address(stored)
        reply = self._send("GET", address.url, wanted, stop - start)
        if reply.status_code in (400, 401, 403) and address.is_direct:
            # It has expired.
            address.expires = 0
            address = self._address(stored)
            reply = self._send("GET", address.url, wanted, stop - start)
        reply.raise_for_status()
        # An address in the content network always gives the same bytes.
        return reply.content, stored.info.version if address.is_direct else _tag(reply)

    def _find_address(self, stored: RemoteObject) -> Address:
        url = self._resolver_url(stored.key)
        for _ in range(_MAX_REDIRECTS):
            reply = self._send("HEAD", url, {})
            if not (reply.is_redirect and "Location" in reply.headers):
                reply.raise_for_status()
                break
            url = urljoin(url, reply.headers["Location"])
            if "X-Linked-Etag" in reply.headers or not self._is_counted(url):
                break
        address = Address(url, {}, _SECONDS_TO_USE_AN_ADDRESS)
        address.is_direct = not self._is_counted(url)
        if address.is_direct:
            self._require_version(stored._replace(any_version=False), _tag(reply))
        return address

    def _resolver_url(self, key: str) -> str:
        client = self._client
        if client._parent(self._root + key) not in client.dircache:  # noqa: SLF001 (fsspec's API)
            # In another process than the one that opened the set, the client lists the folder.
            self._made(
                ("folder", key.rpartition("/")[0]), lambda: self.listing(key.rpartition("/")[0])
            )
        url: str = client.url(self._root + key)
        return url

    def _is_counted(self, url: str) -> bool:
        return self._is_at_endpoint(url) or "/resolve/" in urlsplit(url).path

    def _is_at_endpoint(self, url: str) -> bool:
        return urlsplit(url)[:2] == urlsplit(str(self._client.endpoint))[:2]

    def _send(self, method: str, url: str, headers: dict[str, str], expected_bytes: int = 0) -> Any:
        from huggingface_hub.utils import build_hf_headers, get_session

        allowance = self._allowance("resolvers") if self._is_counted(url) else None
        if allowance:
            allowance.take()
        token = self._client.token if self._is_at_endpoint(url) else False
        ours = build_hf_headers(token=token, library_name="tonearm")
        session = get_session()
        # huggingface_hub uses requests before 1.0, and httpx since.
        redirects = (
            "follow_redirects" if hasattr(session, "follow_redirects") else "allow_redirects"
        )
        reply = session.request(
            method,
            url,
            headers=ours | {"Accept-Encoding": "identity"} | headers,
            timeout=patience(expected_bytes),
            **{redirects: method == "GET"},
        )
        if allowance:
            allowance.add(len(reply.history))
            # This also counts the requests of other ranks and programs.
            if (left := rate_limit(reply.headers)) and left.requests < _RESERVE:
                allowance.used_up_until = time.monotonic() + min(left.seconds, _WINDOW_SECONDS)
        return reply

    def _allowance(self, kind: str) -> _Allowance:
        name = os.getpid(), self._client.endpoint, kind
        return _allowances.setdefault(name, _Allowance(MAX_REQUESTS[kind]))


def _tag(reply: Any) -> str:
    tag = reply.headers.get("X-Linked-Etag") or reply.headers.get("ETag", "")
    return str(tag).removeprefix("W/").strip('"')
