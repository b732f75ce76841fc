"""The parts of a URL that are secret, and those that say which object it is."""

import re

_SHARD_NAME = re.compile(
    r"(\.(tf_?records?|tfrecs?|tfr|records?)(-\d+)?|\d+-of-\d+|\.(gz|gzip|zlib|zz))$", re.IGNORECASE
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
