"""Class names from label maps, TFDS's files and lists of names."""

import json
import os
import random

import pytest

import tonearm
from support.label_maps import random_label_map
from tonearm._schema.class_files import class_files, read_class_file

NAMES = ["emu", "jack-o'-lantern", "dog, domestic"]


def declared(folder, files, key="label", features=()):
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    found = {file.classes for file in class_files([folder], key, features)}
    return found.pop() if len(found) == 1 else None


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
        '"id","name"\n' + lines('"{}","{}"'),
        "id;name\n" + lines("{}.0;{}"),
        "name,id\n" + lines('"{1}","{0}"'),
        "Our classes\n\nid,name,count\n" + lines('{}.0,"{}",12'),
        "id,name,count\n" + lines('{},"{}",12'),
        "count\tclass\tclass_id\n" + lines("7\t{1}\t{0}"),
    ],
)
def test_forms_of_a_list_of_names(tmp_path, text):
    assert declared(tmp_path, {"labels.txt": text}).listed() == NAMES


@pytest.mark.parametrize(
    ("text", "problem"),
    [('{\n"0": ["n01", "emu"]\n}', "neither a list"), ('{"0": "a", "0": "b"}', "another name")],
)
def test_other_json_is_refused(tmp_path, text, problem):
    with pytest.raises(tonearm.TonearmError, match=problem):
        declared(tmp_path, {"labels.txt": text})


def test_a_json_file_is_never_read_as_a_bare_list(tmp_path):
    (tmp_path / "names.json").write_text('// Our classes\n["cat", "dog"]')
    with pytest.raises(tonearm.TonearmError, match="neither a list"):
        read_class_file(tmp_path / "names.json")


def test_every_spelling_of_a_label_map(tmp_path):
    for seed in range(200):
        text, names = random_label_map(seed)
        assert declared(tmp_path, {"label_map.pbtxt": text}).names == names, text


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_a_damaged_label_map_is_read_or_refused(tmp_path):
    draw, refused = random.Random(0), 0
    for seed in range(200):
        text, _ = random_label_map(seed)
        at = draw.randrange(len(text))
        text = text[:at] + draw.choice("{}<>[]\"'\\:-.0xé\n") + text[at + draw.randrange(3) :]
        try:
            declared(tmp_path, {"label_map.pbtxt": text})
        except tonearm.TonearmError:
            refused += 1
    assert 40 < refused < 190


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("item { id: 2 name: 'b'", "not a valid label map"),
        ("item { id: 2 name: 'b }", r"\(3:"),
        ("item { id: 2 name: b }", r"\(3:"),
        ("item { id: 2.0 }", r"\(3:"),
        ("item { id: 2 id: 3 }", r"\(3:"),
        (r"item { id: 2 name: '\377' }", r"\(3:"),
        ("item { id: -1 }", "not negative"),
        ("item { id: 1 name: 'b' }", "id 1 already has another name"),
        ("item { name: 'b' keypoints { id: 0 } }", "needs an id"),
        pytest.param("a {" * 5000, "not a valid label map", id="deep"),
    ],
)
def test_a_faulty_label_map_names_the_cause(tmp_path, line, cause):
    with pytest.raises(tonearm.TonearmError, match=f"label_map.pbtxt: .*{cause}"):
        declared(tmp_path, {"label_map.pbtxt": f"item {{ id: 1 name: 'a' }}\n# b\n{line}\n"})


def test_a_label_map_over_the_limit_is_refused(tmp_path):
    (path := tmp_path / "label_map.pbtxt").touch()
    os.truncate(path, 9 << 20)
    with pytest.raises(tonearm.TonearmError, match="over the limit"):
        declared(tmp_path, {})


@pytest.mark.parametrize(
    ("key", "stem"),
    [("image/class/label", "image.class.label"), ("a/b", "a-b"), ("a/b/c", "a-b.c")],
)
def test_tfds_names_a_labels_file_after_its_feature(tmp_path, key, stem):
    files = {f"{stem}.labels.txt": "labels\r\n\n 1 dog \n", "label.labels.txt": "x\ny\n"}
    assert declared(tmp_path, files, key).listed() == ["labels", "1 dog"]


def test_a_lone_labels_file_of_another_feature_is_not_the_labels(tmp_path):
    files = {"scene.labels.txt": "in\nout\n"}
    assert declared(tmp_path, files).listed() == ["in", "out"]
    assert declared(tmp_path, files, features=["label", "scene"]) is None
    assert declared(tmp_path, {"features.json": "{}"}) is None


def test_features_are_matched_by_their_whole_key(tmp_path):
    def classes(count):
        return {"classLabel": {"numClasses": str(count)}}

    def features(members):
        return {"featuresDict": {"features": members}}

    objects = {"sequence": {"feature": features({"label": classes(7)})}}
    text = json.dumps(features({"label": classes(3), "objects": objects, "a/label": classes(5)}))
    for key, count in {"label": 3, "objects/label": 7, "a/label": 5}.items():
        assert declared(tmp_path, {"features.json": text}, key).count == count


def test_a_key_that_json_gives_twice_is_refused(tmp_path):
    text = '{"features": {"label": {"names": ["a", "b"], "names": ["b", "a"]}}}'
    with pytest.raises(tonearm.TonearmError, match="'names' is given twice"):
        declared(tmp_path, {"dataset_info.json": text})


@pytest.mark.parametrize("heading", ["# pets", "#pets\n# 2024", "Classes:", "My pets\n"])
def test_a_marked_heading_shifts_no_name(tmp_path, heading):
    classes = declared(tmp_path, {"labels.txt": f"{heading}\ncat\ndog\neel\n"})
    assert classes.listed() == ["cat", "dog", "eel"]


@pytest.mark.parametrize("heading", ["Category", "[classes]", "3 classes", "====\nPets\n===="])
def test_whatever_stands_above_numbered_names_is_a_heading(tmp_path, heading):
    classes = declared(tmp_path, {"labels.txt": f"{heading}\n0:cat\n1:dog\n2:eel\n"})
    assert classes.listed() == ["cat", "dog", "eel"]


@pytest.mark.parametrize(
    "names",
    [
        ["first class", "economy", "cargo"],
        ["text", "figure", "table"],
        ["name tag", "badge", "pin"],
        ["art classes", "yoga classes", "dance classes"],
        ["label", "bottle", "cap"],
        ["[UNK]", "a", "[PAD]"],
        ["[", '"', "]"],
        ["-", "a", "b"],
        ["#", "$", ":"],
    ],
)
def test_in_a_bare_list_line_n_is_class_n(tmp_path, names):
    assert declared(tmp_path, {"labels.txt": "\n".join(names)}).listed() == names


def test_a_pipe_is_no_names_file(tmp_path):
    os.mkfifo(tmp_path / "labels.txt")
    assert declared(tmp_path, {}) is None
