"""What the errors of the stores' clients mean. They share no base class, and none is imported."""

import errno
import json
import re
import socket
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from tonearm._errors import UsageError, printable
from tonearm._storage.urls import without_secrets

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


class Diagnosis(NamedTuple):
    # It holds no signed URL.
    error: OSError
    may_pass: bool = False
    # The seconds that the server asked us to wait.
    retry_after: float = 0
    is_unreachable: bool = False


def _status_may_pass(status: int) -> bool:
    return status in (408, 429) or (status not in (501, 505) and not 400 <= status < 500)


def diagnose(error: BaseException, *, is_web: bool, is_signed: bool) -> Diagnosis:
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

    status = _status(error)
    if isinstance(error, FileNotFoundError) or status == 404:
        return Diagnosis(FileNotFoundError(errno.ENOENT, "there is no such object or bucket"))
    lacks_credentials = "Credential" in type(error).__name__
    if isinstance(error, PermissionError) or status in (401, 403) or lacks_credentials:
        cause = f"HTTP {status}" if status else _words(error)
        advice = _access_advice(is_web, is_signed)
        return Diagnosis(PermissionError(errno.EACCES, f"access is refused ({cause}). {advice}"))
    if status:
        problem = f"the server answered HTTP {status}"
        if status == 400 and is_signed:
            problem += f". {_access_advice(is_web, is_signed)}"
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
        or "EndpointConnectionError" in codes
    )
    return Diagnosis(OSError(errno.EIO, _words(error)), True, is_unreachable=is_unreachable)


def _access_advice(is_web: bool, is_signed: bool) -> str:
    if is_signed:
        return "The address's signature may have expired"
    if is_web:
        return "Check the credentials"
    return "Check the credentials, or for a public bucket, the storage option anon"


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


def _retry_after(error: BaseException) -> float:
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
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
