"""What `verify` says of the records that hold one image."""

import json

import pytest

import tonearm
from support.cli import run_command
from support.images import encode, textured
from support.packing import make_images
from support.records import image_row, write_records


def rows(*seeds_and_labels):
    return [image_row(encode(textured(9, 9, seed=s)), label) for s, label in seeds_and_labels]


def problems_of(folder):
    return json.loads(run_command("verify", folder, "--json", status=1).stdout)["problems"]


def test_duplicates_give_their_record_numbers_and_both_labels(tmp_path):
    write_records(tmp_path / "train-0.tfrecord", rows((0, 0), (1, 1)))
    write_records(tmp_path / "train-1.tfrecord", rows((2, 0), (1, 0), (0, 0)))
    write_records(tmp_path / "val.tfrecord", rows((3, 0), (2, 1)))
    (tmp_path / "labels.txt").write_text("0:cat\n1:dog\n")
    problems = problems_of(tmp_path)
    assert [(p["kind"], p["split"], p["index"], p["record"]) for p in problems] == [
        ("duplicate", "train", 3, 1),
        ("duplicate", "train", 4, 2),
        ("leak", "validation", 1, 1),
    ]
    keys = ("split", "index", "label", "duplicate_label", "labels_differ")
    assert [tuple(p["original"][key] for key in keys) for p in problems] == [
        ("train", 1, "dog", "cat", True),
        ("train", 0, "cat", "cat", False),
        ("train", 2, "cat", "dog", True),
    ]
    assert "with a different label: dog there, and cat here" in problems[0]["problem"]


@pytest.mark.parametrize(
    ("task", "cells"), [("multilabel", ("a b", "b a", "a")), ("regression", (1.5, 1.5, 2))]
)
def test_tags_and_values_are_compared_too(tmp_path, task, cells):
    photos = make_images(tmp_path / "photos", "0.png", "2.png")
    for number in "02":
        (photos / f"{number}-copy.png").write_bytes((photos / f"{number}.png").read_bytes())
    files = ("0.png", "0-copy.png", "2.png", "2-copy.png")
    lines = (f"{file},{cell}\n" for file, cell in zip(files, (*cells, cells[0]), strict=True))
    (tmp_path / "labels.csv").write_text("file,y\n" + "".join(lines))
    tonearm.pack(photos, tmp_path / "set", labels=tmp_path / "labels.csv", task=task)
    problems = problems_of(tmp_path / "set")
    differing = {p["filename"][0]: p["original"]["labels_differ"] for p in problems}
    assert differing == {"0": False, "2": True}
