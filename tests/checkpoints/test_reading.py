"""`read_checkpoint` on files that TensorFlow wrote, however a user names or packs them."""

import io
import shutil
import tarfile

import numpy as np
import pytest

import tonearm
from support.batches import run_python
from support.checkpoints import (
    FIXTURES,
    archive,
    assert_holds,
    files_in,
    stored_by_tensorflow,
    write_version1,
    write_version2,
)
from support.shared import shared

VERSIONS = ("v1", "v2")
SMALL = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.ones(4, np.float32)}


@pytest.fixture
def copy(tmp_path):
    return lambda version: shutil.copytree(FIXTURES / version, tmp_path / version)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_folder_the_prefix_and_each_file_give_every_tensor(version):
    folder, expected = FIXTURES / version, stored_by_tensorflow(version)
    for path in (folder, str(folder / "model.ckpt-7"), *folder.iterdir()):
        checkpoint = tonearm.read_checkpoint(path)
        assert_holds(checkpoint, expected)
        assert checkpoint.shapes == {name: array.shape for name, array in expected.items()}


def test_it_is_a_mapping_of_arrays_that_the_caller_owns():
    checkpoint = tonearm.read_checkpoint(FIXTURES / "v2")
    checkpoint["by_rows"][:] = 0
    assert checkpoint["by_rows"][199, 0] == 199
    assert ("by_rows" in checkpoint, "other" in checkpoint) == (True, False)
    assert checkpoint.get("other") is None
    with pytest.raises(KeyError):
        checkpoint["other"]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("name", "mode", "folder", "has_state"),
    [
        ("a.tar.gz", "w:gz", "", False),
        ("a.tgz", "w:gz", "./net/", True),
        ("a.tar", "w", "", True),
        ("download", "w:gz", "net/", False),
    ],
)
def test_archives(tmp_path, version, name, mode, folder, has_state):
    members = files_in(FIXTURES / version, folder)
    if not has_state:
        del members[f"{folder}checkpoint"]
    members |= {f"{folder}._model.ckpt-7.index": b"\0\5\26\7", f"{folder}net_frozen.pb": b"graph"}
    checkpoint = tonearm.read_checkpoint(archive(tmp_path / name, members, mode))
    assert_holds(checkpoint, stored_by_tensorflow(version))


def test_an_archives_names_and_links_lead_nowhere(tmp_path, monkeypatch):
    (work := tmp_path / "deep" / "work").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(work))
    content = write_version1(tmp_path / "outside.ckpt", SMALL).read_bytes()
    with tarfile.open(path := tmp_path / "a.tar.gz", "w:gz") as tar:
        link = tarfile.TarInfo("link.ckpt")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.ckpt")
        tar.addfile(link)
        for name, stored in [("../up.ckpt", content), (str(tmp_path / "absolute"), b"x")]:
            member = tarfile.TarInfo(name)
            member.size = len(stored)
            tar.addfile(member, io.BytesIO(stored))
    before = sorted(tmp_path.rglob("*"))
    checkpoint = tonearm.read_checkpoint(path)
    assert_holds(checkpoint, SMALL)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "state",
    [
        b'model_checkpoint_path: "/gone/away/model.ckpt-7"\n',
        b'\xef\xbb\xbfmodel_checkpoint_path: "C:\\\\logs\\\\model.ckpt-7"\r\n',
        b'all_model_checkpoint_paths: "model.ckpt-9"\nmodel_checkpoint_path: "./model.ckpt-7"',
    ],
)
def test_the_state_file_chooses_among_several_wherever_it_was_written(copy, state):
    folder = copy("v2")
    write_version2(folder / "model.ckpt-9", SMALL)
    (folder / "checkpoint").write_bytes(state)
    assert_holds(tonearm.read_checkpoint(folder), stored_by_tensorflow("v2"))


@pytest.mark.parametrize(
    ("version", "removed", "message"),
    [
        ("v2", "model.ckpt-7.index", r"model.ckpt-7.index is missing"),
        ("v2", "model.ckpt-7.data-00001-of-00002", "data-00001-of-00002 is missing"),
        ("v1", "model.ckpt-7-00000-of-00002", "00000-of-00002 is missing"),
        ("v2", "model.*", "names model.ckpt-7, which is missing"),
        ("v2", "*", "holds no TensorFlow checkpoint"),
    ],
)
def test_a_missing_file_is_named(copy, version, removed, message):
    folder = copy(version)
    for path in folder.glob(removed):
        path.unlink()
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.read_checkpoint(folder)


def test_what_is_not_one_checkpoint(tmp_path):
    write_version1(tmp_path / "one.ckpt", SMALL)
    write_version2(tmp_path / "two", SMALL)
    (tmp_path / "lightning.ckpt").write_bytes(b"PK\x03\x04" + bytes(100))
    (tmp_path / "page.ckpt").write_text("<html>Not found</html>")
    for name, message in [
        ("", r"4 checkpoints: .*one.ckpt.*two"),
        ("three", "no file or checkpoint has that name"),
        ("lightning.ckpt", "never opens a pickle"),
        ("page.ckpt", "not a TensorFlow checkpoint"),
    ]:
        with pytest.raises(tonearm.TonearmError, match=message):
            tonearm.read_checkpoint(tmp_path / name)


@pytest.mark.parametrize("write", [write_version1, write_version2])
def test_a_tensor_is_read_and_checked_only_when_it_is_asked_for(tmp_path, write):
    arrays = {f"t{n}": np.full(50, n + 0.5, np.float32) for n in range(9)}
    write(tmp_path / "a.ckpt", arrays)
    path = min(tmp_path.iterdir())
    path.write_bytes(path.read_bytes().replace(arrays["t8"].tobytes(), bytes(200)))
    checkpoint = tonearm.read_checkpoint(tmp_path / "a.ckpt")
    assert checkpoint["t0"][0] == 0.5
    with pytest.raises(tonearm.TonearmError, match=r"a\.ckpt.* is damaged: the checksum"):
        checkpoint["t8"]


@pytest.mark.parametrize("write", [write_version1, write_version2])
@pytest.mark.parametrize(("limit", "value"), [("TENSOR_BYTES", "999"), ("CHECKPOINT_ENTRIES", "2")])
def test_limits(tmp_path, monkeypatch, write, limit, value):
    path = write(tmp_path / "a.ckpt", SMALL | {"c": np.zeros(250, np.float32)})
    monkeypatch.setenv(f"TONEARM_MAX_{limit}", value)
    with pytest.raises(tonearm.TonearmError, match=f"TONEARM_MAX_{limit}"):
        dict(tonearm.read_checkpoint(path))


def test_it_imports_neither_framework():
    code = """
        import sys, tonearm
        dict(tonearm.read_checkpoint(sys.argv[1]))
        print(sorted({"numpy", "torch", "tensorflow"} & sys.modules.keys()))
        """
    assert run_python(code, FIXTURES / "v1").stdout == "['numpy']\n"


def test_a_file_that_an_old_tensorflow_wrote():
    checkpoint = tonearm.read_checkpoint(shared("golden/slim/2LModel.ckpt"))
    sums = [checkpoint[name].sum() for name in ("Variable", "Variable_1", "Variable_2")]
    assert sums == pytest.approx([-199.3334, 1.53658, 3.66681], rel=1e-5)
    assert list(checkpoint.shapes.values()) == [(784, 100), (100,), (100, 10), (10,)]
