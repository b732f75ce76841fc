"""Labels, class names and the number of classes."""

import pytest

import tonearm
from support.pictures import encode, textured
from support.records import write_records

PNG = encode(textured(4, 4), "PNG")


def write_labels(path, labels, **others):
    rows = ({"image/encoded": PNG, "image/class/label": label, **others} for label in labels)
    return write_records(path, rows)


def classes_from(folder, text, labels=(0, 1, 2), name="labels.txt", **options):
    write_labels(folder / "train.tfrecord", labels)
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tonearm.Dataset(folder, **options).classes


@pytest.mark.parametrize(
    "text",
    [
        "0:cat\n1:ratio 4:3\n2:雪 é",
        "0:cat\r\n1:ratio 4:3\r\n2:雪 é\r\n",
        "0:cat\r1:ratio 4:3\r2:雪 é\r",
        "\ufeff0:cat\n\n 1 : ratio 4:3 \n2:雪 é\n\n",
        "2:雪 é\n0:cat\n1:ratio 4:3\n",
        "My classes\nid:name\n0:cat\n1:ratio 4:3\n2:雪 é\n",
        "id,name\n0,cat\n1,ratio 4:3\n,\n2,雪 é\n",
        "0\tcat\n1\tratio 4:3\n2\t雪 é\n",
        "0 cat\n1 ratio 4:3\n2 雪 é\n",
        "cat\nratio 4:3\n雪 é\n",
        "class_name\ncat\nratio 4:3\n雪 é\n",
        "My pets, 2024\n\ncat\nratio 4:3\n雪 é\n",
        "cat\n\nratio 4:3\n\n雪 é\n",
    ],
)
def test_a_labels_file_as_people_save_it(tmp_path, text):
    assert classes_from(tmp_path, text, name="Labels.TXT") == ["cat", "ratio 4:3", "雪 é"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0:a\n1:b\nc\n", "line 3"),
        ("0:a\n1:b\n1:c\n2:d", "id 1 already"),
        ("0:a\n1:b\n999999999:c", "over the limit"),
        ("0:é".encode("latin-1"), "UTF-8"),
        ("0:a\n1:b\n2:c".encode("utf-16"), "UTF-8"),
        ("0:a\n1:b\n2:c".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_an_unclear_labels_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(tonearm.TonearmError, match=cause):
        classes_from(tmp_path, text)


@pytest.mark.parametrize("text", ["1:a\n2:b\n", "a\nb\n"])
def test_names_follow_labels_from_one(tmp_path, text):
    assert classes_from(tmp_path, text, labels=[1, 2])[1:] == ["a", "b"]
    assert classes_from(tmp_path, text, labels=[1, 2], label_offset=1) == ["a", "b"]


def test_bare_names_that_could_count_either_way_are_not_guessed(tmp_path):
    with pytest.warns(tonearm.TonearmWarning, match="from 0 or from 1"):
        assert classes_from(tmp_path, "a\nb\nc\n", labels=[1, 2]) is None


def test_names_are_found_above_a_split_folder(tmp_path):
    write_labels(tmp_path / "train" / "a.tfrecord", [0, 1])
    (tmp_path / "labels.txt").write_text("0:a\n1:b\n2:c")
    for data in (tonearm.Dataset(tmp_path, "train"), tonearm.Dataset(tmp_path / "train")):
        assert (data.classes, data.num_classes) == (["a", "b", "c"], 3)


@pytest.mark.parametrize(
    "stored", [[1, [], 1000, -1], [1.0, [], 1000.0, -1.0], ["1", [], "1000", "-1"]]
)
def test_the_offset_spares_missing_labels(tmp_path, stored):
    data = tonearm.Dataset(write_labels(tmp_path / "a", stored), label_offset=1)
    assert data.labels.tolist() == [label for _, label in data] == [0, -1, 999, -1]
    assert (data.classes, data.num_classes) == (None, 1000)


def test_the_number_of_classes_covers_every_split(tmp_path):
    write_labels(tmp_path / "train.tfrecord", [0, 6])
    write_labels(tmp_path / "test.tfrecord", [1])
    assert tonearm.Dataset(tmp_path, "test").num_classes == 7
    assert tonearm.Dataset(tmp_path, "test", num_classes=10).num_classes == 10


def test_text_labels_are_numbered_over_all_records_of_all_splits(tmp_path):
    write_labels(tmp_path / "train.tfrecord", ["dog"] * 500 + ["ant"] + ["cat"] * 500)
    write_labels(tmp_path / "test.tfrecord", ["dog", "cat"])
    test = tonearm.Dataset(tmp_path, "test")
    assert (test.classes, test.labels.tolist()) == (["ant", "cat", "dog"], [2, 1])
    assert tonearm.Dataset(tmp_path, "test", classes=["dog", "cat"]).labels.tolist() == [0, 1]
    with pytest.raises(tonearm.RecordError, match="'ant', which is not one of the classes"):
        tonearm.Dataset(tmp_path, "train", classes=["dog", "cat"])[500]


@pytest.mark.parametrize(("odd", "problem"), [([1, 2], "2 values"), (0.5, "not a whole number")])
def test_a_label_that_is_not_one_number_is_an_error(tmp_path, odd, problem):
    data = tonearm.Dataset(write_labels(tmp_path / "a", [0, odd, 1]))
    with pytest.raises(tonearm.RecordError, match=f"record 1 .*{problem}"):
        data.labels  # noqa: B018


def test_labels_can_be_left_unread(tmp_path):
    data = tonearm.Dataset(write_labels(tmp_path / "a", [[1, 2]]), label=False)
    assert (data[0][1], data.labels.tolist()) == (-1, [-1])
