"""Each command gives the same answers for the same photos, whatever holds them."""

import json

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.advice import offered_command
from support.annotated import SCENES, coco_of, write, write_images
from support.cli import as_json, run_command
from support.containers import CLASSES, WRITERS, some_photos, write_container
from support.packing import make_images, snapshot
from support.web import Server

KINDS = [kind for kind in WRITERS if kind != "object"]
TRAIN, TEST = some_photos(6), some_photos(3, first=6)


def files_of(source):
    return snapshot(source if source.is_dir() else source.parent)


@pytest.fixture(scope="module", params=KINDS)
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return write_container(request.param, folder, {"train": TRAIN, "test": TEST})


@pytest.fixture(scope="module", params=KINDS)
def flawed(request, tmp_path_factory):
    """Training record 2 is cut short, and record 5 is in the test split too."""
    train = [*TRAIN[:2], TRAIN[2]._replace(file=TRAIN[2].file[:-900]), *TRAIN[3:]]
    test = [*TEST[:2], TEST[2]._replace(file=TRAIN[5].file)]
    folder = tmp_path_factory.mktemp("flawed")
    return write_container(request.param, folder, {"train": train, "test": test})


def test_inspect_describes_it_and_saves_a_schema_that_the_others_take(source, tmp_path):
    result = as_json("inspect", source, "--save-schema", schema := tmp_path / "schema.json")
    assert (result["splits"], result["classes"]) == ({"test": 3, "train": 6}, CLASSES)
    train = result["details"]["train"]
    assert (train["formats"], train["histogram"]) == ({"JPEG": 6}, {"0": 2, "1": 2, "2": 2})
    assert (train["targets"]["caption"]["records"], train["notes"]) == (6, [])
    assert tonearm.Schema.from_dict(json.loads(schema.read_text())) == eval(train["python"]).schema
    assert as_json("verify", source, "--schema", schema)["decoded"] == 9


def test_preview_draws_the_record_that_is_asked_for(source, tmp_path):
    run_command(
        "preview", source, "--index=3", "--recipe=resize((160, 160))", "--out", tmp_path / "a.png"
    )
    image = tonearm.transform("resize((160, 160))")(tonearm.Dataset(source, "train")[3][0])
    np.testing.assert_array_equal(
        np.asarray(Image.open(tmp_path / "a.png"))[10:170, 180:340], image
    )


def test_extract_gives_the_files_back(source, tmp_path):
    run_command("extract", source, tmp_path / "out")
    expected = write_container("folder", tmp_path / "folder", {"train": TRAIN, "test": TEST})
    written = {name: file for name, file in snapshot(tmp_path / "out").items() if "/" in name}
    assert written == snapshot(expected)


def test_bench_and_index_run_and_write_only_beside_tfrecords(source, cache):
    before = files_of(source)
    assert as_json("bench", source, "--seconds=0")["records"] == 6
    result = as_json("index", source, "--seek-points")
    assert (result["records"], result["seek_points"]) == (9, 9)
    assert (files_of(source) == before) == (result["kind"] is not None)
    listed = as_json("cache", "list")
    assert all(one["source"].startswith(str(source.parent)) for one in listed["sets"])
    assert as_json("cache", "clear")["freed"] <= listed["bytes"] > 0


def test_verify_names_a_bad_image_and_a_leak(flawed):
    problems = as_json("verify", flawed, status=1)["problems"]
    assert [(one["kind"], one["split"], one["index"]) for one in problems] == [
        ("image", "train", 2),
        ("leak", "train", 5),
    ]
    assert "0002" in problems[0]["where"]
    assert as_json("verify", flawed, "--checksums-only")["problems"] == []


def test_repair_makes_a_clean_copy_or_gives_the_command_that_does(flawed, tmp_path):
    done = run_command("repair", flawed, tmp_path / "out", status=None)
    if done.returncode:
        run_command(*offered_command(done.stderr))
    assert sorted(tonearm.Dataset(tmp_path / "out", "train").labels) == [0, 0, 1, 2, 2]


def test_verify_lists_what_a_label_file_leaves_out(tmp_path):
    photos = make_images(tmp_path / "photos", "a.jpg", "b.jpg", "c.jpg", "unlisted.jpg")
    rows = "file,label\na.jpg,cat\nb.jpg,dog\nc.jpg,dog\ngone.jpg,cat\n"
    result = as_json("verify", photos, "--labels", write(tmp_path / "a.csv", rows), status=1)
    assert {(one["kind"], one["shard"]) for one in result["problems"]} == {
        ("omitted", "unlisted.jpg"),
        ("omitted", "gone.jpg"),
    }


def test_annotations_beside_the_images_are_found_and_a_bad_one_is_named(tmp_path):
    coco = coco_of()
    coco["annotations"][0]["bbox"] = [1, 2]
    write_images(tmp_path / "images")
    write(tmp_path / "instances.json", coco)
    result = as_json("verify", tmp_path, status=1)
    assert "Going on with --labels" in result["notes"][0]
    assert (result["records"], result["decoded"]) == (len(SCENES), len(SCENES) - 1)
    assert [(one["kind"], one["filename"]) for one in result["problems"]] == [
        ("annotation", "a.jpg")
    ]


def test_a_lost_shard_of_a_packed_set_is_a_problem(tmp_path):
    tonearm.pack([(photo.file, photo.label) for photo in TRAIN], tmp_path, shards=3)
    (lost := sorted(tmp_path.glob("*.tfrecord"))[1]).unlink()
    (problem,) = as_json("verify", tmp_path, status=1)["problems"]
    assert (problem["kind"], lost.name in problem["problem"]) == ("damage", True)


def test_repair_keeps_what_only_the_manifest_says(tmp_path):
    deep = [(np.full((8, 8), 100 * n, np.uint16), "ab"[n % 2]) for n in range(6)]
    tonearm.pack(deep, tmp_path / "set", value_range=(0, 4095), shards=2)
    schema, shard = tonearm.Dataset(tmp_path / "set").schema, min(tmp_path.glob("set/*.tfrecord"))
    shard.write_bytes(shard.read_bytes()[:-5])
    run_command("repair", tmp_path / "set", tmp_path / "out")
    repaired = tonearm.Dataset(tmp_path / "out")
    assert (len(repaired), repaired.schema) == (5, schema)


def test_a_schema_is_never_saved_over_data(tmp_path):
    photos = make_images(tmp_path, "cat/a.jpg", "dog/b.jpg")
    before = snapshot(photos)
    run_command("inspect", photos, "--save-schema", photos / "cat/a.jpg", status=2)
    assert snapshot(photos) == before
    for _ in range(2):
        run_command("inspect", photos, "--save-schema", photos / ".schema.json")


def test_the_lost_end_of_an_archive_is_a_problem(tmp_path):
    tar = write_container("tar of a folder", tmp_path, {"train": TRAIN})
    tar.write_bytes(tar.read_bytes()[:100_000])
    (problem,) = as_json("verify", tar, status=1)["problems"]
    assert (problem["kind"], "cut short" in problem["problem"]) == ("damage", True)
    summary = as_json("inspect", tar)["details"]["train"]
    with pytest.warns(tonearm.TonearmWarning, match="cut short"):
        assert len(eval(summary["python"])) == summary["records"]


@pytest.mark.parametrize("kind", ["tfrecord", "zip", "webdataset", "parquet"])
def test_a_url_gives_what_its_files_give(kind, tmp_path):
    pytest.importorskip("aiohttp")
    train = [*TRAIN[:5], TRAIN[5]._replace(file=TRAIN[5].file[:-900])]
    local = write_container(kind, tmp_path / "data", {"train": train})
    with Server(tmp_path) as server:
        url = f"{server.url}/{local.relative_to(tmp_path)}"
        assert [one["index"] for one in as_json("verify", url, status=1)["problems"]] == [5]
        assert as_json("inspect", url)["details"]["train"]["histogram"] == dict.fromkeys("012", 2)
        assert as_json("preview", url, "--out", tmp_path / "a.png")["records"] == [0, 1, 2, 3, 4]
        for command in ("extract", "repair") if kind == "tfrecord" else ("extract",):
            run_command(command, url, tmp_path / command / "remote")
            run_command(command, local, tmp_path / command / "local")
            assert snapshot(tmp_path / command / "remote") == snapshot(tmp_path / command / "local")
