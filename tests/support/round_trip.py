"""Extracting a set, packing it with the printed command, and comparing the two."""

import shlex

import numpy as np
from typer.testing import CliRunner

import tonearm
from tonearm._audit.extract import extract
from tonearm._audit.opening import Request
from tonearm._cli import app
from tonearm._dataset.dataset import split_of


def extracted(source, out, **options):
    return extract(Request([str(source)], options), out)


def packed_again(result):
    """Runs the command that extract printed, and returns the folder that it wrote."""
    program, *words = shlex.split(str(result).splitlines()[-1])
    assert program == "tonearm"
    outcome = CliRunner().invoke(app, words, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return words[2]


def assert_same_set(before, after):
    """Record by record, in order."""
    assert len(before) == len(after)
    assert before.targets.keys() == after.targets.keys()
    for name, target in before.targets.items():
        assert target.classes in (None, after.targets[name].classes)
    for index in range(len(before)):
        assert _image_file(before, index) in (None, _image_file(after, index))
        old, new = before.sample(index), after.sample(index)
        np.testing.assert_array_equal(new["image"], old["image"])
        if "mask" in old:
            np.testing.assert_array_equal(new["mask"], old["mask"], strict=True)
        assert old.get("objects", {}).keys() == new.get("objects", {}).keys()
        # A few roundings of a float32 fraction of the image's side.
        slack = 3e-7 * max(old["image"].shape)
        for key, values in old.get("objects", {}).items():
            tolerance = slack if key in ("boxes", "keypoints") else 0
            found = new["objects"][key]
            assert (found.shape, found.dtype) == (values.shape, values.dtype)
            np.testing.assert_allclose(found, values, 0, tolerance)


def _image_file(data, index):
    split = split_of(data)
    return split.image.file_in(split.source.example(int(split.records_at(index))))


def round_trip(source, out, splits=(None,), **options):
    result = extracted(source, out, **options)
    again = packed_again(result)
    for split in splits:
        assert_same_set(tonearm.Dataset(source, split, **options), tonearm.Dataset(again, split))
    return result, again
