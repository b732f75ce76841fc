"""Which feature is the label, and what becomes of records that the sample missed."""

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.suggestions import suggested
from tonearm._sources import source

PNG = encode(textured(4, 4), "PNG")
DIGITS = [n % 5 for n in range(20)]


def write(path, rows):
    return write_records(path, ({"image/encoded": PNG} | row for row in rows))


def with_one(odd, usual, count=1000):
    """The sample does not have record 333."""
    return [odd if n == 333 else usual(n) for n in range(count)]


@pytest.fixture
def large(monkeypatch):
    """Every set is too large for a pass at opening."""
    monkeypatch.setattr(source, "_MAX_RECORDS_TO_SURVEY", 0)


@pytest.mark.parametrize(
    "key",
    [
        *("image/num_classes", "numClasses", "NUM_LABELS", "nclasses", "classes_num", "classes"),
        *("target_size", "targetWidth", "labeler_id", "classroom", "class_weight", "label_mode"),
    ],
)
def test_a_fact_about_the_labels_is_not_the_label(tmp_path, key):
    path = write(tmp_path / "a", ({key: 10, "digit": n} for n in DIGITS))
    chosen, none = suggested(path, "could be digit")
    assert (chosen.labels.tolist(), set(none.labels)) == (DIGITS, {-1})


@pytest.mark.parametrize(
    "key",
    ["classId", "classid", "FineLabel", "finelabel", "class_num", "label_encoded"],
)
def test_a_label_is_found_by_a_whole_word(tmp_path, key):
    rows = ({key: n, "numClasses": 5, "label_source": "human"} for n in DIGITS)
    assert tonearm.Dataset(write(tmp_path / "a", rows)).labels.tolist() == DIGITS


@pytest.mark.parametrize(
    ("key", "store"),
    [
        ("diagnosis", lambda n: "abcde"[n]),
        ("grade", float),
        ("truth", lambda n: np.eye(5)[n]),
        ("disease_id", int),
        ("plant/name", lambda n: "abcde"[n]),
        ("label_age", int),
    ],
)
def test_a_leftover_feature_is_offered_only_to_those_who_ask_for_labels(tmp_path, key, store):
    rows = ({key: store(n), "y": 7 * row, "id": row} for row, n in enumerate(DIGITS))
    data = tonearm.Dataset(path := write(tmp_path / "a", rows))
    assert (data[0][1], data.sample(0)["label"]) == (-1, -1)
    assert len(next(iter(tonearm.Loader(data, 20, fields=["image"])))[0]) == 20
    for ask in (lambda data: data.labels, lambda data: list(tonearm.Loader(data, 5))):
        best, *_, last = suggested(path, f"could be {key}, y", ask)
        assert (best.labels.tolist(), set(last.labels)) == (DIGITS, {-1})


@pytest.mark.parametrize("count", [3, 30])
def test_facts_about_the_file_are_not_offered(tmp_path, count):
    rows = (
        {"image/key/sha256": f"a{n}", "image/source_id": str(n), "image/filename": f"{n % 2}.png"}
        | {"image/format": ["png", "jpg"][n % 2], "image/height": 4 + n, "text": "A cat."}
        for n in range(count)
    )
    assert set(tonearm.Dataset(write(tmp_path / "a", rows)).labels) == {-1}


def test_labels_of_minus_one_and_one_are_not_taken_for_missing(tmp_path):
    path = write(tmp_path / "a", ({"label": n} for n in (-1, 1, 1)))
    moved, kept = suggested(path, "-1 and 1")
    assert (moved.labels.tolist(), kept.labels.tolist()) == ([0, 2, 2], [-1, 1, 1])


def test_a_label_past_num_classes_never_becomes_an_empty_row(tmp_path):
    def rows(data):
        return next(iter(tonearm.Loader(data, 3, one_hot=True, fields=["label"])))[0].tolist()

    path = write(tmp_path / "a", ({"label": n} for n in (1, 2, 3)))
    moved, wider = suggested(path, "outside the 3 classes", rows, num_classes=3)
    assert (rows(moved), rows(wider)) == (np.eye(3).tolist(), np.eye(4)[1:].tolist())


def test_a_mask_and_its_format_are_not_labels(tmp_path):
    row = {"image/segmentation/class/encoded": PNG, "image/segmentation/class/format": "png"}
    assert tonearm.Dataset(write(tmp_path / "a", [row] * 3)).labels.tolist() == [-1] * 3


def test_several_lists_that_are_no_labels_open_unlabelled(tmp_path):
    row = {"label/marks": [0.5] * 6, "label/pose": [0.1] * 3}
    assert tonearm.Dataset(write(tmp_path / "a", [row] * 3)).labels.tolist() == [-1] * 3


@pytest.mark.parametrize(
    ("text", "number"), [("label", "label_id"), ("class", "classIdx"), ("label", "target")]
)
def test_the_stored_number_beats_its_text(tmp_path, text, number):
    names = ["zebra", "ant", "mole"]
    path = write(tmp_path / "a", ({text: names[n % 3], number: n % 3} for n in range(9)))
    data = tonearm.Dataset(path)
    assert (data.labels.tolist(), data.classes) == ([0, 1, 2] * 3, names)
    assert tonearm.Dataset(path, classes=sorted(names)).labels.tolist() == [2, 0, 1] * 3


def test_a_number_of_another_label_does_not_beat_the_text(tmp_path):
    rows = ({"label": "cab"[n % 3], "coarse_label": n % 3 // 2} for n in range(9))
    assert tonearm.Dataset(write(tmp_path / "a", rows)).labels.tolist() == [2, 0, 1] * 3


@pytest.mark.parametrize(
    ("key", "boxes"),
    [
        ("image/object/class/label", {}),
        ("labels", {"xmins": [0.1, 0.2]}),
        ("label", {"bboxes": [0.1] * 8}),
    ],
)
def test_the_labels_of_two_objects_are_not_a_one_hot_row(tmp_path, key, boxes):
    path = write(tmp_path / "a", ({key: [n % 2, 1 - n % 2]} | boxes for n in range(6)))
    data = tonearm.Dataset(path) if "object" in key else suggested(path, "not one class")[0]
    assert set(data.labels) == {-1}


def test_a_one_hot_row_beside_one_box_is_a_label(tmp_path):
    rows = ({"label": np.eye(4, dtype=int)[n], "bbox": [0.1] * 4} for n in range(4))
    assert tonearm.Dataset(write(tmp_path / "a", rows)).labels.tolist() == [0, 1, 2, 3]


def test_one_record_with_two_objects_leaves_the_set_unlabelled(tmp_path):
    key = "image/object/class/label"
    path = write(tmp_path / "a", with_one({key: [1, 2]}, lambda n: {key: [1]}))
    assert set(tonearm.Dataset(path).labels) == {-1}


def test_mostly_whole_measurements_are_not_classes(tmp_path):
    path = write(tmp_path / "a", ({"label": 0.25 * (n % 10 == 0)} for n in range(200)))
    assert set(suggested(path, "not one class")[0].labels) == {-1}


ODD_RECORDS = [
    ([1, 2], lambda n: n % 3),
    (0.5, lambda n: float(n % 3)),
    ("cat", lambda n: n % 3),
    (1, lambda n: "abc"[n % 3]),
    (1, lambda n: np.eye(3, dtype=int)[n % 3]),
    ([0, 1, 1], lambda n: np.eye(3, dtype=int)[n % 3]),
]


@pytest.mark.parametrize(("odd", "usual"), ODD_RECORDS)
def test_a_rare_odd_label_is_an_error_that_says_what_to_pass(tmp_path, odd, usual):
    data = tonearm.Dataset(write(tmp_path / "a", ({"label": n} for n in with_one(odd, usual))))
    with pytest.raises(tonearm.RecordError, match=r"(?s)record 333.*label=False"):
        list(tonearm.Loader(data, 100, fields=["label"]))


@pytest.mark.parametrize("other", ["class_id", "Label", "speciesId"])
def test_a_small_shard_with_another_key_is_refused(tmp_path, large, other):
    write(tmp_path / "a.tfrecord", [{"label": 1}] * 500)
    write(tmp_path / "b.tfrecord", [{other: 1}])
    write(tmp_path / "c.tfrecord", [{"label": 2}] * 500)
    first, second = suggested(tmp_path, "others under")
    assert (first.labels[500], second.labels[500]) == (-1, 1)


def test_a_small_shard_of_digits_among_numbers_is_read(tmp_path):
    write(tmp_path / "a.tfrecord", [{"label": 1}] * 500)
    write(tmp_path / "b.tfrecord", [{"label": "7"}])
    assert tonearm.Dataset(tmp_path).labels[-2:].tolist() == [1, 7]


@pytest.mark.parametrize("store", [int, float, str, lambda n: np.eye(4, dtype=int)[n]])
def test_an_offset_may_make_no_label_negative(tmp_path, store):
    path = write(tmp_path / "a", ({"label": store(n)} for n in with_one(0, lambda n: 1 + n % 3)))
    with pytest.raises(tonearm.RecordError, match=r"record 333.*label_offset=1 makes negative"):
        tonearm.Dataset(path, label_offset=1).labels  # noqa: B018


ODD_FEATURES = [([0.5, 0.25], 0.5), ([], 1), (0.5, 1), ([b"a", b"b"], b"a"), (1, [])]


@pytest.mark.parametrize(("odd", "usual"), ODD_FEATURES)
def test_a_feature_has_one_type_for_the_whole_epoch(tmp_path, odd, usual):
    data = tonearm.Dataset(
        write(tmp_path / "a", ({"t": t, "label": 0} for t in with_one(odd, lambda n: usual)))
    )
    batches = [batch for (batch,) in tonearm.Loader(data, 100, fields=["feature:t"])]
    assert {type(batch) for batch in batches} == {list}
    assert [len(row) for batch in batches for row in batch] == with_one(
        np.size(odd), lambda n: np.size(usual)
    )


@pytest.mark.parametrize(("odd", "usual"), ODD_FEATURES)
def test_in_a_large_set_a_change_of_type_says_how_to_get_lists(tmp_path, large, odd, usual):
    data = tonearm.Dataset(
        write(tmp_path / "a", ({"t": t, "label": 0} for t in with_one(odd, lambda n: usual)))
    )
    with pytest.raises(tonearm.RecordError, match=r'(?s)record 333.*"feature:t\[\]"'):
        list(tonearm.Loader(data, 100, fields=["feature:t"]))
    rows = [row for (batch,) in tonearm.Loader(data, 100, fields=["feature:t[]"]) for row in batch]
    assert list(map(len, rows)) == list(map(len, data.column("t")))
    assert list(rows[333]) == np.ravel(odd).tolist()
