"""Nothing is lost: not to bad images, a kill, a full disk or an overwrite."""

import json
import shutil
from pathlib import Path

import pytest

import tonearm
from support.batches import run_python
from support.images import encode, textured
from support.packing import class_folders, make_images, names_by_file, snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_every_bad_image_is_listed_and_nothing_is_written(src, out):
    class_folders(src)
    image = textured(90, 90)
    bad = {
        "cat/cut.jpg": encode(image)[:-300],
        "cat/cut-progressive.jpg": encode(image, progressive=True)[:-300],
        "cat/cut.png": encode(image, "PNG")[:-300],
        "dog/cut.gif": encode(image, "GIF")[:-300],
        "dog/empty.jpg": b"",
        "emu/page.jpg": b"<html>Not found</html>",
        "emu/phone.heic": b"\0\0\0\x18ftypheic",
    }
    for name, data in bad.items():
        (src / name).write_bytes(data)
    (src / "emu/gone.jpg").symlink_to("nowhere")
    expected = {str(src / name) for name in [*bad, "emu/gone.jpg"]}

    with pytest.raises(tonearm.TonearmError, match='on_error="skip"') as caught:
        tonearm.pack(src, out)
    assert all(name in str(caught.value) for name in expected)
    assert not out.exists()
    with pytest.warns(tonearm.TonearmWarning, match="Left out 8"):
        result = tonearm.pack(src, out, on_error="skip")
    assert set(result.bad) == expected
    assert result.splits == {"train": 18} == {"train": len(tonearm.Dataset(out))}


def test_overwriting_needs_the_flag_and_replaces_only_our_files(src, out):
    tonearm.pack(class_folders(src), out, shards=3, val_fraction=0.3, index=True)
    make_images(out, "mine/a.jpg", ".tonearm/mine.txt", "notes.txt")
    before = snapshot(out)
    with pytest.raises(tonearm.UsageError, match="overwrite=True"):
        tonearm.pack(src, out)
    assert snapshot(out) == before
    tonearm.pack(src, out, overwrite=True)
    theirs = {"mine/a.jpg", ".tonearm/mine.txt", "notes.txt"}
    after = snapshot(out)
    assert after.keys() - theirs == {
        ".tonearm/manifest.json",
        ".tonearm/train-00000-of-00001.tfrecord.index",
        "labels.txt",
        "train-00000-of-00001.tfrecord",
    }
    assert all(after[name] == before[name] for name in theirs)


@pytest.mark.parametrize("name", ["labels.txt", "train-00000-of-00001.tfrecord"])
def test_a_users_file_with_one_of_our_names_is_not_replaced(src, out, name):
    before = snapshot(make_images(out, name))
    with pytest.raises(tonearm.UsageError, match="did not write"):
        tonearm.pack(class_folders(src), out, overwrite=True)
    assert snapshot(out) == before


def test_a_manifest_cannot_have_files_outside_deleted(src, out):
    tonearm.pack(class_folders(src), out)
    manifest = out / ".tonearm" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("labels.txt", "../src/cat/cat0.jpg"))
    with pytest.raises(tonearm.TonearmError, match="outside"):
        tonearm.pack(src, out, overwrite=True)
    assert (src / "cat" / "cat0.jpg").exists()


def test_an_output_inside_the_source_is_not_packed_again(src):
    class_folders(src)
    first = tonearm.pack(src, src / "out")
    assert tonearm.pack(src, src / "out", overwrite=True) == first


def test_a_second_pack_into_the_same_folder_is_refused(src, out):
    def pairs():
        with pytest.raises(tonearm.TonearmError, match="Another pack"):
            tonearm.pack(class_folders(src), out)
        yield textured(4, 4), 0

    assert tonearm.pack(pairs(), out).splits == {"train": 1}


# It forks for each step, which is much quicker than starting Python again.
KILLED_AT_EACH_STEP = """
import itertools, os, shutil, signal, sys, tonearm
src, earlier, out = sys.argv[1:]
tonearm.pack(src, f"{out}-unbroken", shards=2, threads=1)
def before_each_change(event, arguments):
    if event in ("os.rename", "os.remove", "os.rmdir") and next(changes) == step:
        os.kill(os.getpid(), signal.SIGKILL)
for step in itertools.count():
    if os.path.exists(earlier):
        shutil.copytree(earlier, f"{out}{step}")
    if not os.fork():
        changes = itertools.count()
        sys.addaudithook(before_each_change)
        tonearm.pack(src, f"{out}{step}", shards=2, overwrite=True)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        print(step)
        sys.exit(status)
"""


@pytest.mark.parametrize("earlier_shards", [None, 3])
def test_a_kill_at_any_step_leaves_one_whole_set_or_none(src, tmp_path, earlier_shards):
    earlier, old_set = tmp_path / "earlier", None
    if earlier_shards:
        old = class_folders(tmp_path / "old", 2, ["u", "v", "w"])
        tonearm.pack(old, earlier, shards=earlier_shards)
        old_set = names_by_file(earlier)
    class_folders(src, 3, ["a", "b"])
    result = run_python(KILLED_AT_EACH_STEP, src, earlier, tmp_path / "out")
    assert result.returncode == 0, result.stderr
    new_set, seen = names_by_file(tmp_path / "out-unbroken"), []
    for step in range(int(result.stdout)):
        out = tmp_path / f"out{step}"
        try:
            found = names_by_file(out)
        except tonearm.TonearmError:
            found = None
        assert found == old_set or list(found.items()) == list(new_set.items())
        seen.append(found == new_set)
        tonearm.pack(src, out, shards=2, overwrite=found is not None)
        assert snapshot(out) == snapshot(tmp_path / "out-unbroken")
    assert seen == sorted(seen)
    assert set(seen) == {False, True}


def test_a_full_disk_leaves_the_earlier_set_as_it_was(src, out):
    tonearm.pack(class_folders(src, 30), out, shards=3)
    before = snapshot(out)
    code = """
        import resource, sys, tonearm
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        tonearm.pack(*sys.argv[1:], overwrite=True, shards=1)
    """
    assert "TonearmError: Packing into" in run_python(code, src, out).stderr
    assert snapshot(out) == before


def test_the_manifest_shows_a_lost_or_shortened_shard(src, out):
    result = tonearm.pack(class_folders(src), out, val_fraction=0.5)
    train, validation = (out / name for name in result.shards)
    stored = validation.read_bytes()
    validation.unlink()
    with pytest.warns(tonearm.TonearmWarning, match="validation-00000-of-00001.* is missing"):
        tonearm.Dataset(out)
    validation.write_bytes(stored)
    train.write_bytes(train.read_bytes() * 2)
    with pytest.raises(tonearm.TonearmError, match="was packed with"):
        tonearm.pack(out, src / "again")
    with pytest.raises(tonearm.TonearmError, match="was packed with"):
        tonearm.Dataset(out, "train")


def test_a_version_1_set_opens_and_can_be_overwritten(src, out):
    """Users' packed sets depend on this fixture. Never regenerate it."""
    shutil.copytree(FIXTURES / "packed-v1", out)
    assert names_by_file(out, "train") == {"1.png": "ant", "2.png": "bee"}
    assert names_by_file(out, "val") == {"3.png": "bee"}
    result = tonearm.pack(class_folders(src), out, overwrite=True)
    assert set(snapshot(out)) == {
        ".tonearm/manifest.json",
        "labels.txt",
        *result.shards,
        *(f".tonearm/{name}.index" for name in result.shards),
    }


def test_a_later_version_is_not_guessed_at(out):
    shutil.copytree(FIXTURES / "packed-v1", out)
    (out / ".tonearm" / "manifest.json").write_text(json.dumps({"version": 4}))
    with pytest.raises(tonearm.TonearmError, match="Upgrade"):
        tonearm.Dataset(out, "train")


@pytest.mark.parametrize("name", [".tonearm/staging", ".tonearm/scratch", ".tonearm/ready"])
def test_nothing_is_written_through_a_link(src, out, tmp_path, name):
    tonearm.pack(class_folders(src, 1), out)
    (outside := tmp_path / "outside").mkdir()
    (out / name).symlink_to(outside)
    with pytest.raises(tonearm.UsageError, match="is a link"):
        tonearm.pack([(textured(4, 4), "cat")], out, append=True)
    assert not list(outside.iterdir())
