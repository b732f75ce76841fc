"""Names, folders, links and other files that could mislead the search for shards."""

import io
import json
import os

import pytest
from PIL import Image

import tonearm
from support.images import encode, textured
from support.records import flipped, small_rows, write_records
from tonearm._sources.tfrecord import TFRecordContainer

ARRAY_RECORD = bytes.fromhex("83af70d10d884a3f") + bytes(200)
CHECKPOINT_INDEX = bytes(100) + bytes.fromhex("57fb808b247547db")


def make(folder, *names):
    """The file at position n holds one record, whose label is n."""
    return [write_records(folder / name, small_rows(1, n)) for n, name in enumerate(names)]


def labels(*arguments):
    return tonearm.Dataset(*arguments).labels.tolist()


def splits(folder):
    container = TFRecordContainer([str(folder)])
    return {name: len(container.shards_of(name)) for name in container.splits}


@pytest.mark.parametrize(
    "word", ["interval", "contest", "medieval", "strain", "LATEST", "valley", "médiéval", "testudo"]
)
def test_a_split_word_inside_another_word_names_no_split(tmp_path, word):
    make(tmp_path / "a", f"{word}.tfrecord", "train.tfrecord", "val.tfrecord", "test.tfrecord")
    assert splits(tmp_path / "a") == {"": 1, "train": 1, "validation": 1, "test": 1}
    make(tmp_path / "b", f"{word}.tfrecord", "xconstraint.tfrecord", "xprotest.tfrecord")
    assert sorted(labels(tmp_path / "b")) == [0, 1, 2]


@pytest.mark.parametrize(
    "names",
    [
        ("flowerstrain", "flowerstest"),
        ("PETSTRAINING0", "PETSTESTING0"),
        ("birds_train", "birdstest"),
        ("trainimgs", "test"),
        ("xtrainy", "xtesty"),
    ],
)
def test_words_run_together_are_splits_where_the_rest_bears_it_out(tmp_path, names):
    make(tmp_path, *(f"{name}.tfrecord" for name in names))
    assert (labels(tmp_path, "train"), labels(tmp_path, "test")) == ([0], [1])


@pytest.mark.parametrize(
    ("names", "described", "expected"),
    [
        (["p-train", "p-train-small", "p-test-hard"], False, ["train", "train-small", "test-hard"]),
        (["p-train-a", "p-train-b"], False, ["train-a", "train-b"]),
        (["p-train-1", "p-2019"], True, ["train-1", "2019"]),
        (["my-pets-train", "my-pets-val"], False, ["train", "validation"]),
        (["p-train-2017", "p-val-2017"], False, ["train", "validation"]),
    ],
)
def test_tfds_splits_with_hyphens(tmp_path, names, described, expected):
    make(tmp_path, *(f"{name}.tfrecord-00000-of-00001" for name in names))
    if described:
        (tmp_path / "dataset_info.json").write_text('{"name": "p"}')
    assert [labels(tmp_path, split) for split in expected] == [[n] for n in range(len(names))]


@pytest.mark.parametrize(
    "prefix", ["incomplete.A1B2C3_2.0.0/", "2.0.0.incompleteA1B2C3/", f"incomplete.{'a' * 32}."]
)
def test_what_tfds_has_not_finished_is_passed_over(tmp_path, prefix):
    name = "p-train.tfrecord-00000-of-00001"
    finished, unfinished = make(tmp_path, f"1.0.0/{name}", prefix + name)
    assert labels(tmp_path) == labels(f"{tmp_path}/**/*tfrecord*") == [0]
    assert labels(unfinished) == [1]
    finished.unlink()
    with pytest.raises(tonearm.TonearmError, match="has not finished"):
        tonearm.Dataset(tmp_path)


def write_images(path, seeds, side=64, **options):
    def resized(seed):
        image = Image.open(io.BytesIO(encode(textured(96, 96, seed=seed), "PNG")))
        image.resize((side, side)).save(stored := io.BytesIO(), "JPEG")
        return stored.getvalue()

    write_records(path, ({"image": resized(seed), "label": seed} for seed in seeds), **options)


@pytest.mark.parametrize("differing", ["version", "configName"])
def test_tfds_versions_and_configs_are_not_merged(tmp_path, differing):
    for n, folder in enumerate("ab"):
        write_images(tmp_path / folder / "p-train.tfrecord-00000-of-00001", [n])
        info = {"name": "p", "version": "1.0.0", differing: f"{n}.0.0"}
        (tmp_path / folder / "dataset_info.json").write_text(json.dumps(info))
    with pytest.raises(tonearm.UsageError, match="versions or copies of one set: a, b"):
        tonearm.Dataset(tmp_path, "train")
    assert labels([tmp_path / "a", tmp_path / "b"], "train") == [0, 1]


@pytest.mark.parametrize(
    "folders", [("jpeg-32x32", "jpeg-64x64"), ("32px", "64px"), ("128", "224"), ("v1", "V2")]
)
def test_folders_named_as_versions(tmp_path, folders):
    first, second = (tmp_path / folder / "train" / "0.tfrec" for folder in folders)
    write_images(first, range(6), 32)
    write_images(second, range(5, -1, -1), 64)
    with pytest.raises(tonearm.UsageError, match="versions or copies of one set"):
        tonearm.Dataset(tmp_path, "train")
    assert len(tonearm.Dataset([tmp_path / folder for folder in folders], "train")) == 12


def test_a_copy_under_any_folder_name_is_refused(tmp_path):
    for folder in ("new", "old"):
        write_images(tmp_path / folder / "a.tfrec", range(6))
    with pytest.raises(tonearm.UsageError, match="copies of one set: new, old"):
        tonearm.Dataset(tmp_path)


@pytest.mark.parametrize(
    "folders",
    [
        ("part1", "part2"),
        ("2024.01.05", "2024.01.06"),
        ("127", "128"),
        ("cats", "dogs"),
        (".", "b"),
    ],
)
def test_one_set_may_lie_in_several_folders(tmp_path, folders):
    for n, folder in enumerate(folders):
        write_images(tmp_path / folder / "a.tfrec", range(6 * n, 6 * n + 6), 32 + 32 * n)
    assert labels(tmp_path) == list(range(12))


def test_a_link_repeats_no_shard(tmp_path):
    first, second = make(tmp_path, "train-0.tfrecord", "train-1.tfrecord")
    (link := tmp_path / "a-latest-train.tfrecord").symlink_to(second.name)
    (tmp_path / "train-2.tfrecord").symlink_to(first.name)
    (tmp_path / "newest.tfrecord").hardlink_to(first)
    assert labels(tmp_path) == labels(f"{tmp_path}/*.tfrecord") == [0, 1]
    assert labels([first, first]) == [0, 0]
    with pytest.raises(tonearm.UsageError, match="are one file"):
        labels([second, link])


def test_numbered_links_to_one_file_are_refused(tmp_path):
    (target,) = make(tmp_path, "elsewhere/a.tfrecord")
    for number in range(3):
        (tmp_path / f"{number}.tfrecord").symlink_to(target)
    with pytest.raises(tonearm.UsageError, match="are one file"):
        labels(f"{tmp_path}/*.tfrecord")


def test_a_link_hides_no_split(tmp_path):
    make(tmp_path, "train/a.tfrecord", "data/a.tfrecord")
    for link, target in {"latest": "train", "test": "data", "val": "test"}.items():
        (tmp_path / link).symlink_to(target)
    for source in (tmp_path, f"{tmp_path}/**/*.tfrecord"):
        assert splits(source) == {"train": 1, "test": 1, "validation": 1}
        assert [labels(source, split) for split in ("train", "val", "test")] == [[0], [1], [1]]


def test_a_link_that_puts_training_records_in_another_split_is_refused(tmp_path):
    make(tmp_path, "train/a.tfrecord", "val/a.tfrecord")
    (tmp_path / "val" / "source").symlink_to("../train")
    with pytest.raises(tonearm.UsageError, match="validation split holds training records"):
        tonearm.Dataset(tmp_path, "val")


def test_links_to_a_folder_whose_files_name_their_splits(tmp_path):
    make(tmp_path, "all/train.tfrecord", "all/val.tfrecord")
    for link in ("train", "val"):
        (tmp_path / link).symlink_to("all")
    assert (labels(tmp_path, "train"), labels(tmp_path, "val")) == ([0], [1])


@pytest.mark.parametrize("pattern", ["", "**", "**/*", "**/*.tfrecord", "**/**/*.tfrecord", "*"])
def test_link_loops_give_each_shard_once(tmp_path, pattern):
    make(tmp_path, "set/a.tfrecord", "set/b/c.tfrecord", "outside.tfrecord")
    for link, target in {"current": ".", "latest": ".", "up": "..", "b/back": ".."}.items():
        (tmp_path / "set" / link).symlink_to(target)
    assert labels(f"{tmp_path}/set/{pattern}") == [0, 1]


@pytest.mark.parametrize(
    ("create", "cause"),
    [
        (os.mkfifo, "is a pipe"),
        (lambda path: path.symlink_to(path.name), "leads in a circle"),
        (lambda path: path.symlink_to("gone"), "link to gone, which does not exist"),
    ],
)
def test_what_only_has_a_shards_name_is_refused(tmp_path, create, cause):
    make(tmp_path, "train-0.tfrecord", "val.tfrecord")
    create(odd := tmp_path / "train-1.tfrecord")
    for source in (tmp_path, odd, f"{tmp_path}/train*"):
        for read in (tonearm.Dataset, tonearm.read_examples):
            with pytest.raises(tonearm.TonearmError, match=f"train-1.tfrecord .*{cause}"):
                read(source, "train")
    assert labels(tmp_path, "val") == [1]


def test_a_broken_link_to_a_folder_is_a_warning(tmp_path):
    make(tmp_path, "train/a.tfrecord")
    (tmp_path / "val").symlink_to("unmounted")
    with pytest.warns(tonearm.TonearmWarning, match="val is a link to unmounted"):
        assert labels(tmp_path) == [0]


def test_brackets_are_a_pattern_only_where_no_name_has_them(tmp_path):
    make(tmp_path, "set [12]/x/a.tfrecord", "set 1/x/a.tfrecord", "set 2/x/a.tfrecord")
    for pattern in ("set [12]/x/*", "set [12]/**/a*", "set [[]12]/x/*"):
        assert labels(f"{tmp_path}/{pattern}") == [0]
    assert labels(f"{tmp_path}/set [21]/x/*") == [1, 2]
    with pytest.raises(tonearm.TonearmError, match="brackets were read as a pattern"):
        tonearm.Dataset(f"{tmp_path}/se* [34]/x/*")


@pytest.mark.parametrize(
    ("files", "description"),
    [
        ({"p-train.array_record-00000-of-00001": ARRAY_RECORD}, "an ArrayRecord"),
        ({"other-00000-of-00001": ARRAY_RECORD}, "an ArrayRecord"),
        ({"model.ckpt-5.data-00000-of-00001": bytes(99)}, "TensorFlow checkpoint"),
        ({"a.data-00000-of-00001": b"\1" * 99, "a.index": CHECKPOINT_INDEX}, "checkpoint"),
        ({"table-00000-of-00001": b"Obj\1" + bytes(99)}, "an Avro file"),
        ({"train.csv-00000-of-00001": b"a,b\n1,2\n3,4\n5,6\n"}, r"a \.csv file"),
    ],
)
def test_other_formats_are_named_alone_and_passed_over_beside_shards(tmp_path, files, description):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for source in (tmp_path, *(tmp_path / name for name in files)):
        with pytest.raises(tonearm.TonearmError, match=f"{description}.*, not a TFRecord file"):
            tonearm.Dataset(source)
    make(tmp_path, "train-00000-of-00001")
    assert labels(tmp_path) == [0]


@pytest.mark.parametrize(
    "names",
    [
        ("train-00000-of-00002", "train-00001-of-00002"),
        ("model.data-00000-of-00002", "model.data-00001-of-00002"),
        ("a.tfrecord", "b-00000-of-00001"),
        ("a.tfrecord", "b.data-00000-of-00001"),
    ],
)
@pytest.mark.parametrize(
    "damage", [lambda data: flipped(data, 1), lambda _: b"<html>Not found</html>"]
)
def test_a_damaged_shard_never_vanishes(tmp_path, names, damage):
    _, shard = make(tmp_path, *names)
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(tonearm.RecordError, match=shard.name):
        tonearm.Dataset(tmp_path)
