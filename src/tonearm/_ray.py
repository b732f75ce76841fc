"""Reaching the user's Ray, or else starting one on this machine."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tonearm._errors import UsageError

_QUIET = {"log_to_driver": False, "logging_level": "error"}


def import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise UsageError("This needs Ray: pip install 'tonearm[ray]'") from None
    return ray


@contextmanager
def running_ray() -> Iterator[Any]:
    """The one that is connected, or that RAY_ADDRESS or `ray start` names, or else a new one."""
    ray = import_ray()
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init("auto", **_QUIET)
                stack.callback(ray.shutdown)
            except ConnectionError as error:
                if os.environ.get("RAY_ADDRESS"):
                    raise UsageError(f"Ray cannot be reached: {error}") from None
                stack.enter_context(private_ray())
        yield ray


@contextmanager
def private_ray(**options: Any) -> Iterator[Any]:
    """On the loopback interface, with no dashboard, and reporting to nobody."""
    from unittest.mock import patch

    ray = import_ray()
    constants = ray._private.ray_constants  # noqa: SLF001 (Ray has no public switch)
    with _home_without_lookups() as home, ExitStack() as stack:
        stack.callback(ray.shutdown)
        # Ray reads this switch on import, and with it on, swaps 127.0.0.1 for an outside address.
        stack.enter_context(patch.object(constants, "ENABLE_RAY_CLUSTER", False, create=True))
        private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with patch.dict(os.environ, private, HOME=home):
            ray.init(
                "local", include_dashboard=False, _node_ip_address="127.0.0.1", **_QUIET | options
            )
        yield ray


@contextmanager
def _home_without_lookups() -> Iterator[str]:
    """Links to all that is in the user's home, beside one more file.

    Unless Ray finds that file, it asks the clouds' metadata services where it runs, even with
    usage statistics off.
    """
    with tempfile.TemporaryDirectory(prefix="tonearm-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().glob("*"):
            if entry.name not in (".ray", "ray_bootstrap_config.yaml"):
                Path(home, entry.name).symlink_to(entry)
        # Ray refuses a link here, and remembers its token from one start to the next.
        with suppress(OSError):
            shutil.copytree(Path.home() / ".ray", Path(home, ".ray"))
        try:
            yield home
        finally:
            with suppress(OSError):
                if not (Path.home() / ".ray/auth_token").exists():
                    shutil.copytree(Path(home, ".ray"), Path.home() / ".ray", dirs_exist_ok=True)
