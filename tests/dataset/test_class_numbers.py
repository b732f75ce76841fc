"""A label means one class in every set, shard and split that is opened together."""

import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.suggestions import names_of, suggested

PNG = encode(textured(4, 4), "PNG")
NUMBERED, BARE = "{}:{}", "{1}"


def write_set(path, names, *, text=None, file=None, first=0, store=int):
    """Each record's file name says which class it is."""
    rows = [
        {"image/encoded": PNG, "image/class/label": store(label), "image/filename": f"{name}.{n}"}
        | ({text: name} if text else {})
        for n in range(3)
        for label, name in enumerate(names, first)
    ]
    write_records(path, rows)
    if file:
        lines = (file.format(label, name) for label, name in enumerate(names, first))
        (path.parent / "labels.txt").write_text("\n".join(lines))
    return path.parent


def write_texts(path, texts):
    return write_records(path, ({"image/encoded": PNG, "label": text} for text in texts))


def assert_true_names(data):
    truth = [name.decode()[:-2] for name in data.column("image/filename")]
    loaded = [label for (labels,) in tonearm.Loader(data, 4, fields=["label"]) for label in labels]
    for labels in (data.labels, loaded, [label for _, label in data]):
        assert [data.classes[label] for label in labels] == truth


@pytest.mark.parametrize("classes", [None, ["fox", "owl", "dog", "cat"]])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"file": NUMBERED}, {"file": NUMBERED}),
        ({"file": NUMBERED, "store": str}, {"file": BARE, "store": str}),
        ({"file": NUMBERED}, {"file": NUMBERED, "first": 2}),
        ({"file": NUMBERED}, {"text": "image/class/text"}),
    ],
)
def test_sets_that_number_their_classes_differently_need_concat(tmp_path, first, second, classes):
    a = write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog"], **first)
    b = write_set(tmp_path / "b" / "y.tfrecord", ["dog", "fox"], **second)
    for ask in (lambda data: data.labels, lambda data: data.classes, lambda data: data[0]):
        with pytest.raises(tonearm.UsageError, match="concat"):
            ask(tonearm.Dataset([a, b], classes=classes))
    assert_true_names(tonearm.concat(map(tonearm.Dataset, [a, b]), classes=classes))


@pytest.mark.parametrize("key", ["image/class/text", "className", "species", "name"])
@pytest.mark.parametrize("names", [["dog", "fox"], ["dog", "cat"], ["owl", "fox"]])
def test_shards_that_number_their_text_differently_are_read_by_it(tmp_path, key, names):
    write_set(tmp_path / "a.tfrecord", ["cat", "dog"], text=key)
    write_set(tmp_path / "b.tfrecord", names, text=key)
    assert_true_names(*suggested(tmp_path, "number the classes differently"))
    assert_true_names(tonearm.Dataset(tmp_path, classes=["fox", "owl", "dog", "cat"]))


def test_two_numberings_in_one_shard_are_refused(tmp_path):
    pairs = [*enumerate("cab"), *enumerate("abc")]
    write_records(tmp_path / "a", [{"image": PNG, "label": n, "label_text": t} for n, t in pairs])
    assert names_of(*suggested(tmp_path, "differently")) == list("cababc")


@pytest.mark.parametrize("split", ["train", "test"])
def test_splits_that_number_their_text_differently_are_read_by_it(tmp_path, split):
    write_set(tmp_path / "train.tfrecord", ["cat", "ant", "bee"], text="image/class/text")
    write_set(tmp_path / "test.tfrecord", ["bee", "cat"], text="image/class/text")
    (data,) = suggested(tmp_path, "differently", split=split)
    assert data.classes == ["ant", "bee", "cat"]
    assert_true_names(data)


def test_splits_whose_names_files_differ_are_refused(tmp_path):
    write_set(tmp_path / "train" / "x.tfrecord", ["cat", "ant"], file=NUMBERED)
    write_set(tmp_path / "test" / "x.tfrecord", ["ant", "cat"], file=NUMBERED)
    with pytest.raises(tonearm.SchemaError, match=r"train/labels.txt and .*test/labels.txt"):
        tonearm.Dataset(tmp_path, "test")[0]


def test_text_labels_have_the_training_splits_numbers(tmp_path):
    for split, names in {"train": ["cat", "ant"], "test": ["bee", "cat"]}.items():
        write_texts(tmp_path / split / "x.tfrecord", names)
        (tmp_path / split / "labels.txt").write_text("\n".join(names))
    test = tonearm.Dataset(tmp_path, "test")
    assert (test.classes, test.labels.tolist()) == (["cat", "ant", "bee"], [2, 0])


def test_files_that_only_add_classes_or_spell_them_otherwise_agree(tmp_path):
    write_set(tmp_path / "a" / "x.tfrecord", ["sea_lion", "cat"], file=NUMBERED)
    write_set(tmp_path / "b" / "y.tfrecord", ["Sea Lion", "Cat", "ant"], file=BARE)
    assert tonearm.Dataset(tmp_path).classes == ["sea_lion", "cat", "ant"]


def test_classes_may_rename_numbers_whose_files_share_no_name(tmp_path):
    write_set(tmp_path / "a" / "x.tfrecord", ["cat", "dog"], file=BARE)
    write_set(tmp_path / "b" / "y.tfrecord", ["chat", "chien"], file=BARE)
    with pytest.raises(tonearm.SchemaError, match="name them with classes="):
        tonearm.Dataset(tmp_path)[0]
    assert names_of(tonearm.Dataset(tmp_path, classes=["c", "d"])) == ["c", "d"] * 6


def test_names_are_not_lent_to_another_set(tmp_path):
    write_set(tmp_path / "a" / "x.tfrecord", ["emu", "cat"], file=BARE)
    write_set(tmp_path / "b" / "y.tfrecord", ["emu", "cat"], store=float)
    assert_true_names(*suggested(tmp_path, "nothing shows that the records in .*b number"))


def test_captions_and_finer_names_are_not_classes(tmp_path):
    for shard in "ab":
        rows = (
            {"image": PNG, "label": n % 2, "class_name": f"{shard}{n}", "species": "wxyz"[n % 4]}
            for n in range(16)
        )
        write_records(tmp_path / f"{shard}.tfrecord", rows)
    data = tonearm.Dataset(tmp_path)
    assert (data.labels.tolist(), data.classes) == ([0, 1] * 16, None)


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_split_of_numbers_beside_one_of_names_needs_the_names_order(tmp_path, split):
    write_texts(tmp_path / "train.tfrecord", ["emu", "cat"])
    write_texts(tmp_path / "test.tfrecord", [-1])
    assert tonearm.Dataset(tmp_path, "train").classes == ["cat", "emu"]
    write_texts(tmp_path / "val.tfrecord", [0, 1])
    with pytest.raises(tonearm.SchemaError, match="some splits hold names and others numbers"):
        tonearm.Dataset(tmp_path, split)[0]
    assert names_of(tonearm.Dataset(tmp_path, split, classes=["emu", "cat"])) == ["emu", "cat"]
    (tmp_path / "labels.txt").write_text("emu\ncat")
    assert names_of(tonearm.Dataset(tmp_path, split)) == ["emu", "cat"]


@pytest.mark.parametrize("gap", ["NA", "n/a", "Unknown", "?", "nan", "-"])
def test_a_placeholder_does_not_renumber_digits(tmp_path, gap):
    path = write_texts(tmp_path / "a", ["2", "10", gap, "0"])
    missing, kept = suggested(path, "may mean that there is no label")
    assert missing.labels.tolist() == [2, 10, -1, 0]
    assert names_of(kept) == ["2", "10", gap, "0"]
    assert tonearm.Dataset(path, classes=list("abcdefghijk")).labels.tolist() == [2, 10, -1, 0]


@pytest.mark.parametrize(
    ("odd", "problem", "names"),
    [
        ("NA", "no label", [None, "NA"]),
        ("Emu", "one class or two", ["Emu", "Emu"]),
        ("cat,dog", "several labels", ["cat,dog"]),
    ],
)
def test_a_text_that_may_be_no_class_is_refused(tmp_path, odd, problem, names):
    path = write_texts(tmp_path / "a", ["cat", "dog", "😀", "emu", odd])
    assert [names_of(data)[-1] for data in suggested(path, problem)] == names


@pytest.mark.parametrize(
    "names",
    [["1", "A", "a", "b"], ["737", "A320", "MD-80"], ["0", "10", "2", "3a"], ["dog, wild", "o'x"]],
)
def test_ordinary_names_are_sorted(tmp_path, names):
    data = tonearm.Dataset(write_texts(tmp_path / "a", names[::-1]))
    assert (data.classes, names_of(data)) == (names, names[::-1])


def test_digits_may_keep_their_line_ends(tmp_path):
    path = write_texts(tmp_path / "a", ["10\n", "2\r\n"])
    assert tonearm.Dataset(path).labels.tolist() == [10, 2]


def test_a_name_that_the_sample_missed_makes_names_of_the_digits(tmp_path):
    texts = ["K" if n == 333 else str(10 - n % 2 * 8) for n in range(1000)]
    assert names_of(tonearm.Dataset(write_texts(tmp_path / "a", texts))) == texts


def test_a_label_in_one_byte_is_no_name(tmp_path):
    for split in ("train", "val"):
        write_texts(tmp_path / f"{split}.tfrecord", [bytes([label]) for label in (65, 0, 1, 2)])
    assert tonearm.Dataset(tmp_path, "val").num_classes == 66


@pytest.mark.parametrize("file", ["0:zebra\n1:ant\n2:elk", "zebra\nant\nelk"])
def test_a_names_file_numbers_text_labels(tmp_path, file):
    (tmp_path / "labels.txt").write_text(file)
    data = tonearm.Dataset(write_texts(tmp_path / "a.tfrecord", ["ant", "zebra"]))
    assert (data.classes, data.labels.tolist()) == (["zebra", "ant", "elk"], [1, 0])
    path = write_texts(tmp_path / "a.tfrecord", ["bee", "zebra"])
    assert suggested(path, "does not have the class 'bee'")[0].labels.tolist() == [3, 0]


def test_a_second_label_has_its_own_names_file(tmp_path):
    rows = [{"image": PNG, "label": n, "scene/kind": 1 - n} for n in range(2)]
    write_records(tmp_path / "a.tfrecord", rows)
    (tmp_path / "scene.kind.labels.txt").write_text("sea\nland")
    assert tonearm.Dataset(tmp_path, label="scene/kind").classes == ["sea", "land"]
    assert tonearm.Dataset(tmp_path).classes is None
