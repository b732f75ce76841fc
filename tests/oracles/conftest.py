import os
import subprocess
import textwrap
from pathlib import Path

import pytest

ENVIRONMENTS = Path(__file__).parents[2] / ".venvs"


def _runner(name, prelude):
    python = ENVIRONMENTS / name / "bin" / "python"
    if not python.exists():
        pytest.skip(f"needs {name} in an environment of its own: run `make test-{name}`")

    def run(code, *arguments):
        command = [python, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
        environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true"}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def tensorflow():
    """Runs code in a process that has TensorFlow, which tonearm's own never does."""
    return _runner("tensorflow", "import json, sys, numpy as np, tensorflow as tf\n")


@pytest.fixture
def dali():
    imports = "import sys, numpy as np\nfrom pathlib import Path\n"
    return _runner("dali", f"{imports}from nvidia.dali import fn, pipeline_def, tfrecord, types\n")


@pytest.fixture
def ultralytics():
    return _runner("ultralytics", "import sys, numpy as np\n")
