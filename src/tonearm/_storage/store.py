"""One bucket or web host, through fsspec, with bounded retries. Failures are OSErrors."""

import errno
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tonearm._errors import UsageError, printable, warn
from tonearm._parallel import DaemonPool, wait_for_result
from tonearm._storage.direct import Address, DirectReader, Failure
from tonearm._storage.store_errors import (
    ChangedError,
    Diagnosis,
    LastingError,
    Postponed,
    Watchdog,
    WatchedRequest,
    diagnose,
    encoding_problem,
    is_gzipped_twice,
    without_secrets,
)

T = TypeVar("T")

REQUESTS_AT_ONCE = 32
ATTEMPTS = 8
_MIN_ATTEMPTS = 3
# For a host that has never answered, whose name is more likely mistyped.
_ATTEMPTS_TO_REACH = 5
FIRST_PAUSE_SECONDS = 0.1
# Multiples of the first, which add up to about a minute.
_PAUSES = (1, 3, 9, 27, 80, 200, 300)
PATIENCE_SECONDS = 30
# A long reply gets more time, as if it came at this rate.
_SLOWEST_BYTES_A_SECOND = 50_000
# A client may have spent minutes on retries of its own.
_MAX_SECONDS_OF_RETRIES = 120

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


class RemoteObject(NamedTuple):
    key: str
    # As it was when it was opened.
    info: FileInfo
    # True where checksums would show a change, so that the version need not be checked.
    any_version: bool = False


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


def patience(expected_bytes: int = 0) -> float:
    return PATIENCE_SECONDS + expected_bytes / _SLOWEST_BYTES_A_SECOND


@dataclass
class _ProcessState:
    """A forked child needs its own, and must not close its parent's."""

    watchdog: Watchdog = field(default_factory=Watchdog)
    direct: DirectReader = field(default_factory=DirectReader)
    finder: DaemonPool = field(default_factory=lambda: DaemonPool(16, "tonearm-address"))
    # Clients by their purpose, and addresses by their object.
    made: dict[Any, Any] = field(default_factory=dict)
    locks: dict[Any, threading.Lock] = field(default_factory=dict)
    # When a server asks one request to wait, all do.
    busy_until: float = 0
    has_warned: bool = False


class Store:
    """`root` is a URL with no path. Each `key` begins with a slash.

    This class serves any of fsspec's protocols. Its subclasses know more about theirs.
    """

    is_web = False
    # Whether a file is found at less cost by listing its folder, once for all the files there.
    finds_by_listing = False
    _extra: str | None = None
    _access_advice = "Check the credentials, or for a public bucket, the storage option anon"
    _max_pause_seconds = 120
    # Whether `_find_address` is implemented.
    _has_addresses = False

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self.protocol = root.partition("://")[0]
        self.shown = without_secrets(root)
        self._root = root
        self._options = dict(options)
        self._states: dict[int, _ProcessState] = {}
        self._has_answered = False
        self.ignores_ranges: bool | None = None
        # The keys that are served with `Content-Encoding: gzip`.
        self.gzip_encoded: set[str] = set()
        # A key, its version, and another tag that replies give to that version.
        self._same_versions: set[tuple[str, str, str]] = set()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_states": {}}

    # What is there.

    def info(self, key: str) -> FileInfo | None:
        """None for a folder."""
        try:
            entry = self._ask(key, lambda: self._call("info", key))
        except OSError as error:
            # Credentials for `set/` do not cover `set`. And a refused HEAD has no body that could
            # name its cause, such as an expired token, while a refused listing has.
            if error.errno in (errno.EACCES, errno.EINVAL) and self._is_folder(key):
                return None
            raise
        return self._described(key, entry) if entry["type"] == "file" else None

    def _is_folder(self, key: str) -> bool:
        with suppress(FileNotFoundError, PermissionError):
            return bool(self.listing(key))
        return False

    def listing(self, key: str) -> dict[str, FileInfo | None]:
        """Names of folders end in a slash. A web page's links come with no size or version."""
        folder = key.rstrip("/") + "/"
        entries = self._ask(folder, lambda: self._list(folder))
        fsspec_path = self._client._strip_protocol(self._root + folder)  # noqa: SLF001 (fsspec's API)
        prefix = fsspec_path.rstrip("/") + "/"
        found: dict[str, FileInfo | None] = {}
        for entry in entries:
            name = entry["name"].removeprefix(prefix).removeprefix("./").rstrip("/")
            if entry["name"].startswith(prefix) and name.strip(".") and "/" not in name:
                if entry["type"] == "directory":
                    found[name + "/"] = None
                elif not self.is_web:
                    found[name] = self._described(folder + name, entry)
                elif not any(mark in name for mark in "?#:"):
                    found[name] = None
        return found

    def _list(self, folder: str) -> Any:
        return self._call("ls", folder, detail=True)

    def _described(self, key: str, entry: Mapping[str, Any]) -> FileInfo:
        if entry.get("size") is None:
            raise LastingError("the server does not give its size")
        if entry.get("contentEncoding") == "gzip":
            self.gzip_encoded.add(key)
        version = next((entry[name] for name in _VERSION_KEYS if entry.get(name) is not None), "")
        return FileInfo(int(entry["size"]), str(version))

    # Reading.

    def read(self, stored: RemoteObject, start: int, stop: int) -> bytes:
        """Exactly those bytes."""
        key, size = stored.key, stored.info.size

        def request() -> tuple[bytes, str]:
            reply, tag = self._get(stored, start, stop)
            is_whole = len(reply) in (stop - start, size)
            is_encoded = key in self.gzip_encoded
            if is_encoded and (not is_whole or (start == 0 and is_gzipped_twice(reply))):
                raise LastingError(encoding_problem("gzip"))
            if not is_whole:
                raise OSError(errno.EIO, f"{len(reply):,} of {stop - start:,} bytes came")
            if stop - start < size:
                self.ignores_ranges = len(reply) == size
            return reply[start:stop] if len(reply) == size else reply, tag

        if start >= stop:
            return b""
        content, tag = self._ask(key, request)
        self._require_version(stored, tag)
        return content

    def _get(self, stored: RemoteObject, start: int, stop: int) -> tuple[bytes, str]:
        """One attempt. With the bytes comes the tag of their version, if the reply has one."""
        return self._call("cat_file", stored.key, stop - start, start=start, end=stop), ""

    def _require_version(self, stored: RemoteObject, tag: str) -> None:
        """Or a range of a replaced object would pass for one of the object that was opened."""
        version = stored.info.version
        if stored.any_version or not version or tag == version:
            return
        if (stored.key, version, tag) not in self._same_versions:
            with suppress(FileNotFoundError):
                if self.info(stored.key) == stored.info:
                    self._same_versions.update([(stored.key, version, tag)] if tag else [])
                    return
            raise ChangedError

    def read_directly(
        self, ranges: Sequence[tuple[RemoteObject, int, memoryview]], abandoned: threading.Event
    ) -> list[bool]:
        """One cheap attempt to fill each memory from its start on. For False, use `read`."""
        state = self._state
        if (
            not self._has_addresses
            or state.direct.is_resting
            or time.monotonic() < state.busy_until
        ):
            return [False] * len(ranges)
        addresses = self._addresses({stored for stored, _, _ in ranges})
        usable = [
            (address, start, memory, stored.any_version)
            for stored, start, memory in ranges
            if (address := addresses[stored]) and address.is_direct
        ]
        outcomes = state.direct.read(usable, abandoned)
        if len(usable) == len(ranges):
            return outcomes
        arrived = iter(outcomes)
        chosen = (addresses[stored] for stored, _, _ in ranges)
        return [bool(address and address.is_direct and next(arrived)) for address in chosen]

    def warn_if_slow(self) -> None:
        """For when `read` has given what `read_directly` did not."""
        state = self._state
        if state.direct.problem and not state.has_warned:
            state.has_warned = True
            warn(
                f"A full shuffle of {printable(self.shown)} is slow, since it cannot use direct "
                f'range requests: {printable(state.direct.problem)}. shuffle="blocks" needs '
                "far fewer requests."
            )

    def _addresses(self, objects: set[RemoteObject]) -> dict[RemoteObject, Address | None]:
        state, now = self._state, time.monotonic()
        found = {stored: state.made.get(stored[:2]) for stored in objects}
        unknown = [stored for stored, one in found.items() if not one or one.expires < now]
        futures = [state.finder.submit(self._address_or_none, stored) for stored in unknown]
        found.update(zip(unknown, map(wait_for_result, futures), strict=True))
        if any(one and one.is_direct and one.needs_proxy for one in found.values()):
            state.direct.rest("a proxy is in use")
            return dict.fromkeys(found)
        return found

    def _address_or_none(self, stored: RemoteObject) -> Address | None:
        """A failure that matters is met again by `read`, which can retry and explain it."""
        direct = self._state.direct
        try:
            return None if direct.is_resting else self._address(stored)
        except Failure as failure:
            direct.rest(str(failure))
        except Postponed:
            pass
        except Exception as error:
            found = diagnose(error, self._access_advice)
            direct.note(Failure(str(found.error.strerror), is_lasting=not found.may_pass))
        return None

    def _address(self, stored: RemoteObject) -> Address:
        return self._made(
            stored[:2], lambda: self._find_address(stored), lambda one: one.is_current
        )

    def _find_address(self, stored: RemoteObject) -> Address:
        """Raises Failure if the options rule out direct requests."""
        raise NotImplementedError

    # Writing.

    def upload(self, local: str, key: str) -> None:
        self._ask(key, lambda: self._client.put_file(local, self._root + key), is_long=True)

    def copy(self, key: str, target: str) -> None:
        self._ask(
            key, lambda: self._client.cp_file(self._root + key, self._root + target), is_long=True
        )

    def delete(self, key: str) -> None:
        self._ask(key, lambda: self._call("rm_file", key))

    # Requests, and their retries.

    def _call(self, method: str, key: str, expected_bytes: int = 0, **keywords: Any) -> Any:
        client = keywords.pop("client", None) or self._client
        # A listing may have any number of pages.
        if client.async_impl and (method != "ls" or self.is_web):
            keywords["timeout"] = patience(expected_bytes)
        reply = getattr(client, method)(self._root + key, **keywords)
        # With older aiohttp, that is what a request that has timed out gives.
        if reply is None and method != "rm_file":
            raise TimeoutError
        return reply

    def _ask(self, key: str, request: Callable[[], T], *, is_long: bool = False) -> T:
        path, _, query = key.partition("?")
        is_signed = self.is_web and bool(query)
        deadline = time.monotonic() + _MAX_SECONDS_OF_RETRIES
        delay = None if is_long else "the reply is slow, or has stalled"
        with self._state.watchdog.watching(self.shown + path, delay) as watched:
            for attempt in range(1, ATTEMPTS + 1):
                try:
                    reply = self._when_allowed(request, watched)
                except UsageError:
                    raise
                except Exception as error:
                    found = diagnose(error, self._access_advice, is_signed=is_signed)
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

    def _when_allowed(self, request: Callable[[], T], watched: WatchedRequest) -> T:
        if (wait := self._state.busy_until - time.monotonic()) > 0:
            watched.delay = "the server has asked for a pause (Retry-After)"
            time.sleep(wait)
        while True:
            try:
                return request()
            except Postponed as postponed:
                watched.delay = postponed.reason
                time.sleep(postponed.seconds)

    def _pause_all(self, found: Diagnosis) -> None:
        if found.retry_after > self._max_pause_seconds:
            raise LastingError(
                f"{found.error.strerror}, and asks for a pause of {found.retry_after:,.0f} s "
                f"(Retry-After). tonearm waits for at most {self._max_pause_seconds} s"
            )
        state = self._state
        state.busy_until = max(state.busy_until, time.monotonic() + found.retry_after)

    # Clients.

    @property
    def _state(self) -> _ProcessState:
        process = os.getpid()
        return self._states.get(process) or self._states.setdefault(process, _ProcessState())

    def _made(
        self, name: object, make: Callable[[], T], is_current: Callable[[T], bool] = bool
    ) -> T:
        """What `make` gives, made by only one thread, and kept for as long as it is current."""
        state = self._state
        with state.locks.setdefault(name, threading.Lock()):
            if name not in state.made or not is_current(state.made[name]):
                state.made[name] = make()
            made: T = state.made[name]
            return made

    @property
    def _client(self) -> Any:
        return self._made("client", self._connect)

    def _connect(self, **changes: Any) -> Any:
        options = {"skip_instance_cache": True, "use_listings_cache": False} | self._options
        try:
            return self._new_client(options | changes)
        except ImportError as error:
            remedy = f"pip install 'tonearm[{self._extra}]'" if self._extra else error
            raise UsageError(f"{self.protocol}:// needs another package: {remedy}") from None
        except (TypeError, ValueError) as error:
            raise UsageError(f"{printable(self.shown)} cannot be opened: {error}.") from None

    def _new_client(self, options: dict[str, Any]) -> Any:
        import fsspec

        kind = fsspec.get_filesystem_class(self.protocol)
        # Such as the account in abfs://container@account.dfs.core.windows.net.
        in_url = kind._get_kwargs_from_urls(self._root)  # noqa: SLF001 (fsspec's API)
        return kind(**in_url | options)
