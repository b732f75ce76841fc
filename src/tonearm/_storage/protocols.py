"""What is particular to S3, to Google Cloud Storage and to web servers."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from tonearm._storage.direct import Address, Failure
from tonearm._storage.hub import HubStore
from tonearm._storage.store import REQUESTS_AT_ONCE, FileInfo, RemoteObject, Store, patience
from tonearm._storage.store_errors import LastingError, has_shard_name

# botocore renews temporary credentials ten minutes before they expire, and gcsfs five.
_SECONDS_TO_USE_A_SIGNATURE = 240
_SECONDS_A_SIGNATURE_IS_VALID = 1800


class S3Store(Store):
    _extra = "s3"
    _has_addresses = True

    def _new_client(self, options: dict[str, Any]) -> Any:
        import fsspec

        configured = fsspec.config.conf.get("s3", {})
        options = configured | options
        ours = {"max_pool_connections": REQUESTS_AT_ONCE, "parameter_validation": False}
        config = ours | configured.get("config_kwargs", {}) | options.get("config_kwargs", {})
        # s3fs takes the region only among its client's arguments.
        if region := options.pop("region_name", None):
            options["client_kwargs"] = options.get("client_kwargs", {}) | {"region_name": region}
        return super()._new_client(options | {"config_kwargs": config})

    def _get(self, stored: RemoteObject, start: int, stop: int) -> tuple[bytes, str]:
        """s3fs's own way to read drops the reply's headers."""
        from fsspec.asyn import sync

        client = self._client
        bucket, key, version = client.split_path(self._root + stored.key)
        wanted = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}"}
        wanted |= {"VersionId": version} if version else {}

        async def get() -> tuple[bytes, str]:
            reply = await client._call_s3("get_object", **wanted)  # noqa: SLF001 (fsspec's async API)
            try:
                if reply.get("ContentEncoding") == "gzip":
                    self.gzip_encoded.add(stored.key)
                return await reply["Body"].read(), reply.get("ETag", "")
            finally:
                reply["Body"].close()

        reply: tuple[bytes, str] | None = sync(client.loop, get, timeout=patience(stop - start))
        if reply is None:
            raise TimeoutError
        return reply

    def _find_address(self, stored: RemoteObject) -> Address:
        if self._client.config_kwargs.get("proxies"):
            raise Failure("a proxy is in use")
        signer, verify = self._made("signer", self._new_signer)
        pays = signer.req_kw
        url = signer.url(
            self._root + stored.key, _SECONDS_A_SIGNATURE_IS_VALID, timeout=patience(), **pays
        )
        headers = {"x-amz-request-payer": "requester"} if pays else {}
        version = stored.info.version
        return Address(url, headers, _SECONDS_TO_USE_A_SIGNATURE, version=version, verify=verify)

    def _new_signer(self) -> tuple[Any, str | bool]:
        """A client that presigns for the bucket's region, and the certificates that it trusts."""
        from botocore.httpsession import get_cert_path

        # Unless it is told, botocore presigns in an old way that newer buckets refuse.
        config = self._client.config_kwargs | {"signature_version": "s3v4"}
        signer = self._connect(config_kwargs=config, region_name=self._region())
        signer.s3.meta.events.register("before-parameter-build.s3.GetObject", _name_the_region)
        verify = signer.client_kwargs.get("verify")
        if verify is None:
            configured = signer.session.get_config_variable("ca_bundle")
            verify = configured or os.environ.get("REQUESTS_CA_BUNDLE") or True
        return signer, verify and os.fspath(get_cert_path(verify))

    def _region(self) -> str | None:
        """S3 names a bucket's region even to those who may not look at the bucket."""
        client = self._client
        try:
            bucket = client.split_path(f"{self._root}/")[0]
            reply = client.call_s3("head_bucket", Bucket=bucket, timeout=patience())
        except OSError as error:
            if not isinstance(reply := getattr(error.__cause__, "response", None), dict):
                raise
        headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        region: str | None = headers.get("x-amz-bucket-region") or client.s3.meta.region_name
        return None if region == "aws-global" else region


def _name_the_region(context: dict[str, Any], **_: Any) -> None:
    """botocore presigns for s3.amazonaws.com, which regions opened since 2019 refuse."""
    context["use_global_endpoint"] = False


class GcsStore(Store):
    _extra = "gcs"
    _access_advice = "Check the credentials, or for a public bucket, the storage option token=anon"
    _has_addresses = True

    def _get(self, stored: RemoteObject, start: int, stop: int) -> tuple[bytes, str]:
        client = None
        if stored.key in self.gzip_encoded:
            client = self._made("client for gzip", self._new_raw_client)
        size = stop - start
        return self._call("cat_file", stored.key, size, start=start, end=stop, client=client), ""

    def _new_raw_client(self) -> Any:
        """Google inflates an object, and ignores the range, for those who do not accept gzip."""
        session = self._options.get("session_kwargs") or {}
        headers = {**session.get("headers", {}), "Accept-Encoding": "gzip"}
        return self._connect(
            session_kwargs=session | {"auto_decompress": False, "headers": headers}
        )

    def _find_address(self, stored: RemoteObject) -> Address:
        client = self._client
        if client.session_kwargs.keys() - {"trust_env", "timeout"}:
            raise Failure("the storage option session_kwargs may change how requests are sent")
        url = client.url(self._root + stored.key)
        if stored.info.version.isdecimal() and "&generation=" not in url:
            url += f"&generation={stored.info.version}"
        if payer := client.requester_pays:
            url += f"&userProject={quote(payer if isinstance(payer, str) else client.project)}"
        client.credentials.apply(headers := {"Accept-Encoding": "identity"})
        return Address(url, headers, _SECONDS_TO_USE_A_SIGNATURE)


class WebStore(Store):
    is_web = True
    _extra = "http"
    _access_advice = "Check the credentials"
    _has_addresses = True

    def info(self, key: str) -> FileInfo | None:
        """None for any page."""
        path, _, query = key.partition("?")
        names_a_file = bool(query) or has_shard_name(path)
        try:
            entry = self._ask(key, lambda: self._call("info", key))
        except PermissionError as error:
            if names_a_file:
                raise
            # Servers refuse to list a folder in the same words as they refuse a user.
            advice = "If the server does not list its folders, give the address of each shard"
            raise PermissionError(error.errno, f"{error.strerror}. {advice}") from None
        if entry["type"] == "file":
            return self._described(key, entry)
        if names_a_file and not self._is_folder(path):
            raise LastingError(
                "the server sends a web page (text/html) in its place, perhaps to ask for a "
                "login. Give the address of the file itself"
            )
        return None

    def _new_client(self, options: dict[str, Any]) -> Any:
        from tonearm._storage.web_client import WebClient, session_options

        session = session_options(patience()) | options.get("client_kwargs", {})
        return WebClient(**options | {"client_kwargs": session})

    def _get(self, stored: RemoteObject, start: int, stop: int) -> tuple[bytes, str]:
        expected = stored.info.size if self.ignores_ranges else stop - start
        is_encoded = stored.key in self.gzip_encoded
        reply: tuple[bytes, str] = self._call(
            "read_range", stored.key, expected, start=start, stop=stop, is_encoded=is_encoded
        )
        return reply

    def _find_address(self, stored: RemoteObject) -> Address:
        given = {*self._options, *self._options.get("client_kwargs", ())}
        if others := given - {"client_kwargs", "headers", "auth", "cookies", "params", "encoded"}:
            raise Failure(f"the storage option {min(others)} may change how requests are sent")
        url, headers = self._call("final_request", stored.key)
        return Address(url, headers, _SECONDS_TO_USE_A_SIGNATURE, version=stored.info.version)


_STORES: Mapping[str, type[Store]] = {
    **dict.fromkeys(("s3", "s3a"), S3Store),
    **dict.fromkeys(("gs", "gcs"), GcsStore),
    **dict.fromkeys(("http", "https"), WebStore),
    "hf": HubStore,
}


def open_store(root: str, options: Mapping[str, Any]) -> Store:
    return _STORES.get(root.partition("://")[0], Store)(root, options)
