"""A label means one class in every set, shard and split that is opened together."""

import pickle

import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from tonearm._dataset import columns

PNG = encode(textured(4, 4), "PNG")


def write_set(path, names, *, text=False, file=None, first=0, store=int):
    """Each record says under "truth" which class it is."""
    rows = [
        {"image/encoded": PNG, "image/class/label": store(label), "truth": name}
        | ({"image/class/text": name} if text else {})
        for label, name in enumerate(names, first)
    ]
    write_records(path, rows * 3)
    if file:
        lines = (file.format(label, name) for label, name in enumerate(names, first))
        (path.parent / "labels.txt").write_text("\n".join(lines))


def write_texts(path, texts):
    return write_records(path, ({"image/encoded": PNG, "label": text} for text in texts))


def assert_true_names(data):
    truth = [name.decode() for name in data.column("truth")]
    loaded = [label for (labels,) in tonearm.Loader(data, 4, fields=["label"]) for label in labels]
    for labels in (data.labels, loaded, [label for _, label in data]):
        assert [data.classes[label] for label in labels] == truth


@pytest.mark.parametrize("classes", [None, ["fox", "owl", "dog", "cat"]])
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"file": "{}:{}"}, {"file": "{}:{}"}),
        ({"file": "{1}"}, {"file": "{1}", "first": 1}),
        ({"text": True}, {"text": True}),
        ({"text": True, "file": "{}:{}"}, {"text": True}),
        ({"file": "{}:{}"}, {"text": True}),
    ],
)
def test_two_sets_are_joined_by_name(tmp_path, monkeypatch, first, second, is_large, classes):
    if is_large:
        monkeypatch.setattr(columns, "MAX_RECORDS_TO_SURVEY", 0)
    write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog"], **first)
    write_set(tmp_path / "b" / "y.tfrecord", ["dog", "fox"], **second)
    data = tonearm.Dataset([tmp_path / "a", tmp_path / "b"], classes=classes)
    assert data.classes == (classes or ["cat", "dog", "fox"])
    assert_true_names(data)
    assert_true_names(pickle.loads(pickle.dumps(data.subset([11, 0, 6]))))


@pytest.mark.parametrize("classes", [None, ["fox", "dog", "cat"]])
def test_sets_whose_labels_are_digits_are_joined_too(tmp_path, classes):
    write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog"], file="{}:{}", store=str)
    write_set(tmp_path / "b" / "y.tfrecord", ["dog", "fox"], file="{}:{}", store=str)
    assert_true_names(tonearm.Dataset([tmp_path / "a", tmp_path / "b"], classes=classes))


def test_the_offset_is_taken_off_before_joining(tmp_path):
    write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog"], file="{}:{}", first=1)
    write_set(tmp_path / "b" / "y.tfrecord", ["dog", "fox"], file="{}:{}", first=1)
    data = tonearm.Dataset([tmp_path / "a", tmp_path / "b"], label_offset=1)
    assert data.classes == ["cat", "dog", "fox"]
    assert_true_names(data)


def test_a_set_that_only_adds_classes_keeps_its_numbers(tmp_path):
    write_set(tmp_path / "a" / "x.tfrecord", ["dog", "cat"], file="{}:{}")
    write_set(tmp_path / "b" / "y.tfrecord", ["dog", "cat", "ant"], file="{}:{}")
    assert tonearm.Dataset([tmp_path / "a", tmp_path / "b"]).classes == ["dog", "cat", "ant"]


def test_one_name_with_two_numbers_is_one_class(tmp_path):
    write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog"], file="{}:{}")
    write_set(tmp_path / "b" / "y.tfrecord", ["dog", "fox"], file="{}:{}", first=2)
    data = tonearm.Dataset([tmp_path / "a", tmp_path / "b"])
    assert data.classes == ["cat", "dog", "fox"]
    assert_true_names(data)


def test_every_split_gets_the_training_numbers(tmp_path):
    write_set(tmp_path / "train.tfrecord", ["cat", "ant", "bee"], text=True)
    write_set(tmp_path / "test.tfrecord", ["bee", "cat", "ant"], text=True)
    for split in ("train", "test"):
        with pytest.warns(tonearm.TonearmWarning, match="Label 0 is 'cat' in .*, but 'bee' in"):
            data = tonearm.Dataset(tmp_path, split)
        assert data.classes == ["cat", "ant", "bee"]
        assert_true_names(data)


def test_split_folders_with_their_own_names_files(tmp_path):
    write_set(tmp_path / "train" / "x.tfrecord", ["cat", "ant"], file="{}:{}")
    write_set(tmp_path / "test" / "x.tfrecord", ["ant", "cat"], file="{}:{}")
    data = tonearm.Dataset(tmp_path, "test")
    assert (data.classes, data.labels[:2].tolist()) == (["cat", "ant"], [1, 0])


def test_large_splits_that_disagree_are_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MAX_RECORDS_TO_SURVEY", 0)
    write_set(tmp_path / "train.tfrecord", ["cat", "ant"], text=True)
    write_set(tmp_path / "test.tfrecord", ["ant", "cat"], text=True)
    with pytest.warns(tonearm.TonearmWarning, match='label="image/class/text"'):
        assert tonearm.Dataset(tmp_path, "test").classes is None


def test_captions_are_not_joined_as_classes(tmp_path):
    for shard in "ab":
        rows = ({"image": PNG, "label": n % 2, "class_name": f"{shard}{n}"} for n in range(4))
        write_records(tmp_path / f"{shard}.tfrecord", rows)
    data = tonearm.Dataset(tmp_path)
    assert (data.labels.tolist(), data.classes) == ([0, 1] * 4, None)


def test_what_cannot_be_joined_is_refused(tmp_path):
    write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog"], file="{}:{}")
    write_set(tmp_path / "b" / "y.tfrecord", ["dog", "fox"], file="{}:{}")
    write_set(tmp_path / "c" / "z.tfrecord", ["elk"])
    sets = [tmp_path / name for name in "abc"]
    with pytest.raises(tonearm.UsageError, match="lacks 'fox'"):
        tonearm.Dataset(sets[:2], classes=["cat", "dog"])
    with pytest.raises(tonearm.UsageError, match=r"z\.tfrecord have no names"):
        tonearm.Dataset(sets)
    write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog", "elk"])
    with pytest.raises(tonearm.RecordError, match="2, has no name in its own set"):
        tonearm.Dataset(sets[:2])[2]


@pytest.mark.parametrize("classes", [None, list("abcdefghijk")])
@pytest.mark.parametrize("stray", ["NA", "n/a", "Unknown", "?", "nan", "-", "<none>"])
def test_a_placeholder_does_not_renumber_digits(tmp_path, stray, classes):
    path = write_texts(tmp_path / "a", ["2", "10", stray, "0"])
    with pytest.warns(tonearm.TonearmWarning, match="numbers, except for") as warned:
        assert tonearm.Dataset(path, classes=classes).labels.tolist() == [2, 10, -1, 0]
    assert repr(stray) in str(warned[0].message)


def test_a_placeholder_that_is_listed_is_a_class(tmp_path):
    path = write_texts(tmp_path / "a.tfrecord", ["2", "10", "NA"])
    assert tonearm.Dataset(path, classes=["10", "2", "NA"]).labels.tolist() == [1, 0, 2]


def test_another_stray_among_digits_is_named(tmp_path):
    path = write_texts(tmp_path / "a", ["0", "1", "2", "3a"])
    with pytest.warns(tonearm.TonearmWarning, match="except for '3a'"):
        assert tonearm.Dataset(path).classes == ["0", "1", "2", "3a"]


@pytest.mark.parametrize("file", ["0:zebra\n1:ant\n2:elk", "zebra\nant\nelk"])
def test_a_names_file_numbers_text_labels(tmp_path, file):
    write_texts(tmp_path / "a.tfrecord", ["ant", "zebra"])
    (tmp_path / "labels.txt").write_text(file)
    data = tonearm.Dataset(tmp_path)
    assert (data.classes, data.labels.tolist()) == (["zebra", "ant", "elk"], [1, 0])


@pytest.mark.parametrize("file", ["0:zebra\n1:elk", "0:zebra\n0:ant"])
def test_a_names_file_that_cannot_number_them_is_a_warning(tmp_path, file):
    write_texts(tmp_path / "a.tfrecord", ["ant", "zebra"])
    (tmp_path / "labels.txt").write_text(file)
    with pytest.warns(tonearm.TonearmWarning, match="labels.txt"):
        assert tonearm.Dataset(tmp_path).classes == ["ant", "zebra"]


def test_one_name_more_than_the_labels_use_may_be_a_heading(tmp_path):
    write_set(tmp_path / "test.tfrecord", ["cat", "dog"])
    (tmp_path / "labels.txt").write_text("Pets\ncat\ndog")
    with pytest.warns(tonearm.TonearmWarning, match="one more than the labels use.*'Pets'"):
        assert tonearm.Dataset(tmp_path).num_classes == 3
    write_set(tmp_path / "train.tfrecord", ["Pets", "cat", "dog"])
    assert tonearm.Dataset(tmp_path, "test").num_classes == 3
