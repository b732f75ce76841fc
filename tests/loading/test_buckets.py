"""Aspect-ratio buckets, and the sizes that they are chosen by."""

import io
import itertools
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tonearm
from support.annotated import write
from support.batches import assert_same_batches, indices_of
from support.images import encode, textured
from support.records import damage_record, dataset_of, image_row, write_records
from support.web import Server
from tonearm import _native
from tonearm._dataset import sizes
from tonearm._dataset.dataset import split_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
BUCKETS = [(16, 16), (12, 24), (24, 12), (8, 64)]
SIZES = np.random.default_rng(0).integers(12, 60, (70, 2))
NEAREST = np.abs(
    np.log(SIZES[:, 1:] / SIZES[:, :1]) - np.log([w / h for h, w in BUCKETS]).round(12)
).argmin(axis=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    images = [encode(textured(*size, seed=n)) for n, size in enumerate(SIZES)]
    return dataset_of(tmp_path_factory.mktemp("shapes"), images)


def make(data, batch_size=4, recipe="cover(crop='random') | flip", **options):
    options = {"shuffle": True, "fields": ("image", "index"), "buckets": BUCKETS} | options
    return tonearm.Loader(data, batch_size, recipe, **options)


@settings(max_examples=40)
@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 4), st.sampled_from([False, True]))
def test_every_record_comes_once_from_its_bucket_with_ranks_in_step(
    data, count, batch_size, world_size, shuffle
):
    options = {"shuffle": shuffle, "world_size": world_size, "threads": 1}
    ranks = [
        make(data.subset(range(count)), batch_size, rank=rank, **options)
        for rank in range(world_size)
    ]
    steps = list(zip(*ranks, strict=True))
    counts = np.bincount(NEAREST[:count])
    assert len(steps) == len(ranks[0]) == np.ceil(counts / (batch_size * world_size)).sum()
    assert sorted(indices_of(itertools.chain(*steps))) == list(range(count))
    for step in steps:
        for images, indices in step:
            assert {BUCKETS[bucket] for bucket in NEAREST[indices]} <= {images.shape[1:3]}
            assert len(indices) or count < len(steps) * world_size
        assert len(set(NEAREST[indices_of(step)])) == 1 or len(indices_of(step)) == world_size


@pytest.mark.parametrize("seed", range(4))
def test_a_bucket_with_fewer_records_than_ranks_leaves_none_empty(data, seed):
    rare = [np.flatnonzero(bucket == NEAREST)[:n] for bucket, n in enumerate((18, 1, 2))]
    data = data.subset(np.concatenate(rare))

    def ranks(world_size, state=None):
        options = {"world_size": world_size, "seed": seed, "threads": 1}
        loaders = [make(data, 8 // world_size, rank=n, **options) for n in range(world_size)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        return loaders

    loaders = ranks(4)
    steps, states = zip(
        *((s, loaders[0].state_dict()) for s in zip(*loaders, strict=True)), strict=True
    )
    batches = list(itertools.chain(*steps))
    assert all(len(indices) for _, indices in batches)
    for done, state in enumerate(states[:-1], 1):
        assert_same_batches(
            itertools.chain(*zip(*ranks(4, state), strict=True)), batches[4 * done :]
        )
        for world_size in (1, 2):
            rest = list(itertools.chain(*ranks(world_size, state)))
            assert sorted(indices_of(rest)) == sorted(indices_of(batches[4 * done :]))
            assert all(len(set(NEAREST[indices])) <= 1 for _, indices in rest)


def test_the_order_changes_with_the_epoch_and_not_with_the_threads(data):
    one, several = make(data, threads=1), make(data, threads=5)
    first = list(one)
    assert_same_batches(several, first)
    assert indices_of(one) != indices_of(first)
    buckets = [NEAREST[indices[0]] for _, indices in first]
    assert np.count_nonzero(np.diff(buckets)) > len(buckets) / 3


def test_drop_last_and_even_work_on_each_bucket(data):
    dropping = make(data, 3, drop_last=True, rank=1, world_size=2)
    assert [len(indices) for _, indices in dropping] == [3] * (np.bincount(NEAREST) // 6).sum()
    assert dropping.state_dict()["epoch"] == 1
    options = {"even": True, "world_size": 4, "fields": ("repeat", "index")}
    seen = []
    for step in zip(*(make(data, 3, rank=rank, **options) for rank in range(4)), strict=True):
        assert (
            len({len(indices) for _, indices in step}) == len(set(NEAREST[indices_of(step)])) == 1
        )
        seen += [index for repeats, indices in step for index in indices[~repeats]]
    assert sorted(seen) == list(range(70))


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"epoch_length": 50}], ids=str)
def test_resuming_at_every_step_gives_the_rest(data, options):
    loader, batches, states = make(data, 6, **options), [], []
    for batch in itertools.chain(loader, loader):
        batches.append(batch)
        states.append(json.loads(json.dumps(loader.state_dict())))
    for step, state in enumerate(states[:-1], 1):
        resumed = make(data, 6, seed=5, **options)
        resumed.load_state_dict(state)
        assert_same_batches([b for _ in range(state["epoch"], 2) for b in resumed], batches[step:])


def test_a_state_resumes_on_other_ranks_only_with_the_same_global_batch(data):
    ranks = [make(data, 2, rank=rank, world_size=3) for rank in range(3)]
    seen = []
    for step in itertools.islice(zip(*ranks, strict=True), len(ranks[0]) - 1):
        seen += indices_of(step)
        resumed = [make(data, 3, rank=rank, world_size=2) for rank in range(2)]
        for loader in resumed:
            loader.load_state_dict(ranks[0].state_dict())
        assert sorted(seen + indices_of(itertools.chain(*resumed))) == list(range(70))
    for other in (make(data, 5), make(data, 6, buckets=BUCKETS[:2])):
        with pytest.raises(tonearm.UsageError, match="same batch_size × world_size"):
            other.load_state_dict(ranks[0].state_dict())


def test_a_sample_is_replayed_and_says_where_it_was_cropped(data):
    fields = ("image", "original_size", "crop_offset", "index")
    for images, originals, offsets, indices in make(data, fields=fields, seed=4):
        np.testing.assert_array_equal(originals, SIZES[indices], strict=True)
        (height, width), (top, left), index = images.shape[1:3], offsets[0], indices[0]
        ((alone, _),) = make(data.subset([index]), seed=4)
        np.testing.assert_array_equal(alone[0], images[0])
        size = np.rint(originals[0] * max(height / originals[0, 0], width / originals[0, 1]))
        whole = tonearm.transform(f"resize({size.astype(int).tolist()})")(data[index][0])
        windows = [one[top : top + height, left : left + width] for one in (whole, whole[:, ::-1])]
        assert any(np.array_equal(window, images[0]) for window in windows)


def test_buckets_of_one_ratio_divide_the_images_by_area(tmp_path):
    data = dataset_of(tmp_path, [textured(side, side) for side in (9, 40, 17, 15)])
    batches = make(data, 9, "cover", buckets=[(8, 8), (32, 32)], shuffle=False)
    assert [(images.shape[1], i.tolist()) for images, i in batches] == [(8, [0, 3]), (32, [1, 2])]


def test_an_annotated_folder_gives_the_sizes_of_its_upright_images(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    for name, options in {"a": {}, "b": {"exif": turned}}.items():
        write(tmp_path / f"{name}.jpg", encode(textured(20, 40), **options))
        write(tmp_path / f"{name}.txt", b"0 0.5 0.5 0.2 0.2")
    batches = make(tonearm.Dataset(tmp_path, labels=tmp_path), shuffle=False)
    assert {i.item(): images.shape[1:3] for images, i in batches} == {0: (12, 24), 1: (24, 12)}


def test_padded_batches_can_be_grouped_by_shape(data):
    for _, indices in make(data, 8, "resize_shorter(10)", pad=1):
        assert len(set(NEAREST[indices])) == 1


def test_a_bad_record_is_raised_or_skipped_in_its_turn(tmp_path):
    rows = [image_row(encode(textured(*size))) for size in SIZES[:9]]
    damage_record(path := write_records(tmp_path / "a", rows), 4)
    with pytest.raises(tonearm.RecordError, match="record 4"):
        list(make(tonearm.Dataset(path)))
    with pytest.warns(tonearm.TonearmWarning, match="record 4"):
        kept = indices_of(make(tonearm.Dataset(path), on_error="skip"))
    assert sorted(kept) == [0, 1, 2, 3, 5, 6, 7, 8]


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_remote_records_give_the_same_batches(data, shuffle):
    path = split_of(data).source.shards[0].path
    with Server(path.parent) as server:
        remote = tonearm.Dataset(f"{server.url}/{path.name}")
        assert_same_batches(make(remote, shuffle=shuffle), make(data, shuffle=shuffle))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buckets": []}, "one or more"),
        ({"buckets": (512, 512)}, "list of one or more"),
        ({"buckets": [(0, 4)]}, "A bucket must be from 1"),
        ({"buckets": [(2.5, 4)]}, "whole number"),
        ({"buckets": None}, "give the Loader buckets"),
        ({"recipe": "resize(8)"}, "Put cover"),
        ({"recipe": "cover(crop='top')"}, "center, random"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_at_once(data, options, message):
    with pytest.raises(tonearm.UsageError, match=message):
        make(data, **options)


class TestSizes:
    @pytest.fixture
    def files(self):
        turned = Image.Exif()
        turned[0x0112] = 6
        formats = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"]
        files = {f"{n}.{f}": encode(textured(*SIZES[n]), f) for n, f in enumerate(formats)}
        files |= {f"turned.{f}": encode(textured(20, 50), f, exif=turned) for f in formats[:3]}
        # Its header ends past what is read first.
        return files | {"long.jpg": encode(textured(30, 18), icc_profile=bytes(300_000))}

    def check(self, data, recipe="", exif=False):
        before = _native.jpeg_counts()
        found = sizes.image_sizes(split_of(data), exif)
        assert _native.jpeg_counts() == before
        loader = tonearm.Loader(data, 1, recipe, fields=["image"])
        assert found.tolist() == [list(images.shape[1:3]) for (images,) in loader]
        return found.tolist()

    def test_they_are_the_loaded_images_in_every_container(self, tmp_path, files):
        for name, content in files.items():
            write(tmp_path / "folder" / name, content)
        folder = tonearm.Dataset(tmp_path / "folder")
        records = dataset_of(tmp_path, list(files.values()))
        raw = dataset_of(tmp_path / "raw", [textured(5, 9), textured(8, 6)])
        assert self.check(folder).count([50, 20]) == 3
        assert self.check(records).count([20, 50]) == 3
        assert self.check(records, "decode(exif=True)", True).count([50, 20]) == 3
        self.check(tonearm.concat([raw, folder.subset([9, 2, 8]), records]))

    def test_archives_tables_and_objects_have_them_too(self, tmp_path, files):
        arrow = pytest.importorskip("pyarrow")
        parquet = pytest.importorskip("pyarrow.parquet")
        with (
            tarfile.open(tmp_path / "a.tar", "w") as tar,
            zipfile.ZipFile(tmp_path / "a.zip", "w") as archive,
        ):
            for number, (name, content) in enumerate(files.items()):
                archive.writestr(
                    name, content, [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED][number % 2]
                )
                for suffix, part in {"txt": b"a caption", "jpg": content}.items():
                    (member := tarfile.TarInfo(f"{number}.{suffix}")).size = len(part)
                    tar.addfile(member, io.BytesIO(part))
        for compression in ("snappy", "none"):
            table = arrow.table({"image": list(files.values())})
            parquet.write_table(table, tmp_path / f"{compression}.parquet", compression=compression)
        rows = [{"image": content} for content in files.values()]
        for source in (*tmp_path.iterdir(), rows):
            assert self.check(tonearm.Dataset(source)).count([50, 20]) == 3

    def test_a_file_that_is_turned_in_place_is_read_again(self, tmp_path):
        for second, shape in enumerate([(8, 4), (4, 8)]):
            os.utime(write(tmp_path / "a.bmp", encode(textured(*shape), "BMP")), (second, second))
            assert self.check(tonearm.Dataset(tmp_path)) == [list(shape)]

    def test_they_are_read_once_unless_the_cache_is_stale(self, tmp_path, cache, monkeypatch):
        read, real = [], sizes._row_of
        monkeypatch.setattr(sizes, "_row_of", lambda *a: read.append(1) or real(*a))
        for shape, total in [((9, 7), 3), ((9, 7), 3), ((7, 9), 6)]:
            data = dataset_of(tmp_path, [encode(textured(*shape))] * 3)
            assert self.check(data) == [list(shape)] * 3
            assert len(read) == total
        (path,) = cache.glob("*.sizes")
        path.write_bytes(path.read_bytes()[:-4] + bytes(4))
        self.check(tonearm.Dataset(tmp_path))
        assert len(read) == 9

    def test_version_1_is_read(self, cache, monkeypatch):
        data = tonearm.Dataset(FIXTURES / "digests.tfrecord")
        entry = split_of(data).source.shards[0].cache_entry
        shutil.copyfile(FIXTURES / "digests-v1.sizes", entry.with_suffix(".sizes"))
        monkeypatch.delattr(sizes, "_row_of")
        self.check(data)


def test_an_epoch_with_no_batch_still_ends(data):
    loader = make(data, epoch_length=3, drop_last=True)
    with pytest.warns(tonearm.TonearmWarning, match="drop_last leaves no batch"):
        assert not list(loader)
    assert loader.state_dict()["epoch"] == 1
