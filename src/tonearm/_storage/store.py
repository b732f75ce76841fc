"""One bucket or web host, through fsspec, with bounded retries. Failures are OSErrors."""

import errno
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tonearm._errors import UsageError, printable, warn
from tonearm._storage.store_errors import (
    Diagnosis,
    LastingError,
    Watchdog,
    diagnose,
    encoding_problem,
    has_shard_name,
    is_gzipped_twice,
    without_secrets,
)

if TYPE_CHECKING:
    from tonearm._storage.range_requests import PresignedReader

T = TypeVar("T")

REQUESTS_AT_ONCE = 32
ATTEMPTS = 8
_MIN_ATTEMPTS = 3
# For a host that has never answered, whose name is more likely mistyped.
_ATTEMPTS_TO_REACH = 5
FIRST_PAUSE_SECONDS = 0.1
# Multiples of the first, which add up to about a minute.
_PAUSES = (1, 3, 9, 27, 80, 200, 300)
_LONGEST_RETRY_AFTER_SECONDS = 120
PATIENCE_SECONDS = 30
# A long reply gets more time, as if it came at this rate.
_SLOWEST_BYTES_A_SECOND = 50_000
# A client may have spent minutes on retries of its own.
_MAX_SECONDS_OF_RETRIES = 120

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
# Each client has its own name for what changes when an object is written.
_VERSION_KEYS = (
    "ETag",
    "generation",
    "etag",
    "Last-Modified",
    "LastModified",
    "blob_id",
    "mtime",
    "created",
)


class FileInfo(NamedTuple):
    size: int
    version: str


def attempts(first_pause: float) -> Iterator[int]:
    """Pauses ever longer between attempts, by uneven amounts so that ranks fall out of step."""
    deadline = time.monotonic() + _MAX_SECONDS_OF_RETRIES
    for attempt in range(ATTEMPTS):
        if attempt:
            if attempt >= _MIN_ATTEMPTS and time.monotonic() > deadline:
                return
            time.sleep(first_pause * 2 ** (attempt - 1) * _jitter())
        yield attempt


def _jitter() -> float:
    return random.SystemRandom().uniform(0.5, 1.5)


class Store:
    """`root` is a URL with no path. Each `key` begins with a slash."""

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self.protocol = root.partition("://")[0]
        self.is_web = self.protocol in ("http", "https")
        self.shown = without_secrets(root)
        self.is_s3 = _EXTRAS.get(self.protocol) == "s3"
        self._root = root
        self._options = dict(options)
        self._clients: dict[int, Any] = {}
        self._presigned: dict[int, PresignedReader | None] = {}
        self._watchdogs: dict[int, Watchdog] = {}
        self._has_answered = False
        # When a server asks one request to wait, all do.
        self._busy_until = 0.0
        self.ignores_ranges: bool | None = None
        # The keys that are served with `Content-Encoding: gzip`.
        self.gzip_encoded: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {
            "_clients": {},
            "_presigned": {},
            "_watchdogs": {},
            "_busy_until": 0.0,
        }

    def info(self, key: str) -> FileInfo | None:
        """None for a folder, which on the web is any page."""
        try:
            info = self._ask(key, lambda: self._call("info", key))
        except OSError as error:
            # Credentials for `set/` do not cover `set`. And a refused HEAD has no body that could
            # name its cause, such as an expired token, while a refused listing has.
            is_refused = error.errno in (errno.EACCES, errno.EINVAL)
            if is_refused and not self.is_web and self._is_folder(key):
                return None
            raise
        path, _, query = key.partition("?")
        if info["type"] == "page" and (query or has_shard_name(path)) and not self._is_folder(path):
            raise LastingError(
                "the server sends a web page (text/html) in its place, perhaps to ask for a "
                "login. Give the address of the file itself"
            )
        if info.get("is_gzipped"):
            self.gzip_encoded.add(key)
        return _file_info(info) if info["type"] == "file" else None

    def _is_folder(self, key: str) -> bool:
        with suppress(FileNotFoundError, PermissionError):
            return bool(self.listing(key))
        return False

    def listing(self, key: str) -> dict[str, FileInfo | None]:
        """Names of folders end in a slash. A web page's links come with no size or version."""
        folder = key.rstrip("/") + "/"
        entries = self._ask(folder, lambda: self._call("ls", folder, detail=True))
        fsspec_path = self._client._strip_protocol(self._root + folder)  # noqa: SLF001 (fsspec's API)
        prefix = fsspec_path.rstrip("/") + "/"
        found: dict[str, FileInfo | None] = {}
        for entry in entries:
            name = entry["name"].removeprefix(prefix).removeprefix("./").rstrip("/")
            is_link = self.is_web and any(mark in name for mark in "?#:")
            if entry["name"].startswith(prefix) and name.strip(".") and "/" not in name:
                if entry["type"] == "directory":
                    found[name + "/"] = None
                elif not is_link:
                    found[name] = None if self.is_web else _file_info(entry)
        return found

    def read(self, key: str, start: int, stop: int, size: int) -> bytes:
        """Exactly those bytes of an object that has `size`."""

        is_encoded = key in self.gzip_encoded
        options: dict[str, Any] = {"decode": not is_encoded} if self.is_web else {}
        if self.protocol == "hf":
            # Its client would read 5 MB ahead of each range.
            options["cache_type"] = "none"

        def request() -> bytes:
            expected = size if self.ignores_ranges else stop - start
            reply: bytes = self._call("cat_file", key, expected, start=start, end=stop, **options)
            is_whole = len(reply) in (stop - start, size)
            if is_encoded and (not is_whole or (start == 0 and is_gzipped_twice(reply))):
                raise LastingError(encoding_problem("gzip"))
            if not is_whole:
                raise OSError(errno.EIO, f"{len(reply):,} of {stop - start:,} bytes came")
            if stop - start < size:
                self.ignores_ranges = len(reply) == size
            return reply[start:stop] if len(reply) == size else reply

        return self._ask(key, request) if start < stop else b""

    def try_ranges(
        self, ranges: Sequence[tuple[str, int, int]], abandoned: threading.Event
    ) -> list[bytes | None]:
        """From S3, each key's bytes from start to stop, at little cost. For None, use `read`."""
        if (process := os.getpid()) not in self._presigned:
            self._presigned.setdefault(process, self._presigned_reader())
        reader = self._presigned[process]
        return reader.read(ranges, abandoned) if reader else [None] * len(ranges)

    def _presigned_reader(self) -> "PresignedReader | None":
        import fsspec

        try:
            from tonearm._storage.range_requests import PresignedReader, may_presign
        except ImportError:
            warn("S3 is read several times as fast with pycurl: pip install 'tonearm[s3]'")
            return None
        options = fsspec.config.conf.get("s3", {}) | self._options
        if not may_presign(options):
            return None
        # Unless it is told, botocore presigns in an old way that newer buckets refuse.
        signer = self._connect(cache_regions=True, config_kwargs={"signature_version": "s3v4"})
        return PresignedReader(signer, self._root, options.get("profile"))

    def upload(self, local: str, key: str) -> None:
        self._ask(key, lambda: self._client.put_file(local, self._root + key), is_long=True)

    def copy(self, key: str, target: str) -> None:
        self._ask(
            key, lambda: self._client.cp_file(self._root + key, self._root + target), is_long=True
        )

    def delete(self, key: str) -> None:
        self._ask(key, lambda: self._call("rm_file", key))

    def _call(self, method: str, key: str, expected_bytes: int = 0, **keywords: Any) -> Any:
        # A listing may have any number of pages.
        if self._client.async_impl and (method != "ls" or self.is_web):
            keywords["timeout"] = PATIENCE_SECONDS + expected_bytes / _SLOWEST_BYTES_A_SECOND
        reply = getattr(self._client, method)(self._root + key, **keywords)
        # With older aiohttp, that is what a request that has timed out gives.
        if reply is None and method != "rm_file":
            raise TimeoutError
        return reply

    def _ask(self, key: str, request: Callable[[], T], *, is_long: bool = False) -> T:
        if (process := os.getpid()) not in self._watchdogs:
            self._watchdogs.setdefault(process, Watchdog())
        path, _, query = key.partition("?")
        deadline = time.monotonic() + _MAX_SECONDS_OF_RETRIES
        delay = None if is_long else "the reply is slow, or has stalled"
        with self._watchdogs[process].watching(self.shown + path, delay) as watched:
            for attempt in range(1, ATTEMPTS + 1):
                if (wait := self._busy_until - time.monotonic()) > 0:
                    watched.delay = "the server has asked for a pause (Retry-After)"
                    time.sleep(wait)
                try:
                    reply = request()
                except UsageError:
                    raise
                except Exception as error:
                    found = diagnose(error, is_web=self.is_web, is_signed=bool(query))
                else:
                    self._has_answered = True
                    return reply
                if not found.may_pass:
                    raise found.error
                watched.delay = found.error.strerror
                self._pause_all(found)
                is_absent = found.is_unreachable and not self._has_answered
                is_late = attempt >= _MIN_ATTEMPTS and time.monotonic() > deadline
                if is_late or attempt >= (_ATTEMPTS_TO_REACH if is_absent else ATTEMPTS):
                    break
                time.sleep(FIRST_PAUSE_SECONDS * _PAUSES[attempt - 1] * _jitter())
        raise OSError(errno.EIO, f"{found.error.strerror}, in {attempt} attempts")

    def _pause_all(self, found: Diagnosis) -> None:
        if found.retry_after > _LONGEST_RETRY_AFTER_SECONDS:
            raise LastingError(
                f"{found.error.strerror}, and asks for a pause of {found.retry_after:,.0f} s "
                f"(Retry-After). tonearm waits for at most {_LONGEST_RETRY_AFTER_SECONDS} s"
            )
        self._busy_until = max(self._busy_until, time.monotonic() + found.retry_after)

    @property
    def _client(self) -> Any:
        # A forked child needs its own, and must not close its parent's.
        if (process := os.getpid()) not in self._clients:
            self._clients.setdefault(process, self._connect())
        return self._clients[process]

    def _connect(self, **more: Any) -> Any:
        import fsspec

        options = {"skip_instance_cache": True, "use_listings_cache": False} | self._options
        if self.is_s3:
            pool = {"max_pool_connections": REQUESTS_AT_ONCE, "parameter_validation": False}
            configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = pool | configured | self._options.get("config_kwargs", {})
        try:
            if self.is_web:
                from tonearm._storage.web_client import WebClient, session_options

                chosen = self._options.get("client_kwargs", {})
                options["client_kwargs"] = session_options(PATIENCE_SECONDS) | chosen
                return WebClient(**options)
            kind = fsspec.get_filesystem_class(self.protocol)
            # Such as the account in abfs://container@account.dfs.core.windows.net.
            in_url = kind._get_kwargs_from_urls(self._root)  # noqa: SLF001 (fsspec's API)
            return kind(**in_url | options | more)
        except ImportError as error:
            extra = _EXTRAS.get(self.protocol)
            remedy = f"pip install 'tonearm[{extra}]'" if extra else error
            raise UsageError(f"{self.protocol}:// needs another package: {remedy}") from None
        except (TypeError, ValueError) as error:
            raise UsageError(f"{printable(self.shown)} cannot be opened: {error}.") from None


def _file_info(info: Mapping[str, Any]) -> FileInfo:
    if info.get("size") is None:
        raise LastingError("the server does not give its size")
    version = next((info[key] for key in _VERSION_KEYS if info.get(key) is not None), "")
    return FileInfo(int(info["size"]), str(version))
