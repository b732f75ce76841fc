"""Range requests to S3, sent as plain HTTP to one presigned URL for each object.

botocore takes twenty times as long to build, sign and parse a request. A range that does not
arrive is left to the store's own client, which retries and reports.
"""

import os
import threading
import time
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any

from botocore.httpsession import get_cert_path
from botocore.session import Session

from tonearm._storage.range_requests import RangeClient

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
