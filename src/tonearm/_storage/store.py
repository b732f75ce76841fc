"""One bucket or web host, through fsspec, with bounded retries. Failures are OSErrors."""

import errno
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from tonearm._errors import UsageError, printable

T = TypeVar("T")

REQUESTS_AT_ONCE = 32
ATTEMPTS = 8
_FEWEST_ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.05
PATIENCE_SECONDS = 30
# A long reply gets more time, as if it came at this rate.
_SLOWEST_BYTES_A_SECOND = 50_000
# A client may have spent minutes on retries of its own.
_MOST_SECONDS_OF_RETRIES = 120

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
# Each client has its own name for what changes when an object is written.
_VERSION_KEYS = ("ETag", "generation", "etag", "Last-Modified", "LastModified", "mtime", "created")


class FileInfo(NamedTuple):
    size: int
    version: str


def attempts(first_pause: float) -> Iterator[int]:
    """Pauses ever longer between attempts, by uneven amounts so that ranks fall out of step."""
    deadline = time.monotonic() + _MOST_SECONDS_OF_RETRIES
    for attempt in range(ATTEMPTS):
        if attempt:
            if attempt >= _FEWEST_ATTEMPTS and time.monotonic() > deadline:
                return
            time.sleep(first_pause * 2 ** (attempt - 1) * random.SystemRandom().uniform(0.5, 1.5))
        yield attempt


class Store:
    """`root` is a URL with no path. Each `key` begins with a slash."""

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self.protocol, _, host = root.partition("://")
        self.is_web = self.protocol in ("http", "https")
        # Without any password, so that it can be shown.
        self.shown = f"{self.protocol}://{host.rpartition('@')[2]}"
        self._root = root
        self._options = dict(options)
        self._clients: dict[int, Any] = {}
        self.ignores_ranges: bool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_clients": {}}

    def info(self, key: str) -> FileInfo | None:
        """None for a folder, which on the web is any page."""
        info = self._ask(lambda: self._call("info", key))
        if info["type"] != "file" or (self.is_web and info.get("mimetype") == "text/html"):
            return None
        if info.get("size") is None:
            raise OSError(errno.EIO, "the server does not give its size")
        return _file_info(info)

    def listing(self, key: str) -> dict[str, FileInfo | None]:
        """Names of folders end in a slash. A web page's links come with no size or version."""
        folder = key.rstrip("/") + "/"
        entries = self._ask(lambda: self._call("ls", folder, detail=True))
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

        def request() -> bytes:
            expected = size if self.ignores_ranges else stop - start
            reply: bytes = self._call("cat_file", key, expected, start=start, end=stop)
            if len(reply) not in (stop - start, size):
                raise OSError(errno.EIO, f"{len(reply):,} of {stop - start:,} bytes came")
            if stop - start < size:
                self.ignores_ranges = len(reply) == size
            return reply[start:stop] if len(reply) == size else reply

        return self._ask(request) if start < stop else b""

    def upload(self, local: str, key: str) -> None:
        self._ask(lambda: self._client.put_file(local, self._root + key))

    def copy(self, key: str, target: str) -> None:
        self._ask(lambda: self._client.cp_file(self._root + key, self._root + target))

    def delete(self, key: str) -> None:
        self._ask(lambda: self._call("rm_file", key))

    def _call(self, method: str, key: str, expected_bytes: int = 0, **keywords: Any) -> Any:
        # A listing may have any number of pages.
        if self._client.async_impl and (method != "ls" or self.is_web):
            keywords["timeout"] = PATIENCE_SECONDS + expected_bytes / _SLOWEST_BYTES_A_SECOND
        reply = getattr(self._client, method)(self._root + key, **keywords)
        # With older aiohttp, that is what a request that has timed out gives.
        if reply is None and method != "rm_file":
            raise TimeoutError
        return reply

    def _ask(self, request: Callable[[], T]) -> T:
        for attempt in attempts(FIRST_PAUSE_SECONDS):
            try:
                return request()
            except UsageError:
                raise
            # Clients share no base class for their errors.
            except Exception as error:
                failure, may_pass = _explained(error)
                if not may_pass:
                    raise failure from None
                failure.strerror = f"{failure.strerror}, in {attempt + 1} attempts"
        raise failure

    @property
    def _client(self) -> Any:
        # A forked child needs its own, and must not close its parent's.
        if (process := os.getpid()) not in self._clients:
            self._clients.setdefault(process, self._connect())
        return self._clients[process]

    def _connect(self) -> Any:
        import fsspec

        options = {"skip_instance_cache": True, "use_listings_cache": False} | self._options
        if _EXTRAS.get(self.protocol) == "s3":
            pool = {"max_pool_connections": REQUESTS_AT_ONCE, "parameter_validation": False}
            configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = pool | configured | self._options.get("config_kwargs", {})
        try:
            if self.is_web:
                import aiohttp

                idle = aiohttp.ClientTimeout(
                    sock_connect=PATIENCE_SECONDS, sock_read=PATIENCE_SECONDS
                )
                options["client_kwargs"] = {"timeout": idle} | self._options.get(
                    "client_kwargs", {}
                )
            return fsspec.filesystem(self.protocol, **options)
        except ImportError as error:
            extra = _EXTRAS.get(self.protocol)
            remedy = f"pip install 'tonearm[{extra}]'" if extra else error
            raise UsageError(f"{self.protocol}:// needs another package: {remedy}") from None
        except (TypeError, ValueError) as error:
            raise UsageError(f"{printable(self.shown)} cannot be opened: {error}.") from None


def _file_info(info: Mapping[str, Any]) -> FileInfo:
    return FileInfo(int(info["size"]), next((str(info[k]) for k in _VERSION_KEYS if k in info), ""))


def _explained(error: BaseException) -> tuple[OSError, bool]:
    """An error that holds no signed URL, and whether another attempt might go better."""
    # fsspec reports every failure to describe a web address as a missing file.
    if isinstance(error, FileNotFoundError) and "aiohttp" in type(error.__cause__).__module__:
        error = error.__cause__ or error
    status = getattr(error, "status", None) or getattr(error, "code", None)
    kind = type(error).__name__
    if isinstance(error, FileNotFoundError) or status == 404:
        return FileNotFoundError(errno.ENOENT, "there is no such object or bucket"), False
    if isinstance(error, PermissionError) or status in (401, 403) or "Credential" in kind:
        cause = f"HTTP {status}" if status else error
        advice = "Check the credentials, or for a public bucket, the storage option anon"
        return PermissionError(errno.EACCES, f"access is refused ({cause}). {advice}"), False
    if isinstance(status, int):
        may_pass = status in (408, 429) or not 400 <= status < 500
        return OSError(errno.EIO, f"the server answered HTTP {status}"), may_pass
    if isinstance(error, TypeError):
        raise UsageError(f"A storage option is wrong: {error}.")
    text = getattr(error, "strerror", None) or str(error).partition("?")[0] or "no reply came"
    return OSError(errno.EIO, text.rstrip(".")), getattr(error, "errno", None) != errno.EINVAL
