import pytest


@pytest.fixture
def src(tmp_path):
    (folder := tmp_path / "src").mkdir()
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
