"""Starting Ray on the loopback interface."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


@contextmanager
def private_ray(**options):
    """With no dashboard, and reporting to nobody."""
    import ray

    private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    quiet = {"log_to_driver": False, "logging_level": "error", "include_dashboard": False}
    with (
        tempfile.TemporaryDirectory(prefix="tonearm-") as home,
        # Ray reads this switch on import, and with it on, swaps 127.0.0.1 for an outside address.
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False, create=True),
    ):
        # Unless Ray finds this file, it asks the clouds' metadata services where it runs, even with
        # usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with patch.dict(os.environ, private, HOME=home):
                ray.init("local", _node_ip_address="127.0.0.1", **quiet | options)
            yield ray
        finally:
            ray.shutdown()
