"""Class names from label maps, TFDS's files and lists of names."""

import json
import os
import random

import pytest

import tonearm
from support.label_maps import random_label_map
from tonearm._dataset.classes.side_files import declared_classes
from tonearm._schema.label_map import MAX_BYTES, TextFormatError, label_map_names, parse_text_format

TFDS_SHARD = {"pets-train.tfrecord-00000-of-00001": ""}


def declared(folder, files, key="label", **options):
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    return declared_classes([folder], key, **options)


def test_every_spelling_of_a_label_map(tmp_path):
    for seed in range(200):
        text, names = random_label_map(seed)
        assert declared(tmp_path, {"label_map.pbtxt": text}).names == names, text


def test_a_changed_text_parses_or_names_one_of_its_lines():
    draw, faults = random.Random(0), []
    for seed in range(500):
        text, _ = random_label_map(seed)
        at = draw.randrange(len(text))
        text = text[:at] + draw.choice("{}<>[]\"'\\:-.0xé\n") + text[at + draw.randrange(3) :]
        try:
            parse_text_format(text)
        except TextFormatError as error:
            faults.append((int(str(error).split()[1].rstrip(":")), text.count("\n") + 1))
    assert len(faults) > 100
    assert all(1 <= line <= lines for line, lines in faults)


def test_simple_and_unicode_escapes():
    message = parse_text_format(r'a: "\n\?\'\u96ea\U0001F600\\u0041\x4g\7"')
    assert message.single("a").value == "\n?'雪😀\\u0041\4g\7".encode()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("item { id: 2 name: 'b'", "never closed"),
        ("item { id: 2 name: 'b }", "no closing quote"),
        ("item { id: 2 name: b }", "must be in quotes"),
        ("item { id 2 }", "expected a colon"),
        ("item { id: 08 }", "not a valid number"),
        ("item { id: -1 }", "whole number"),
        ("item { id: 2.0 }", "whole number"),
        ("item { id: 2 id: 3 }", "id is given twice"),
        ("item { id: 1 name: 'b' }", "id 1 already has the name 'a'"),
        ("item { name: 'b' keypoints { id: 0 } }", "has no id"),
        (r"item { id: 2 name: '\q' }", "not a valid escape"),
        (r"item { id: 2 name: '\377' }", "not UTF-8"),
        pytest.param("a {" * 5000, "more than 64 deep", id="deep"),
    ],
)
def test_a_faulty_label_map_names_the_line(tmp_path, line, cause):
    with pytest.raises(tonearm.TonearmError, match=f"label_map.pbtxt, line 3: .*{cause}"):
        declared(tmp_path, {"label_map.pbtxt": f"item {{ id: 1 name: 'a' }}\n# b\n{line}\n"})


def test_a_label_map_over_the_limit_is_refused(tmp_path):
    (path := tmp_path / "label_map.pbtxt").touch()
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(tonearm.TonearmError, match="over the limit"):
        label_map_names(path)


@pytest.mark.parametrize(
    ("key", "stem"),
    [("image/class/label", "image.class.label"), ("a/b", "a-b"), ("a/b/c", "a-b.c")],
)
def test_tfds_names_a_labels_file_after_its_feature(tmp_path, key, stem):
    files = {f"{stem}.labels.txt": "labels\r\n\n 1 dog \n", "label.labels.txt": "x\ny\n"}
    found = declared(tmp_path, files, key)
    assert found.names == {0: "labels", 1: "1 dog"}
    assert found.is_for(key)


def test_a_lone_labels_file_of_another_feature_is_not_the_labels(tmp_path):
    files = {"scene.labels.txt": "in\nout\n"}
    assert declared(tmp_path, files).names == ["in", "out"]
    assert declared(tmp_path, files, features=["label", "scene"]) is None
    assert declared(tmp_path, TFDS_SHARD) is None


def test_features_are_matched_by_their_whole_key(tmp_path):
    def classes(count):
        return {"classLabel": {"numClasses": str(count)}}

    def features(members):
        return {"featuresDict": {"features": members}}

    objects = {"sequence": {"feature": features({"label": classes(7)})}}
    text = json.dumps(features({"label": classes(3), "objects": objects, "a/label": classes(5)}))
    for key, count in {"label": 3, "objects/label": 7, "a/label": 5}.items():
        assert declared(tmp_path, {"features.json": text}, key).total == count


def test_a_key_that_json_gives_twice_is_refused(tmp_path):
    text = '{"features": {"label": {"names": ["a", "b"], "names": ["b", "a"]}}}'
    with pytest.raises(tonearm.TonearmError, match="'names' is given twice"):
        declared(tmp_path, {"dataset_info.json": text})


@pytest.mark.parametrize(
    "heading",
    [
        "Category",
        "CLASS NAMES",
        "className",
        '"label"',
        "[classes]",
        "species",
        "List of classes",
        "CIFAR-10 labels",
        "3 classes",
        "Pets\n====",
        "====\nPets\n====",
        "// pets",
        "Pet classes\nname",
    ],
)
def test_a_heading_shifts_no_name(tmp_path, heading):
    names = declared(tmp_path, {"labels.txt": f"{heading}\ncat\ndog\neel\n"}).names
    assert names == ["cat", "dog", "eel"]
    names = declared(tmp_path, {"labels.txt": f"{heading}\n0:cat\n1:dog\n2:eel\n"}).names
    assert names == {0: "cat", 1: "dog", 2: "eel"}


@pytest.mark.parametrize(
    "names",
    [
        ["first class", "economy", "cargo"],
        ["text", "figure", "table"],
        ["name tag", "badge", "pin"],
        ["art classes", "yoga classes", "dance classes"],
        ["art classes", "yoga classes"],
    ],
)
def test_a_name_that_resembles_a_heading_stays(tmp_path, names):
    assert declared(tmp_path, {"labels.txt": "\n".join(names)}).names == names


def test_a_pipe_is_no_names_file(tmp_path):
    os.mkfifo(tmp_path / "labels.txt")
    assert declared_classes([tmp_path], "label") is None
