"""Labels, class names and the number of classes."""

import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.suggestions import names_of, suggested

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
        "Classes:\ncat\nratio 4:3\n雪 é\n",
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


def test_numbered_names_follow_labels_from_one(tmp_path):
    assert classes_from(tmp_path, "1:a\n2:b\n", labels=[1, 2])[1:] == ["a", "b"]
    assert classes_from(tmp_path, "1:a\n2:b\n", labels=[1, 2], label_offset=1) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "labels", "problem", "names"),
    [
        ("a\nb\n", [1, 2], "no name for the label 2", ["ab", "ab", "b2"]),
        ("a\nb\nc\n", [1, 2], "may count from 1", ["ab", "ab", "bc"]),
        ("1:a\n2:b\n", [0, 1], "no name for the label 0", ["ab", "0a"]),
        ("0:a\n1:b", [0, 1] * 500 + [2], "no name for the label 2", ["ab"]),
        ("class_name\na\nb", [0, 1], "may be a heading", ["ab", "class_namea"]),
        ("2\na\nb", [0, 1], "may be a heading", ["ab", "2a"]),
    ],
)
def test_names_that_may_not_fit_are_refused_only_when_they_are_asked_for(
    tmp_path, text, labels, problem, names
):
    (tmp_path / "labels.txt").write_text(text)
    data = tonearm.Dataset(write_labels(tmp_path / "train.tfrecord", labels))
    assert data.labels.tolist() == list(labels)
    assert ["".join(names_of(one)[:2]) for one in suggested(tmp_path, problem)] == names


def test_another_sets_names_file_is_not_used(tmp_path):
    with pytest.warns(tonearm.TonearmWarning, match="no names for most of the labels"):
        assert classes_from(tmp_path, "0:a\n1:b", range(9)) is None


def test_a_first_line_is_a_class_if_every_line_is_used(tmp_path):
    assert classes_from(tmp_path, "labels\nbottles\ncaps") == ["labels", "bottles", "caps"]


@pytest.mark.parametrize("text", ["a\nb\nc\n", "0:x\n1:c\n2:a\n3:b"])
def test_a_names_file_never_overrides_the_records_own_text(tmp_path, text):
    (tmp_path / "labels.txt").write_text(text)
    rows = ({"image": PNG, "label": n, "class_name": "cab"[n]} for n in range(3))
    (data,) = suggested(write_records(tmp_path / "a", rows), "contradicts the records")
    assert names_of(data) == ["c", "a", "b"]


@pytest.mark.parametrize("text", ["b\nb\na\na\nc\nc\n", "0.jpg 0\n1.jpg 1\n2.jpg 2\n", "2\n0\n1"])
def test_a_file_of_each_records_label_names_no_classes(tmp_path, text):
    assert classes_from(tmp_path, text) is None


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


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("name\ndate\nphoto", [0, 1], ["name", "date", "photo"]),
        ("label\nbottle\ncap", [0, 1], ["label", "bottle", "cap"]),
        ("background\nant\nbee", [1, 2], ["background", "ant", "bee"]),
        ("1 room\n2 rooms\n3 rooms", [0, 2], ["1 room", "2 rooms", "3 rooms"]),
        ("dog 1\ncat 0", [0, 1], ["cat", "dog"]),
        ("class 0\nclass 1", [0, 1], ["class 0", "class 1"]),
        ("dog:1\ncat:0", [0, 1], ["cat", "dog"]),
    ],
)
def test_names_that_could_mislead(tmp_path, text, labels, expected):
    assert classes_from(tmp_path, text, labels) == expected


def test_labels_too_rare_for_the_sample_are_still_read(tmp_path):
    rows = [{"image/encoded": PNG}] * 1000 + [{"image/encoded": PNG, "image/class/label": 7}]
    assert tonearm.Dataset(write_records(tmp_path / "a", rows)).labels[-2:].tolist() == [-1, 7]


def test_text_is_digits_only_if_it_is_so_in_every_split(tmp_path):
    write_labels(tmp_path / "train.tfrecord", ["2", "10", "K"])
    write_labels(tmp_path / "test.tfrecord", ["2", "10"])
    test = tonearm.Dataset(tmp_path, "test")
    assert (test.classes, test.labels.tolist()) == (["10", "2", "K"], [1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["a", "b"]}, "label 2"),
        ({"classes": ["a", "b", "c"], "num_classes": 2}, "num_classes"),
        ({"label_offset": 2}, "negative"),
        ({"shape": (4, 4, 3)}, "holds image files"),
    ],
)
def test_arguments_that_contradict_the_records_are_refused(tmp_path, options, message):
    with pytest.raises(tonearm.UsageError, match=message):
        tonearm.Dataset(write_labels(tmp_path / "a", [0, 1, 2]), **options)
