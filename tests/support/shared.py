"""Reference data that lies beside the checkout, and is not distributed with it."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}, which is not distributed with the project")
    return path


def golden(name, prefix=""):
    """TensorFlow's results, as a dict of fields for each case whose name has this prefix."""
    cases = defaultdict(dict)
    with np.load(shared(f"golden/{name}.npz")) as stored:
        for key in stored:
            case, _, field = key.rpartition(".")
            if case.startswith(prefix):
                cases[case][field] = stored[key]
    assert cases
    return cases
