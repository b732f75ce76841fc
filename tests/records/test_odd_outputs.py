"""Writing to odd paths, and what a failed write says."""

import errno
import os
from pathlib import Path

import pytest

import tonearm
from tonearm._files import replacing


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["~no-such-user", "~no-such-user/a", "\u753b" * 84])
def test_an_unusual_name_is_written(tmp_path, name):
    with tonearm.Writer(name) as writer:
        writer.write({"label": 7})
    assert [list(row["label"]) for row in tonearm.read_examples(tmp_path / name)] == [[7]]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("loop", "loop of links"),
        ("loop/a", "loop of links"),
        ("pipe", "pipe or a device"),
        ("a\0b", "zero byte"),
        ("a" * 300, "too long"),
    ],
)
def test_a_path_that_cannot_be_written_is_named_and_left_alone(name, cause):
    os.symlink("loop", "loop")
    os.mkfifo("pipe")
    with pytest.raises(tonearm.TonearmError, match=cause):
        tonearm.Writer(name)
    assert sorted(os.listdir()) == ["loop", "pipe"]
    assert Path("pipe").is_fifo()


def test_a_failure_to_create_or_rename_names_the_users_file():
    os.mkdir("folder")
    for name in ("absent/out", "folder"):
        with pytest.raises(OSError, match=f": '{name}'$"), replacing(Path(name)):
            pass
    assert os.listdir() == ["folder"]


@pytest.mark.parametrize(("number", "named"), [(errno.ENOSPC, "out"), (errno.EIO, None)])
def test_only_a_failure_to_write_is_blamed_on_the_output(number, named):
    with pytest.raises(OSError, match="failed") as raised, replacing(Path("out")):
        raise OSError(number, "failed")
    assert (raised.value.errno, raised.value.filename, os.listdir()) == (number, named, [])
