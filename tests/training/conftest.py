import pytest

import tonearm
from support.training import pack_tinted

pytest.importorskip("timm", reason="needs the train extra")


@pytest.fixture(scope="session")
def tints(tmp_path_factory):
    return pack_tinted(tmp_path_factory.mktemp("tints"))


@pytest.fixture(scope="session")
def run(tmp_path_factory, tints):
    folder = tmp_path_factory.mktemp("run")
    tonearm.train(tints, "convnet", folder, epochs=3)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"
