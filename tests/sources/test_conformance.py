"""Every promise and every command, on the same photos in each container."""

import json
import os
import pickle
import shutil
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches, indices_of
from support.cli import as_json, run_command
from support.containers import CLASSES, WRITERS, some_photos, write_container
from support.images import pillow_pixels
from support.web import Server
from tonearm import _native

SPLITS = {"train": some_photos(24), "validation": some_photos(9, first=100)}
PHOTOS = SPLITS["train"]
RECIPE = "random_resized_crop(32) | flip"
FIELDS = ("image", "label", "caption", "index")
STORED = [kind for kind in WRITERS if kind != "object"]
REMOTE = [kind for kind in STORED if kind != "folder"]
# These are read from a copy in the cache.
COPIED = ("gzipped webdataset", "zstd parquet")


def listed(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Each container is written once, and nothing may be written beside it."""
    root, sources, before = tmp_path_factory.mktemp("containers"), {}, {}

    def source_of(kind):
        if kind not in sources:
            folder = root / kind.replace(" ", "-")
            sources[kind] = write_container(kind, folder, SPLITS)
            before[folder] = listed(folder)
        return sources[kind]

    source_of.root = root
    yield source_of
    assert before == {folder: listed(folder) for folder in before}


@pytest.fixture(params=WRITERS)
def kind(request):
    return request.param


@pytest.fixture
def source(written, kind):
    return written(kind)


@pytest.fixture
def data(source):
    return tonearm.Dataset(source, "train")


@pytest.fixture(scope="module")
def records(written):
    return tonearm.Dataset(written("tfrecord"), "train")


def loader(data, batch_size=5, **options):
    return tonearm.Loader(data, batch_size, RECIPE, **{"shuffle": True, "fields": FIELDS} | options)


def copy_of(source, folder):
    if source.is_dir():
        return shutil.copytree(source, folder / "copy", copy_function=shutil.copyfile)
    return Path(shutil.copyfile(source, folder / source.name))


def files_of(source):
    return [path for path in sorted(source.rglob("*")) if path.is_file()] or [source]


def holding(source, photo):
    """The file that has the photo's bytes, and a place among them."""
    if source.suffix == ".zip":
        with zipfile.ZipFile(source) as archive:
            (member,) = (m for m in archive.infolist() if m.filename.endswith(f"{photo.key}.jpg"))
        return source, member.header_offset + member.compress_size // 2
    part = photo.file[len(photo.file) // 2 :][:16]
    return next((p, at) for p in files_of(source) if (at := p.read_bytes().find(part)) >= 0)


def test_the_records_are_the_photos_in_order(data):
    assert len(data) == len(PHOTOS)
    assert data.classes == CLASSES
    assert data.labels.tolist() == [photo.label for photo in PHOTOS]
    for n, photo in enumerate(PHOTOS):
        sample = data.sample(n)
        np.testing.assert_array_equal(sample["image"], pillow_pixels(photo.file))
        assert (sample["label"], sample["caption"]) == (photo.label, photo.caption)


def test_several_splits_need_a_choice(source):
    with pytest.raises(tonearm.SchemaError) as raised:
        tonearm.Dataset(source)
    assert raised.value.suggestions == [{"split": "train"}, {"split": "validation"}]
    assert len(tonearm.Dataset(source, "val")) == 9


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"cache": "memory", "threads": 3}])
def test_a_seed_gives_the_same_batches_in_every_container(data, records, options):
    ours, theirs = loader(data, seed=3, **options), loader(records, seed=3, **options)
    for _ in range(2):
        assert_same_batches(ours, theirs)


def test_a_block_shuffle_gives_each_record_as_a_full_one_does(data, records):
    """A block is a number of bytes, so the order is the container's own."""
    blocks = sorted(loader(data, 1, shuffle="blocks"), key=lambda batch: batch[-1][0])
    assert_same_batches(blocks, loader(records, 1, shuffle=False))


def test_ranks_share_each_epoch(data):
    shares = [indices_of(loader(data, 4, rank=rank, world_size=3)) for rank in range(3)]
    assert list(map(len, shares)) == [8, 8, 8]
    assert sorted(index for share in shares for index in share) == list(range(24))


def test_resume_is_exact_from_a_copy_and_at_another_world_size(source, data, tmp_path):
    whole, stopped = list(loader(data, 6)), loader(data, 6)
    next(iter(stopped))
    state = json.loads(json.dumps(stopped.state_dict()))
    again = tonearm.Dataset(
        copy_of(source, tmp_path) if isinstance(source, Path) else source, "train"
    )
    resumed = loader(again, 6)
    resumed.load_state_dict(state)
    assert_same_batches(resumed, whole[1:])
    ranks = [loader(again, 3, rank=rank, world_size=2) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(state)
    assert sorted(n for rank in ranks for n in indices_of(rank)) == sorted(indices_of(whole[1:]))


def test_a_state_is_refused_for_other_photos(kind, data, tmp_path):
    other = write_container(kind, tmp_path, SPLITS | {"train": some_photos(24, first=200)})
    with pytest.raises(tonearm.TonearmError, match=r"(?i)other|differ"):
        loader(tonearm.Dataset(other, "train")).load_state_dict(loader(data).state_dict())


def test_it_pickles(data):
    assert_same_batches(pickle.loads(pickle.dumps(loader(data))), loader(data))


def test_a_schema_opens_it_again(source, data):
    schema = tonearm.Schema.from_dict(json.loads(json.dumps(data.schema.to_dict())))
    assert_same_batches(loader(tonearm.Dataset(source, "train", schema=schema)), loader(data))


def test_it_joins_any_other_container(data, records, written):
    tars = tonearm.Dataset(written("webdataset"), "train")
    joined = tonearm.concat([tars, data.subset(range(5, 20)), records])
    expected = tonearm.concat([records, records.subset(range(5, 20)), records])
    assert_same_batches(loader(joined, 16), loader(expected, 16))


@pytest.mark.parametrize("kind", STORED)
def test_nothing_is_copied_and_later_epochs_use_seek_points(kind, source, cache):
    batches = loader(tonearm.Dataset(source, "train"))
    list(batches)
    before = _native.jpeg_counts()[2]
    list(batches)
    assert _native.jpeg_counts()[2] - before >= 12
    assert bool(list(cache.glob("*.records"))) == (kind in COPIED)


@pytest.mark.parametrize("kind", [kind for kind in STORED if kind not in COPIED])
def test_a_damaged_image_is_named_or_skipped(source, tmp_path):
    path, at = holding(copy := copy_of(source, tmp_path), PHOTOS[13])
    stored = path.read_bytes()
    path.write_bytes(stored[:at] + b"\xff\xd9" * 8 + stored[at + 16 :])
    data = tonearm.Dataset(copy, "train")
    with pytest.raises(tonearm.RecordError, match=r"0013") as raised:
        list(loader(data))
    assert path.name in str(raised.value)
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        assert sorted(indices_of(loader(data, on_error="skip"))) == sorted({*range(24)} - {13})
    assert "0013" in run_command("verify", copy, status=1).stdout


@pytest.mark.parametrize("kind", [kind for kind in STORED if kind not in COPIED])
@pytest.mark.parametrize("change", ["cut", "rewritten"])
def test_a_file_that_changes_while_open_is_an_error(source, tmp_path, change):
    path, at = holding(copy := copy_of(source, tmp_path), PHOTOS[13])
    data, stored = tonearm.Dataset(copy, "train"), path.read_bytes()
    path.write_bytes(stored[:at] if change == "cut" else stored[1:] + b"\0")
    # A file system's clock may be a few milliseconds behind.
    os.utime(path, ns=(time.time_ns(),) * 2)
    with pytest.raises(tonearm.RecordError, match="since it was opened") as raised:
        list(loader(data))
    assert path.name in str(raised.value)


@pytest.mark.parametrize("kind", ["webdataset", "arrow"])
def test_a_file_that_has_changed_is_not_taken_to_have_no_targets(source, tmp_path):
    data = tonearm.Dataset(copy := copy_of(source, tmp_path), "train")
    for path in [path for path in copy.rglob("*") if path.is_file()]:
        path.write_bytes(path.read_bytes()[1:])
    with pytest.raises(tonearm.RecordError, match="since it was opened"):
        _ = data.targets


@pytest.mark.parametrize("kind", REMOTE)
def test_it_opens_from_the_web_and_fills_the_disk_cache(written, source, data, cache):
    pytest.importorskip("aiohttp")
    with Server(written.root) as server:
        remote = tonearm.Dataset(f"{server.url}/{source.relative_to(written.root)}", "train")
        assert loader(remote).state_dict() == loader(data).state_dict()
        assert_same_batches(loader(remote), loader(data))
        mirrored, local = loader(remote, cache="disk"), loader(data)
        assert_same_batches(mirrored, local)
        server.sent.clear()
        assert_same_batches(mirrored, local)
        assert server.sent == []


@pytest.mark.parametrize("kind", ["deflated zip", "webdataset", "snappy parquet", "arrow"])
def test_it_opens_from_a_bucket(source, data, s3, s3_options):
    for path in files_of(source):
        s3.pipe(f"bucket/{path.relative_to(source.parent)}", path.read_bytes())
    remote = tonearm.Dataset(f"s3://bucket/{source.name}", "train", storage_options=s3_options)
    assert_same_batches(loader(remote), loader(data))


@pytest.mark.parametrize("kind", STORED)
def test_the_commands_that_look_at_it(source, tmp_path):
    shown = run_command("inspect", source).stdout
    assert all(word in shown for word in ("train", "validation", "24", *CLASSES))
    run_command("verify", source)
    run_command("preview", source, "--out", tmp_path / "sheet.png")
    assert pillow_pixels((tmp_path / "sheet.png").read_bytes()).std() > 10


def test_pack_keeps_every_image_label_and_caption(source, data, tmp_path):
    tonearm.pack(source if isinstance(source, Path) else data, tmp_path / "packed")
    packed = tonearm.Dataset(tmp_path / "packed", "train")
    assert packed.classes == CLASSES
    found = {one["caption"]: one for one in map(packed.sample, range(len(packed)))}
    assert len(packed) == len(found) == len(PHOTOS)
    for photo in PHOTOS:
        assert found[photo.caption]["label"] == photo.label
        np.testing.assert_array_equal(found[photo.caption]["image"], pillow_pixels(photo.file))


@pytest.mark.slow
def test_it_trains_with_no_other_step_and_evaluates_on_any_container(source, written, tmp_path):
    pytest.importorskip("timm", reason="needs the train extra")
    run = tmp_path / "run"
    if isinstance(source, Path):
        run_command("train", source, "--out", run, "--model=softmax", "--epochs=6", "--size=8")
    else:
        tonearm.train(source, "softmax", run, epochs=6, size=8)
    for other in (source if isinstance(source, Path) else written("folder"), written("webdataset")):
        assert as_json("eval", other, "--model", run)["top1"] == 1
