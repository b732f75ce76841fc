"""`tonearm index` and `tonearm cache`."""

from typing import Any

from tonearm._cli import options
from tonearm._cli.terminal import print_result


@options.sharing("split")
def index(data: options.Data, **flags: Any) -> None:
    """Keep an index in .tonearm/ beside the shards, so that opening them need not read them."""
    from tonearm._audit.index import index

    print_result(index(options.source(data, flags), flags["split"]), flags["json"])


def list_cache(json: options.Json = False) -> None:
    """Show what the cache holds, and its bound."""
    from tonearm._audit.cache import list_cache

    print_result(list_cache(), json)


def clear_cache(json: options.Json = False) -> None:
    """Delete all that the cache holds, except what a running program is reading."""
    from tonearm._audit.cache import clear_cache

    print_result(clear_cache(), json)
