"""On a Ray of the test's own, on the loopback interface."""

import os
import signal
import sys

import numpy as np
import pytest

import tonearm
from support.annotated import SCENES, scenes_of, write_images, write_labels
from support.containers import WRITERS, some_photos, write_container
from support.packing import class_folders, snapshot
from support.ray_cluster import private_ray
from support.records import damage_record, small_rows, write_records
from support.scenes import one_by_one, opened, scene_row
from support.training import pack_tinted
from tonearm import ops
from tonearm._packing import shards

pytest.importorskip("ray.data")
# One Ray for them all.
pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def ray():
    with private_ray(num_cpus=2, object_store_memory=200 << 20) as running:
        # Or the workers would have to import this file.
        running.cloudpickle.register_pickle_by_value(sys.modules[__name__])
        yield running


def die_once(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def test_the_rows_are_the_loaders_even_if_a_worker_is_killed(ray, photos, tmp_path):
    marker, calls = tmp_path / "killed", []

    def fatal(image, rng):
        calls.append(None)
        if len(calls) == 7:
            die_once(marker)
        return image

    fields = ("image", "label", "index", "feature:image/filename", "feature:boxes")
    options = {"shuffle": True, "seed": 3, "fields": fields}
    risky = tonearm.Loader(photos, 4, [ops.Apply(fatal), "imagenet_train(16)"], **options)
    rows = sorted(tonearm.to_ray(risky, epoch=2, tasks=3).take_all(), key=lambda row: row["index"])
    assert marker.exists()

    usual = tonearm.Loader(photos, 45, "imagenet_train(16)", fields=fields, seed=3)
    usual.set_epoch(2)
    (expected,) = usual
    for field, column in zip(fields, expected, strict=True):
        for row, value in zip(rows, column, strict=True):
            np.testing.assert_array_equal(row[field], value)


def test_each_task_takes_whole_batches_of_one_bucket(ray, photos):
    options = {"buckets": [(8, 8), (8, 12)], "drop_last": True, "fields": ("index", "size")}
    loader = tonearm.Loader(photos, 4, "cover", shuffle=True, **options)
    rows = tonearm.to_ray(loader, tasks=3)
    expected = sorted((i, *size) for batch in loader for i, size in zip(*batch, strict=True))
    assert sorted((row["index"], *row["size"]) for row in rows.take_all()) == expected
    assert rows.count() == len(expected) < 45


def test_objects_are_dicts_or_padded_columns(ray, tmp_path):
    data = opened(tmp_path, [scene_row(n, count=n % 4) for n in range(6)])

    def rows(**options):
        loader = tonearm.Loader(data, 4, "flip(1)", fields=("objects", "index"), **options)
        return sorted(tonearm.to_ray(loader, tasks=2).take_all(), key=lambda row: row["index"])

    expected = one_by_one(data, "flip(1)", "objects")
    for (objects,), plain, padded in zip(expected, rows(), rows(max_objects=3), strict=True):
        count = padded["objects/count"]
        for name, values in objects.items():
            np.testing.assert_array_equal(plain["objects"][name], values)
            np.testing.assert_array_equal(padded[f"objects/{name}"][:count], values)


def test_batches_are_arrays_and_skipped_records_are_not_counted(ray, tmp_path):
    damage_record(path := write_records(tmp_path / "a", small_rows(30)), 7)
    loader = tonearm.Loader(tonearm.Dataset(path, on_error="skip"), 4, "normalize")
    assert tonearm.to_ray(loader, tasks=2).count() == 29
    batch = tonearm.to_ray(loader, tasks=2).take_batch(10)
    assert (batch["image"].shape, batch["image"].dtype) == ((10, 6, 7, 3), np.float32)


@pytest.mark.parametrize("options", [{}, {"shards": 4, "gzip": True}, {"shards": 3, "index": True}])
def test_a_pack_has_the_local_bytes(ray, tmp_path, options):
    sets = [pack_tinted(tmp_path / f"{on}", ray=on, **options) for on in (True, False)]
    assert snapshot(sets[0]) == snapshot(sets[1])


def test_annotations_are_packed_as_they_are_locally(ray, tmp_path):
    images, labels = write_images(tmp_path / "images"), write_labels("coco", tmp_path)
    for on in (True, False):
        tonearm.pack(images, tmp_path / f"{on}", labels=labels, shards=2, ray=on)
    assert scenes_of(tmp_path / "True") == SCENES
    assert snapshot(tmp_path / "True") == snapshot(tmp_path / "False")


def test_a_pack_survives_a_killed_worker_and_lists_what_is_bad(ray, tmp_path, monkeypatch):
    source, marker, real = class_folders(tmp_path / "src"), tmp_path / "killed", shards._write_shard
    (next(source.iterdir()) / "cut.jpg").write_bytes(b"\xff\xd8\xff")

    class Dying:
        def __init__(self, framer):
            self.framer = framer

        def frames(self, *arguments):
            for frame in self.framer.frames(*arguments):
                yield frame
                die_once(marker)

    monkeypatch.setattr(
        shards, "_write_shard", lambda shared, *a: real((Dying(shared[0]), shared[1]), *a)
    )
    with pytest.warns(tonearm.TonearmWarning, match="cut.jpg"):
        results = [
            tonearm.pack(source, tmp_path / f"{on}", shards=2, on_error="skip", ray=on)
            for on in (True, False)
        ]
    assert marker.exists()
    assert results[0].bad == results[1].bad
    assert snapshot(tmp_path / "True") == snapshot(tmp_path / "False")


def test_tasks_write_to_a_bucket_and_read_from_it(ray, s3, s3_options, tmp_path):
    url = pack_tinted("s3://bucket/set", shards=2, ray=True, storage_options=s3_options)
    stored = {name.removeprefix("bucket/set/"): s3.cat_file(name) for name in s3.find("bucket/set")}
    assert stored == snapshot(pack_tinted(tmp_path / "set", shards=2))
    data = tonearm.Dataset(url, "val", storage_options=s3_options)
    rows = tonearm.to_ray(tonearm.Loader(data, 8), tasks=2).take_all()
    assert sorted(row["label"] for row in rows) == sorted(data.labels)


def test_rows_come_from_every_container(ray, tmp_path):
    splits = {"train": some_photos(6, side=16)}
    kinds = [kind for kind in WRITERS if kind != "object"]
    parts = [tonearm.Dataset(write_container(kind, tmp_path / kind, splits)) for kind in kinds]
    items = [{"image": photo.file, "text": photo.caption} for photo in splits["train"]]
    joined = tonearm.concat([*parts, tonearm.Dataset(items, label=False)])
    fields = ("index", "image", "caption")
    loader = tonearm.Loader(joined, 100, "random_resized_crop(8)", shuffle=True, fields=fields)
    rows = {row["index"]: row for row in tonearm.to_ray(loader, tasks=2).take_all()}
    assert len(rows) == 6 * len(WRITERS)
    for index, image, caption in zip(*next(iter(loader)), strict=True):
        np.testing.assert_array_equal(rows[index]["image"], image)
        assert rows[index]["caption"] == caption
