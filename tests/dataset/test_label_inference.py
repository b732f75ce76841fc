"""Which feature is the label, and what becomes of records that the sample missed."""

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from tonearm._dataset import columns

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
    monkeypatch.setattr(columns, "MAX_RECORDS_TO_SURVEY", 0)


@pytest.mark.parametrize(
    "key",
    [
        *("image/num_classes", "numClasses", "NUM_LABELS", "nclasses", "classes_num", "classes"),
        *("target_size", "targetWidth", "labeler_id", "classroom", "class_weight", "label_mode"),
    ],
)
def test_a_fact_about_the_labels_is_not_the_label(tmp_path, key):
    path = write(tmp_path / "a", ({key: 10, "digit": n} for n in DIGITS))
    with pytest.warns(tonearm.TonearmWarning, match="No label was found.*digit"):
        assert set(tonearm.Dataset(path).labels) == {-1}


@pytest.mark.parametrize(
    "key",
    ["classId", "classid", "FineLabel", "finelabel", "class_num", "label_encoded", "label_age"],
)
def test_a_label_is_found_by_a_whole_word(tmp_path, key):
    rows = ({key: n, "numClasses": 5, "label_source": "human"} for n in DIGITS)
    assert tonearm.Dataset(write(tmp_path / "a", rows)).labels.tolist() == DIGITS


def test_a_doubtful_key_with_a_rival_is_a_warning(tmp_path):
    rows = ({"label_round": n % 2, "digit": n} for n in DIGITS)
    with pytest.warns(tonearm.TonearmWarning, match="could also be digit"):
        tonearm.Dataset(write(tmp_path / "a", rows))


def test_a_mask_and_its_format_are_not_labels(tmp_path):
    row = {"image/segmentation/class/encoded": PNG, "image/segmentation/class/format": "png"}
    assert tonearm.Dataset(write(tmp_path / "a", [row] * 3)).labels.tolist() == [-1] * 3


def test_several_lists_that_are_no_labels_open_unlabelled(tmp_path):
    row = {"label/marks": [0.5] * 6, "label/pose": [0.1] * 3}
    with pytest.warns(tonearm.TonearmWarning, match="feature:label/marks"):
        assert tonearm.Dataset(write(tmp_path / "a", [row] * 3))[0][1] == -1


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
    with pytest.warns(tonearm.TonearmWarning, match="several values"):
        assert set(tonearm.Dataset(path).labels) == {-1}


def test_a_one_hot_row_beside_one_box_is_a_label(tmp_path):
    rows = ({"label": np.eye(4, dtype=int)[n], "bbox": [0.1] * 4} for n in range(4))
    assert tonearm.Dataset(write(tmp_path / "a", rows)).labels.tolist() == [0, 1, 2, 3]


def test_one_record_with_two_objects_leaves_the_set_unlabelled(tmp_path):
    key = "image/object/class/label"
    path = write(tmp_path / "a", with_one({key: [1, 2]}, lambda n: {key: [1]}))
    with pytest.warns(tonearm.TonearmWarning, match="several values"):
        assert set(tonearm.Dataset(path).labels) == {-1}


def test_mostly_whole_measurements_are_not_classes(tmp_path):
    path = write(tmp_path / "a", ({"label": 0.25 * (n % 10 == 0)} for n in range(200)))
    with pytest.warns(tonearm.TonearmWarning, match="fractions"):
        assert set(tonearm.Dataset(path).labels) == {-1}


ODD_RECORDS = [
    ([1, 2], lambda n: n % 3),
    (0.5, lambda n: float(n % 3)),
    ("cat", lambda n: n % 3),
    (1, lambda n: "abc"[n % 3]),
    (1, lambda n: np.eye(3, dtype=int)[n % 3]),
    ([0, 1, 1], lambda n: np.eye(3, dtype=int)[n % 3]),
]


@pytest.mark.parametrize(("odd", "usual"), ODD_RECORDS)
def test_a_rare_odd_label_is_named_at_opening(tmp_path, odd, usual):
    path = write(tmp_path / "a", ({"label": label} for label in with_one(odd, usual)))
    with pytest.warns(tonearm.TonearmWarning, match="in 1 of 1,000 records.*record 333"):
        assert tonearm.Dataset(path)[5][1] == 2


@pytest.mark.parametrize(("odd", "usual"), ODD_RECORDS)
def test_in_a_large_set_it_is_an_error_that_says_what_to_pass(tmp_path, large, odd, usual):
    data = tonearm.Dataset(write(tmp_path / "a", ({"label": n} for n in with_one(odd, usual))))
    with pytest.raises(tonearm.RecordError, match=r"(?s)record 333.*label=False"):
        list(tonearm.Loader(data, 100, fields=["label"]))


@pytest.mark.parametrize("other", ["class_id", "Label", "speciesId"])
def test_a_small_shard_with_another_key_is_refused(tmp_path, large, other):
    write(tmp_path / "a.tfrecord", [{"label": 1}] * 500)
    write(tmp_path / "b.tfrecord", [{other: 1}])
    write(tmp_path / "c.tfrecord", [{"label": 2}] * 500)
    with pytest.raises(tonearm.UsageError, match="others under"):
        tonearm.Dataset(tmp_path)


def test_a_small_shard_of_digits_among_numbers_is_read(tmp_path):
    write(tmp_path / "a.tfrecord", [{"label": 1}] * 500)
    write(tmp_path / "b.tfrecord", [{"label": "7"}])
    assert tonearm.Dataset(tmp_path).labels[-2:].tolist() == [1, 7]


@pytest.mark.parametrize("store", [int, float, str, lambda n: np.eye(4, dtype=int)[n]])
def test_an_offset_may_make_no_label_negative(tmp_path, store):
    path = write(tmp_path / "a", ({"label": store(n)} for n in with_one(0, lambda n: 1 + n % 3)))
    with pytest.raises(tonearm.UsageError, match="is 0, which label_offset=1 makes negative"):
        tonearm.Dataset(path, label_offset=1).labels  # noqa: B018


def test_in_a_large_set_a_negative_label_is_an_error_at_its_record(tmp_path, large):
    path = write(tmp_path / "a", ({"label": n} for n in with_one(0, lambda n: 1)))
    with pytest.raises(tonearm.RecordError, match=r"record 333.*makes negative"):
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
