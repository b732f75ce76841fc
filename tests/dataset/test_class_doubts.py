"""Names files in other forms are read, and labels that may be misnumbered are pointed out."""

import json

import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records

PNG = encode(textured(4, 4), "PNG")
NAMES = ["emu", "jack-o'-lantern", "dog, domestic"]


def write(path, rows, names=None):
    write_records(path, [{"image": PNG, **row} for row in rows] * 4)
    if names is not None:
        (path.parent / "labels.txt").write_text(names)
    return path.parent


def labelled(labels):
    return [{"label": label} for label in labels]


def lines(form):
    return "\n".join(form.format(*pair) for pair in enumerate(NAMES))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(NAMES),
        json.dumps(NAMES, indent=1),
        json.dumps(dict(enumerate(NAMES)), indent=1),
        json.dumps({name: NAMES.index(name) for name in sorted(NAMES)}, indent=1),
        repr(NAMES),
        repr(dict(enumerate(NAMES))).replace(", 1", ",\n 1"),
        *map(lines, ["{}={}", "{}. {}", "{}) {}", "{} - {}", '{},"{}"', "{1} = {0}", '"{1}"']),
        "names:\n" + lines("  - {1}"),
        "id,name,count\n" + lines('{},"{}",12'),
        "count\tclass\tclass_id\n" + lines("7\t{1}\t{0}"),
    ],
)
def test_forms_of_a_names_file(tmp_path, text):
    assert (
        tonearm.Dataset(write(tmp_path / "a.tfrecord", labelled(range(3)), text)).classes == NAMES
    )


@pytest.mark.parametrize("names", [["[UNK]", "a", "[PAD]"], ["[", '"', "]"], ["-", "a", "b"]])
def test_symbols_are_names(tmp_path, names):
    write(tmp_path / "a.tfrecord", labelled(range(3)), "\n".join(names))
    assert tonearm.Dataset(tmp_path).classes == names


@pytest.mark.parametrize(
    ("text", "problem"),
    [('{\n"0": ["n01", "emu"]\n}', "neither a list"), ('{"0": "a", "0": "b"}', "another name")],
)
def test_other_json_is_refused(tmp_path, text, problem):
    write(tmp_path / "a.tfrecord", labelled(range(3)), text)
    with pytest.raises(tonearm.TonearmError, match=problem):
        _ = tonearm.Dataset(tmp_path).classes


@pytest.mark.parametrize("stray", ["NA", "cat,dog", "2", "emu ", "Emu"])
def test_a_text_that_may_be_no_class_is_named(tmp_path, stray):
    names = ["cat", "dog", "emu", stray]
    write(tmp_path / "a.tfrecord", labelled(names))
    with pytest.warns(tonearm.TonearmWarning, match=repr(stray)):
        assert tonearm.Dataset(tmp_path).classes == sorted(names)
    assert tonearm.Dataset(tmp_path, classes=names).labels[:4].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("names", [["1", "A", "a", "b"], ["737", "A320", "MD-80"], NAMES])
def test_ordinary_names_need_no_warning(tmp_path, names):
    assert tonearm.Dataset(write(tmp_path / "a.tfrecord", labelled(names))).classes == sorted(names)


def test_digits_may_keep_their_line_ends(tmp_path):
    write(tmp_path / "a.tfrecord", labelled(["10\n", "2\r\n"]))
    assert tonearm.Dataset(tmp_path).labels[:2].tolist() == [10, 2]


@pytest.mark.parametrize("key", ["label_verified", "class_valid", "labelStatus"])
def test_a_flag_is_not_the_label(tmp_path, key):
    write(tmp_path / "a.tfrecord", [{key: n % 2, "fine_class": n} for n in range(3)])
    assert tonearm.Dataset(tmp_path).labels[:3].tolist() == [0, 1, 2]


def test_spellings_of_a_name_are_joined(tmp_path):
    write(tmp_path / "a" / "x.tfrecord", labelled([0, 1]), "sea_lion\ncat")
    write(tmp_path / "b" / "x.tfrecord", labelled([0, 1]), "Cat\nSea Lion")
    data = tonearm.Dataset(tmp_path)
    assert data.classes == ["sea_lion", "cat"]
    assert data.labels.tolist() == [0, 1] * 4 + [1, 0] * 4


def test_spellings_that_one_set_tells_apart_stay_apart(tmp_path):
    write(tmp_path / "a" / "x.tfrecord", labelled([0, 1]), "Turkey\nturkey")
    write(tmp_path / "b" / "x.tfrecord", labelled([0, 1]), "turkey\nTurkey")
    assert tonearm.Dataset(tmp_path).labels.tolist() == [0, 1] * 4 + [1, 0] * 4


@pytest.mark.parametrize("key", ["className", "species", "name"])
def test_sets_are_joined_by_class_text_under_any_key(tmp_path, key):
    for folder, names in {"a": ["emu", "cat"], "b": ["cat", "emu"]}.items():
        write(tmp_path / folder / "x.tfrecord", [{"label": n, key: names[n]} for n in range(2)])
    data = tonearm.Dataset(tmp_path)
    assert [data.classes[label].encode() for label in data.labels] == data.column(key)


def test_two_numberings_in_one_shard_are_a_warning(tmp_path):
    pairs = [*enumerate(NAMES), *enumerate(sorted(NAMES))]
    write(tmp_path / "a.tfrecord", [{"label": n, "label_text": name} for n, name in pairs])
    with pytest.warns(tonearm.TonearmWarning, match='label="label_text"'):
        tonearm.Dataset(tmp_path)
    data = tonearm.Dataset(tmp_path, label="label_text")
    assert [data.classes[label] for label in data.labels[:6]] == [name for _, name in pairs]


def test_names_are_not_lent_to_another_set_without_a_word(tmp_path):
    write(tmp_path / "a" / "x.tfrecord", labelled([0, 1]), "emu\ncat")
    write(tmp_path / "b" / "x.tfrecord", labelled([0, 1]))
    with pytest.warns(tonearm.TonearmWarning, match="b has no names file"):
        tonearm.Dataset(tmp_path)
    assert tonearm.Dataset(tmp_path, classes=["emu", "cat"]).labels.tolist() == [0, 1] * 8


def test_a_split_of_numbers_beside_one_of_names_is_a_warning(tmp_path):
    write(tmp_path / "train.tfrecord", labelled(["emu", "cat"]))
    write(tmp_path / "test.tfrecord", labelled([-1]))
    assert tonearm.Dataset(tmp_path, "train").classes == ["cat", "emu"]
    write(tmp_path / "val.tfrecord", labelled([0, 1]))
    with pytest.warns(tonearm.TonearmWarning, match=r"val\.tfrecord are numbers"):
        assert tonearm.Dataset(tmp_path, "train").classes == ["cat", "emu"]


def test_a_second_label_has_its_own_names_file(tmp_path):
    write(tmp_path / "a.tfrecord", [{"label": n, "scene/kind": 1 - n} for n in range(2)])
    (tmp_path / "scene.kind.labels.txt").write_text("sea\nland")
    assert tonearm.Dataset(tmp_path, label="scene/kind").classes == ["sea", "land"]
    assert tonearm.Dataset(tmp_path).classes is None
