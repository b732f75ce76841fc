"""Range requests in bulk, straight from sockets into the records' memory.

A full shuffle makes a request for each record, and a general HTTP client, even libcurl or obstore,
then takes a third as much CPU time as decoding does. So this speaks only enough HTTP/1.1 to accept
a reply that is exactly the range. Everything else, such as redirects, errors and retries, is left
to the store's own client.
"""

import functools
import itertools
import os
import re
import resource
import selectors
import socket
import ssl
import threading
import time
import urllib.request
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from tonearm._parallel import DaemonPool

# Enough for 8,000 requests a second where each takes 30 ms.
MAX_CONNECTIONS = 256
_FIRST_CONNECTIONS, _MIN_CONNECTIONS = 64, 8
_PATIENCE_SECONDS = 10
_SLOWEST_BYTES_A_SECOND = 200_000
_IDLE_SECONDS = 5
# Replies gather meanwhile, so that the decoding threads are interrupted less often.
_NAP_SECONDS = 0.002
_MAX_HEAD_BYTES = 64 << 10
# After this many failures in a row, no request is sent for a while.
_MAX_FAILURES = 8
_SECONDS_OF_REST = 20
_RESTS_THAT_SHOW_A_LASTING_FAULT = 3

LEGAL_IN_A_URL = "%/?:@!$&'()*+,;=[]|{}^"
_FIELD = re.compile(
    rb"\n(con(?:tent-(?:length|range|encoding)|nection)|transfer-encoding|retry-after|etag"
    rb"|last-modified): *([^\r]*)"
)


class _Origin(NamedTuple):
    host: str
    port: int
    # None without TLS. Otherwise a file of certificates, or whether to trust only the system's.
    verify: str | bool | None


class Address:
    """How to ask for an object during the next `seconds`. A reply's tag should be `version`."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        seconds: float,
        *,
        version: str = "",
        verify: str | bool = True,
    ) -> None:
        parts = urlsplit(url)
        is_secure = parts.scheme == "https"
        usual_port = 443 if is_secure else 80
        port = parts.port or usual_port
        self.url = url
        self.origin = _Origin(parts.hostname or "", port, verify if is_secure else None)
        self.version = _bare_tag(version.lower().encode(errors="replace"))
        self.expires = time.monotonic() + seconds
        self.has_worked = False
        # False for one that only the store's own client may use.
        self.is_direct = True
        # As botocore signs it.
        host = parts.netloc.rpartition("@")[2].removesuffix(f":{usual_port}")
        has_proxy = urllib.request.getproxies().keys() & {parts.scheme, "all"}
        self.needs_proxy = bool(has_proxy) and not urllib.request.proxy_bypass(host)
        fields = {"Host": host, "User-Agent": "tonearm", "Accept-Encoding": "identity"}
        fields |= {name.title(): value for name, value in headers.items()}
        fields.pop("Range", None)
        # A signature covers the target as it is written.
        target = quote(parts.path + f"?{parts.query}" * bool(parts.query), LEGAL_IN_A_URL)
        lines = [f"GET {target} HTTP/1.1", *map(": ".join, fields.items()), "Range: bytes="]
        self.request = "\r\n".join(lines).encode()

    @property
    def is_current(self) -> bool:
        return time.monotonic() < self.expires


def _bare_tag(tag: bytes) -> bytes:
    return tag.removeprefix(b"w/").strip(b'"')


class Failure(Exception):
    """`is_lasting` if the same request would fail again, though the store may be working."""

    def __init__(self, cause: str, *, is_lasting: bool = False, is_busy: bool = False) -> None:
        super().__init__(cause)
        self.is_lasting = is_lasting
        self.is_busy = is_busy


class DirectReader:
    """The direct requests to one store, in one process."""

    def __init__(self) -> None:
        # Why they cannot be used, once that is known.
        self.problem: str | None = None
        self._failures = self._rests = 0
        self._rests_until = 0.0

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def rest(self, problem: str | None = None) -> None:
        self.problem = self.problem or problem
        self._failures, self._rests_until = 0, time.monotonic() + _SECONDS_OF_REST

    def note(self, failure: Failure | None) -> None:
        if failure is None:
            self._failures = self._rests = 0
        elif not self.is_resting:
            self._failures += 1
            if self._failures >= _MAX_FAILURES:
                self._rests += 1
                is_lasting = failure.is_lasting or self._rests >= _RESTS_THAT_SHOW_A_LASTING_FAULT
                self.rest(str(failure) if is_lasting else None)

    def read(
        self, ranges: Sequence[tuple[Address, int, memoryview, bool]], abandoned: threading.Event
    ) -> list[bool]:
        """Whether each memory was filled with the bytes from its start on.

        The last of each tuple says that any version of the object will do.
        """
        group = _Group(self, abandoned, len(ranges), threading.Event())
        transfers = [_Transfer(*one, group) for one in ranges]
        by_origin: dict[_Origin, list[_Transfer]] = {}
        for transfer in transfers:
            by_origin.setdefault(transfer.address.origin, []).append(transfer)
        for origin, some in by_origin.items():
            _submit(origin, some)
        while transfers and not (group.ended.wait(0.05) or abandoned.is_set()):
            pass
        return [transfer.has_arrived for transfer in transfers]


@dataclass(slots=True)
class _Group:
    reader: DirectReader
    abandoned: threading.Event
    size: int
    ended: threading.Event
    count: Iterator[int] = field(default_factory=lambda: itertools.count(1))


@dataclass(slots=True)
class _Transfer:
    address: Address
    start: int
    memory: memoryview
    any_version: bool
    group: _Group
    has_arrived: bool = False

    def end(self) -> None:
        if next(self.group.count) == self.group.size:
            self.group.ended.set()

    def check(self, head: bytes) -> bool:
        """Raises unless the body will be exactly our bytes. Whether the connection stays open."""
        status, fields = head[9:12], dict(_FIELD.findall(head.lower()))
        if status != b"206" and (status != b"200" or self.start):
            raise self._refusal(status, fields)
        if (
            b"transfer-encoding" in fields
            or fields.get(b"content-encoding", b"identity") != b"identity"
        ):
            raise Failure("the server encodes its replies", is_lasting=True)
        first = b"bytes %d-" % self.start
        has_size = fields.get(b"content-length") == b"%d" % len(self.memory)
        if not (has_size and fields.get(b"content-range", first).startswith(first)):
            raise Failure("the server sends other bytes than were asked for")
        if not self.any_version and (version := self.address.version):
            tags = _bare_tag(fields.get(b"etag", b"")), fields.get(b"last-modified")
            if version not in tags:
                raise Failure("the replies do not show the object's version")
        return head.startswith(b"HTTP/1.1") and b"close" not in fields.get(b"connection", b"")

    def _refusal(self, status: bytes, fields: Mapping[bytes, bytes]) -> Failure:
        cause = f"the server answers HTTP {int(status) if status.isdigit() else 'wrongly'}"
        if b"retry-after" in fields:
            # The store's own client knows how long to wait.
            self.group.reader.rest()
        if status in (b"408", b"429") or status.startswith(b"5"):
            return Failure(cause, is_busy=status in (b"429", b"503"))
        self.address.expires = 0
        return Failure(cause, is_lasting=True)


class _Connection:
    __slots__ = ("deadline", "head", "socket", "stays_open", "transfer", "unfilled")

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.transfer: _Transfer | None = None
        # None until the reply's head has come.
        self.unfilled: memoryview | None = None

    def send(self, transfer: _Transfer, now: float) -> None:
        size = len(transfer.memory)
        self.transfer, self.head = transfer, b""
        self.deadline = now + _PATIENCE_SECONDS + size / _SLOWEST_BYTES_A_SECOND
        span = transfer.start, transfer.start + size - 1
        # The socket's buffer is empty, so this does not block.
        self.socket.sendall(b"%b%d-%d\r\n\r\n" % (transfer.address.request, *span))

    def receive(self) -> bool:
        """Takes what has come, and says whether the reply is complete."""
        try:
            while self.unfilled is None:
                self._receive_head()
            while self.unfilled:
                if not (count := self.socket.recv_into(self.unfilled)):
                    raise Failure("the server cuts its replies short")
                self.unfilled = self.unfilled[count:]
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return False
        return True

    def _receive_head(self) -> None:
        more = self.socket.recv(2048)
        if not more or self.transfer is None or len(self.head) > _MAX_HEAD_BYTES:
            raise Failure("the server closes the connection, or does not speak HTTP")
        self.head += more
        head, has_ended, body = self.head.partition(b"\r\n\r\n")
        if has_ended:
            self.stays_open = self.transfer.check(head)
            if len(body) > len(memory := self.transfer.memory):
                raise Failure("the server sends more than it announces")
            memory[: len(body)] = body
            self.unfilled = memory[len(body) :]


@functools.cache
def _tls_context(verify: str | bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=verify if isinstance(verify, str) else None)
    if verify is False:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _connect(origin: _Origin) -> socket.socket:
    context = None if origin.verify is None else _tls_context(origin.verify)
    connected = socket.create_connection((origin.host, origin.port), _PATIENCE_SECONDS)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if context:
        connected = context.wrap_socket(connected, server_hostname=origin.host)
    connected.setblocking(False)
    return connected


class _Pool:
    """The connections to one origin, and a thread that lives for as long as they are in use."""

    def __init__(self, origin: _Origin) -> None:
        self.waiting: deque[_Transfer] = deque()
        self.has_work = threading.Event()
        self._origin = origin
        self._selector = selectors.DefaultSelector()
        self._connector = DaemonPool(_FIRST_CONNECTIONS // 4, "tonearm-connect")
        self._connecting: list[Future[socket.socket]] = []
        self._open: set[_Connection] = set()
        self._idle: list[_Connection] = []
        self._replies = 0
        # It falls when the server says that it is busy, and then slowly recovers.
        self._ceiling = MAX_CONNECTIONS
        self._next_review = 0.0
        self._share = 1

    def run(self) -> None:
        try:
            while self._pause():
                for key, _ in self._selector.select(0):
                    self._receive(key.data)
                if (now := time.monotonic()) > self._next_review:
                    self._review(now)
                self._adopt_connections()
                self._send(now)
        finally:
            with _pools_lock:
                del _pools[self._origin]
            self._connector.shutdown(wait=False)
            for connection in list(self._open):
                self._close(connection)
            self._selector.close()
            while self.waiting:
                self.waiting.popleft().end()

    def _pause(self) -> bool:
        """False once there has been nothing to do for a while."""
        self.has_work.clear()
        if self.waiting or self._connecting or len(self._idle) < len(self._open):
            time.sleep(_NAP_SECONDS)
            return True
        return self.has_work.wait(_IDLE_SECONDS)

    def _review(self, now: float) -> None:
        self._next_review = now + 0.25
        self._ceiling = min(self._ceiling + 1, MAX_CONNECTIONS)
        # macOS allows a process only 256 files by default.
        max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        total = MAX_CONNECTIONS if max_files < 0 else min(MAX_CONNECTIONS, max_files // 4)
        self._share = max(total // len(_pools), 1)
        for connection in [one for one in self._open if one.transfer and one.deadline < now]:
            self._close(connection, Failure("the server does not reply in time"))
        while self._idle and len(self._open) > self._limit:
            self._close(self._idle[-1])

    @property
    def _limit(self) -> int:
        return min(_FIRST_CONNECTIONS + self._replies, self._ceiling, self._share)

    def _adopt_connections(self) -> None:
        for attempt in [one for one in self._connecting if one.done()]:
            self._connecting.remove(attempt)
            if (error := attempt.exception()) is None:
                connection = _Connection(attempt.result())
                self._selector.register(connection.socket, selectors.EVENT_READ, connection)
                self._open.add(connection)
                self._idle.append(connection)
            elif self._open:
                self._ceiling = len(self._open)
            elif self.waiting:
                transfer = self.waiting.popleft()
                is_lasting = isinstance(error, ssl.SSLError)
                transfer.group.reader.note(Failure(str(error), is_lasting=is_lasting))
                transfer.end()

    def _send(self, now: float) -> None:
        waiting = self.waiting
        while waiting:
            group = waiting[0].group
            if group.abandoned.is_set() or group.reader.is_resting:
                waiting.popleft().end()
            elif self._idle:
                connection = self._idle.pop()
                try:
                    connection.send(waiting.popleft(), now)
                except OSError as error:
                    self._close(connection, Failure(str(error)))
            else:
                break
        for _ in range(min(len(waiting), self._limit - len(self._open)) - len(self._connecting)):
            self._connecting.append(self._connector.submit(_connect, self._origin))

    def _receive(self, connection: _Connection) -> None:
        try:
            if not connection.receive():
                return
        except (Failure, OSError) as error:
            self._close(connection, error if isinstance(error, Failure) else Failure(str(error)))
            return
        transfer, connection.transfer, connection.unfilled = connection.transfer, None, None
        assert transfer
        transfer.has_arrived = transfer.address.has_worked = True
        transfer.group.reader.note(None)
        transfer.end()
        self._replies += 1
        self._idle.append(connection)
        if not connection.stays_open or len(self._open) > self._limit:
            self._close(connection)

    def _close(self, connection: _Connection, failure: Failure | None = None) -> None:
        self._selector.unregister(connection.socket)
        connection.socket.close()
        self._open.remove(connection)
        if (transfer := connection.transfer) is None:
            self._idle.remove(connection)
            return
        if failure and failure.is_busy:
            self._ceiling = max(min(self._ceiling, len(self._open) * 3 // 4), _MIN_CONNECTIONS)
        # An address that has worked and is now refused has only expired.
        if failure and not (failure.is_lasting and transfer.address.has_worked):
            transfer.group.reader.note(failure)
        transfer.end()


def _submit(origin: _Origin, transfers: Sequence[_Transfer]) -> None:
    """All of a process's stores share the pools, so that their connections do not add up."""
    with _pools_lock:
        if origin not in _pools:
            _pools[origin] = _Pool(origin)
            threading.Thread(target=_pools[origin].run, name="tonearm-direct", daemon=True).start()
        _pools[origin].waiting.extend(transfers)
        _pools[origin].has_work.set()


_pools: dict[_Origin, _Pool] = {}
_pools_lock = threading.Lock()


def _forget_pools() -> None:
    """A forked child must not use its parent's connections."""
    global _pools_lock
    _pools.clear()
    _pools_lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_pools)
