"""A Schema is a plain value that can be stored, and with which nothing is inferred."""

import copy
import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.images import banded, encode, textured
from support.packing import class_folders
from support.records import write_records
from support.scenes import MASK_KEY, png, scene_row
from support.suggestions import names_of, pasted
from tonearm.targets import Keypoints, Mask, MultiLabel, Paired, Values

FIXTURES = Path(__file__).parents[1] / "fixtures"
COLOURS = [(n * 30, 255 - n, 7) for n in range(4)]


def full_row(n):
    """It has every kind of target, and raw pixels whose shape and type nothing gives."""
    ids = textured(48, 64, 1, n)[..., 0] // 64
    row = scene_row(n) | {
        "image/object/class/text": ["cat", "dog", "雪"],
        MASK_KEY: png(ids // 3 * 255),
    }
    del row["image/encoded"]
    return row | {
        "pixels": (banded(48, 64, 4, n).astype(np.uint16) * 16).transpose(2, 0, 1).tobytes(),
        "kind": ["emu", "ant"][n % 2],
        "parts": encode(np.uint8(COLOURS)[ids], "PNG"),
        "depth map": np.float32(ids[::2, ::2]).tobytes(),
        "marks": [10.0, 20, 30, 20],
        "tags": [n, 5 - n],
        "size/cm": np.float64([n, 2]).tobytes(),
    }


def opened_in_full(path):
    options = {"shape": (48, 64, 4), "dtype": "uint16", "pixel_order": "CHW", "label": "kind"}
    options |= {"image": "pixels", "value_range": (0, 4095)}
    targets = tonearm.Dataset(path, **options).targets | {
        "parts": Mask("parts", colours=COLOURS, classes=list("wxyz")),
        "depth": Paired(
            "depth map", shape=[24, 32], dtype=np.float32, channels=1, keep_values=True
        ),
        "marks": Keypoints("marks", flip_pairs=[[0, 1]]),
        "tags": MultiLabel("tags"),
        "cm": Values("size/cm", dtype=np.float64),
    }
    return tonearm.Dataset(path, targets=targets, **options)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("full") / "a.tfrecord", map(full_row, range(3)))


@pytest.fixture(scope="module")
def full(records):
    return opened_in_full(records)


def test_a_schema_survives_json_and_pickle_and_is_a_frozen_value(full, photos):
    schema = full.schema
    for same in (
        tonearm.Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False))),
        pickle.loads(pickle.dumps(schema)),
        copy.deepcopy(schema),
        full.subset([1]).schema,
    ):
        assert (same, hash(same), same.to_dict()) == (schema, hash(schema), schema.to_dict())
    assert len({schema, full.schema, photos.schema}) == 2
    assert len(pickle.dumps(schema)) < 4000
    with pytest.raises(dataclasses.FrozenInstanceError):
        schema.label = None


@pytest.mark.parametrize("form", ["value", "dict", "file", "version 1"])
def test_a_schema_reads_the_records_as_its_dataset_did(records, full, tmp_path, form):
    (file := tmp_path / "schema.json").write_text(json.dumps(full.schema.to_dict()))
    forms = {"value": full.schema, "dict": full.schema.to_dict(), "file": file}
    data = tonearm.Dataset(records, schema=forms.get(form, FIXTURES / "schema-v1.json"))
    assert data.schema == full.schema
    for position in range(3):
        np.testing.assert_equal(data.sample(position), full.sample(position))


def test_other_records_are_read_as_the_schema_says_whatever_they_suggest(full, tmp_path):
    row = full_row(1) | {"kind": "emu", "label": 7, "tags": [0, 1], "image": encode(textured(9, 9))}
    row |= {"pixels": bytes(48 * 64 * 8), "marks": [0.1, 0.2, 30, 0.4]}
    (tmp_path / "labels.txt").write_text("emu\nant")
    (tmp_path / "label_map.pbtxt").write_text("item {")
    data = tonearm.Dataset(write_records(tmp_path / "a.tfrecord", [row]), schema=full.schema)
    sample = data.sample(0)
    assert data.schema == full.schema
    assert (sample["image"].shape, sample["label"]) == ((48, 64, 4), 1)
    assert sample["tags"].tolist() == [1, 1, 0, 0, 0, 0]


def test_with_a_schema_no_statistic_or_convention_is_consulted(records, full, monkeypatch):
    schema = full.schema
    for name in ("image_spec", "label_spec", "ClassFinder"):
        monkeypatch.setattr(f"tonearm._dataset.opening.{name}", None)
    monkeypatch.setattr("tonearm._dataset.targets.binding.usual_targets", None)
    np.testing.assert_equal(tonearm.Dataset(records, schema=schema).sample(1), full.sample(1))


def test_arguments_go_before_the_schema(records, full):
    data = tonearm.Dataset(records, schema=full.schema, channels=3, label=False, targets={})
    sample = data.sample(0)
    assert (sample.keys(), sample["label"]) == ({"image", "label"}, -1)
    np.testing.assert_array_equal(sample["image"], full[0][0][..., :3])


def test_a_schema_for_other_features_names_the_one_that_is_missing(photo_folder, full):
    with pytest.raises(tonearm.UsageError, match="no feature 'pixels'"):
        tonearm.Dataset(photo_folder, schema=full.schema)


def test_a_folder_that_lacks_a_class_takes_the_schemas_numbers(tmp_path):
    schema = tonearm.Dataset(class_folders(tmp_path / "all", 1)).schema
    data = tonearm.Dataset(class_folders(tmp_path / "few", 1, ["emu", "dog"]), schema=schema)
    assert (data.labels.tolist(), names_of(data)) == ([1, 2], ["dog", "emu"])


def test_a_schema_cannot_rename_the_numbers_of_a_packed_set(tmp_path):
    for name, classes in {"a": ["cat", "dog"], "b": ["dog", "cat"]}.items():
        tonearm.pack([(textured(8, 8), "cat")], tmp_path / name, classes=classes)
    data = tonearm.Dataset(tmp_path / "b", schema=tonearm.Dataset(tmp_path / "a").schema)
    with pytest.raises(tonearm.SchemaError, match="the schema gives it"):
        tonearm.Loader(data, 1)
    tonearm.pack([(textured(8, 8), "ant")], tmp_path / "c", classes=["ant", "dog"])
    data = tonearm.Dataset(tmp_path / "c", schema=tonearm.Dataset(tmp_path / "a").schema)
    with pytest.raises(tonearm.SchemaError, match="'ant', which the schema lacks"):
        tonearm.Loader(data, 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: "[]", "not valid"),
        (lambda text: text.replace('"version": 1', '"version": 9'), "Upgrade tonearm"),
        (lambda text: text.replace('"order"', '"odrer"'), "Did you mean 'order'"),
        (lambda text: text.replace('"raw": true', '"raw": true, "raw": false'), "given twice"),
        (lambda text: text.replace('"label":', '"lable":'), "lacks 'label'"),
        (lambda text: text.replace('"Values"', '"Target"'), "not a target"),
        (lambda text: text.replace('"cm":', '"image":'), "cannot be called 'image'"),
    ],
)
def test_a_damaged_file_names_itself_and_the_cause(records, full, tmp_path, change, cause):
    (tmp_path / "s.json").write_text(change(json.dumps(full.schema.to_dict())))
    with pytest.raises(tonearm.TonearmError, match=rf"s\.json.*{cause}"):
        tonearm.Dataset(records, schema=tmp_path / "s.json")


def places_in(tree, above=()):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield (*above, key)
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key], (*above, key))


def test_any_wrong_value_gives_an_error_of_ours_or_a_dataset_that_reads(records, full):
    wrong, whole = [None, "x", -1, 2**70, 1.5, [], [[]], {"a": 1}, True], full.schema.to_dict()
    outcomes = set()
    for number, (*parents, last) in enumerate(places_in(whole)):
        for value in wrong[number % 3 :: 3]:
            node = stored = copy.deepcopy(whole)
            for key in parents:
                node = node[key]
            node[last] = value
            try:
                outcomes.add(len(tonearm.Dataset(records, schema=stored).sample(0)) > 1)
            except tonearm.TonearmError:
                outcomes.add(False)
    assert outcomes == {True, False}


def test_a_schema_error_keeps_its_suggestions_across_processes():
    suggestions = [{"classes": ['a "b"\\', "😀", "\udcff\x1b"]}, {"shape": ("h", "w", 3)}]
    error = pickle.loads(pickle.dumps(tonearm.SchemaError("Unclear.", suggestions)))
    assert error.suggestions == pasted(error) == suggestions
    assert "\x1b" not in str(error)


@pytest.mark.parametrize("name", ["packed-v1", "packed-v1-appended"])
def test_a_set_from_an_earlier_release_has_a_schema_that_opens_its_bare_shards(tmp_path, name):
    data = tonearm.Dataset(FIXTURES / name, "validation")
    shutil.copy(*(FIXTURES / name).glob("validation*"), tmp_path)
    assert names_of(tonearm.Dataset(tmp_path, schema=data.schema)) == names_of(data)
