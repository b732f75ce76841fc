"""What goes wrong with a bucket or a web server, worded without a URL's secrets."""

import errno
import json
import re
import socket
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from tonearm._errors import UsageError, printable, warn

_SHARD_NAME = re.compile(
    r"(\.(tf_?records?|tfrecs?|tfr|records?)(-\d+)?|\d+-of-\d+"
    r"|\.(gz|gzip|zlib|zz|tar|tgz|zip|parquet|arrow))$",
    re.IGNORECASE,
)
_CLOUD_SIGNATURE = re.compile(r"x-(amz|goog|oss)-.*|(awsaccesskey|googleaccess)id", re.IGNORECASE)
_OTHER_SIGNATURE = re.compile(
    r".*(signature|token|hmac).*|sign?|auth(orization)?|exp(ires?|iry)?|policy|key-?(pair-id|name)"
    # Azure's shared access signatures.
    r"|s(v|s|rt?|pr?|t|e|ip?|dd|es|k(oid|tid|t|e|s|v)|[au]oid|cid)",
    re.IGNORECASE,
)


def without_secrets(url: str) -> str:
    """With no query and no password. Off the web, a name before `@` is part of the address."""
    url = url.partition("?")[0]
    user = r"[^/]*@" if url.lower().startswith("http") else r"[^/]*:[^/]*@"
    return re.sub(rf"^([^/]*:/+){user}", r"\1", url)


def has_shard_name(path: str) -> bool:
    return _SHARD_NAME.search(path) is not None


def unsigned_query(path: str, query: str) -> str:
    """What is left of `query` once its signature is gone, such as `?id=7`.

    At an address such as `/download?token=...`, the token may be all that tells two files apart.
    """

    def signs(parameter: str) -> bool:
        name = parameter.partition("=")[0]
        if _CLOUD_SIGNATURE.fullmatch(name):
            return True
        return has_shard_name(path) and _OTHER_SIGNATURE.fullmatch(name) is not None

    kept = "&".join(part for part in query.removeprefix("?").split("&") if not signs(part))
    return f"?{kept}" if kept else ""


# S3's and Azure's error codes, and the names of botocore's and google-auth's exceptions.
_EXPIRED = {
    "ExpiredToken",
    "ExpiredTokenException",
    "TokenRefreshRequired",
    "RequestExpired",
    "UnauthorizedSSOTokenError",
    "TokenRetrievalError",
    "RefreshError",
}
_ARCHIVED = {"InvalidObjectState", "BlobArchived", "BlobBeingRehydrated"}


class LastingError(OSError):
    """Another attempt would go the same way."""

    def __init__(self, problem: str) -> None:
        super().__init__(errno.EIO, problem)

    def __reduce__(self) -> tuple[Any, ...]:
        return LastingError, (self.strerror,)


class ChangedError(LastingError):
    def __init__(self) -> None:
        super().__init__("it has been changed, replaced or deleted since it was opened")


class Postponed(Exception):
    """The request may not be sent yet."""

    def __init__(self, reason: str, seconds: float) -> None:
        self.reason = reason
        self.seconds = seconds


class Diagnosis(NamedTuple):
    # It holds no signed URL.
    error: OSError
    may_pass: bool = False
    # The seconds that the server asked us to wait.
    retry_after: float = 0
    is_unreachable: bool = False


def _status_may_pass(status: int) -> bool:
    return status in (408, 429) or (status not in (501, 505) and not 400 <= status < 500)


def diagnose(error: BaseException, access_advice: str, *, is_signed: bool = False) -> Diagnosis:
    if is_signed:
        access_advice = "The address's signature may have expired"
    if isinstance(error, LastingError):
        return Diagnosis(error)
    causes = [error] if error.__cause__ is None else [error, error.__cause__]
    codes = {code for cause in causes for code in _codes(cause)}
    # These two are no PermissionError, which callers may take for a file that is absent.
    if codes & _EXPIRED:
        return Diagnosis(LastingError("the credentials' token has expired. Renew it"))
    if codes & _ARCHIVED:
        problem = "the object is archived, as in Glacier. Restore it before reading it"
        return Diagnosis(LastingError(problem))
    if "TooManyRedirects" in codes:
        return Diagnosis(LastingError("the server redirects it in a loop, or too many times"))
    if codes & {"OfflineModeIsEnabled", "LocalTokenNotFoundError", "ProfileNotFound"}:
        return Diagnosis(LastingError(_words(error)))

    status = _status(error)
    if isinstance(error, FileNotFoundError) or status == 404:
        return Diagnosis(FileNotFoundError(errno.ENOENT, "there is no such object or bucket"))
    lacks_credentials = "Credential" in type(error).__name__
    if isinstance(error, PermissionError) or status in (401, 403) or lacks_credentials:
        cause = f"HTTP {status}" if status else _words(error)
        problem = f"access is refused ({cause}). {access_advice}"
        return Diagnosis(PermissionError(errno.EACCES, problem))
    if status:
        problem = f"the server answered HTTP {status}"
        if status == 400 and is_signed:
            problem += f". {access_advice}"
        return Diagnosis(OSError(errno.EIO, problem), _status_may_pass(status), _retry_after(error))
    if isinstance(error, TypeError):
        raise UsageError(f"A storage option is wrong: {_words(error)}.") from None
    return _diagnose_other(error, codes)


def _diagnose_other(error: BaseException, codes: set[str]) -> Diagnosis:
    number = getattr(error, "errno", None)
    if number in (errno.EMFILE, errno.ENFILE):
        return Diagnosis(OSError(number, "Too many open files"))
    is_bad_value = isinstance(error, ValueError) and not isinstance(error, json.JSONDecodeError)
    if number == errno.EINVAL or is_bad_value:
        return Diagnosis(OSError(errno.EINVAL, _words(error)))
    is_unreachable = (
        number == errno.ECONNREFUSED
        or isinstance(error.__cause__, socket.gaierror)
        or bool(codes & {"EndpointConnectionError", "ConnectError"})
    )
    return Diagnosis(OSError(errno.EIO, _words(error)), True, is_unreachable=is_unreachable)


def _codes(error: BaseException) -> list[str]:
    response = getattr(error, "response", None)
    code = getattr(error, "error_code", None)
    if isinstance(response, dict):
        code = response.get("Error", {}).get("Code")
    # Azure's codes are members of an enumeration.
    return [type(error).__name__, str(getattr(code, "value", code))]


def _status(error: BaseException) -> int | None:
    if is_gcs_forbidden(error):
        return 403
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(holder, name, None), int) and status:
                return status
    return None


def is_gcs_forbidden(error: BaseException) -> bool:
    """gcsfs reports HTTP 403 only in the words of a plain OSError."""
    return type(error) is OSError and str(error).startswith("Forbidden: ")


class RateLimit(NamedTuple):
    # How many are left, and for how long.
    requests: int
    seconds: int


def rate_limit(headers: Mapping[str, str]) -> RateLimit | None:
    found = re.search(r";\s*r=(\d{1,9})\s*;\s*t=(\d{1,9})", headers.get("RateLimit", ""))
    return RateLimit(int(found[1]), int(found[2])) if found else None


def _retry_after(error: BaseException) -> float:
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    if (left := rate_limit(headers)) and not left.requests:
        return left.seconds
    asked = str(headers.get("Retry-After", "")).strip()
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return float(asked)
    with suppress(ValueError, OverflowError):
        if until := parsedate_tz(asked):
            # By the server's own clock, where it gives one.
            now = parsedate_tz(headers.get("Date", ""))
            return max(mktime_tz(until) - (mktime_tz(now) if now else time.time()), 0)
    return 0


def _words(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error) or "no reply came"
    text = re.sub(r"\w+://\S+", lambda url: without_secrets(url[0]), text.partition("?")[0])
    return printable(" ".join(text.split()).rstrip("."))


_GZIP_WINDOW_BITS = 31
_MAX_GUNZIPPED_BYTES = 256 << 20


def encoding_problem(encoding: str) -> str:
    return (
        f"the server compresses it as it is sent (Content-Encoding: {printable(encoding)}), which "
        "rules out range requests. Serve it without that encoding, or download it"
    )


def gunzipped_start(start: bytes, count: int) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(start, count)
    return b""


def is_gzipped_twice(start: bytes) -> bool:
    return gunzipped_start(start, 3) == b"\x1f\x8b\x08"


def gunzipped(content: bytes) -> bytes:
    inflater = zlib.decompressobj(_GZIP_WINDOW_BITS)
    with suppress(zlib.error):
        plain = inflater.decompress(content, _MAX_GUNZIPPED_BYTES)
        if inflater.eof and not inflater.unused_data:
            return plain
    raise OSError(errno.EIO, "its Content-Encoding is gzip, and it is damaged or too large")


SILENT_SECONDS = 15.0
_SECONDS_BETWEEN_WARNINGS = 120


@dataclass(eq=False)
class WatchedRequest:
    address: str
    began: float
    # Why it is taking long. None where that is to be expected.
    delay: str | None


class Watchdog:
    """Its thread lives only while there are requests. It belongs to one process."""

    def __init__(self) -> None:
        self._requests: set[WatchedRequest] = set()
        self._lock = threading.Lock()
        self._is_running = False
        self._quiet_until = 0.0

    @contextmanager
    def watching(self, address: str, delay: str | None) -> Iterator[WatchedRequest]:
        request = WatchedRequest(address, time.monotonic(), delay)
        with self._lock:
            self._requests.add(request)
            if not self._is_running:
                threading.Thread(target=self._run, name="tonearm-watchdog", daemon=True).start()
                self._is_running = True
        try:
            yield request
        finally:
            with self._lock:
                self._requests.remove(request)

    def _run(self) -> None:
        never = threading.Event()
        while not never.wait(SILENT_SECONDS / 30):
            with self._lock:
                if not self._requests:
                    self._is_running = False
                    return
                now = time.monotonic()
                late = [r for r in self._requests if r.delay and now - r.began > SILENT_SECONDS]
            if late and now >= self._quiet_until:
                self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
                warn(
                    f"Still waiting for {printable(late[0].address)} after "
                    f"{now - late[0].began:.0f} s: {late[0].delay}."
                )
