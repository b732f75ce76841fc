"""`verify` and `inspect` on sets with targets."""

import json

import numpy as np
import pytest

import tonearm
from support.cli import run_command
from support.images import encode, textured
from support.records import write_records
from support.scenes import BOX_KEYS, MASK_KEY, detection_row, png, scene, scene_row
from tonearm._audit import statistics
from tonearm._audit.inspect import inspect
from tonearm._audit.opening import Request
from tonearm._audit.verify import verify
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Values


def verified(folder, rows, **options):
    path = write_records(folder / "train.tfrecord", rows)
    return verify(Request([str(path)], options))


def inspected(folder, rows, stats=False, **options):
    path = write_records(folder / "train.tfrecord", rows)
    return inspect(Request([str(path)], options), stats).details["train"]


def intact_rows(count=6):
    return [scene_row(number) for number in range(count)]


def with_second_box(box):
    return detection_row(textured(48, 64, seed=99), [[1, 1, 9, 9], box])


def box_rows():
    return [detection_row(*scene(number)) for number in range(6)]


@pytest.mark.parametrize("counts", [[3, 2, 0, 3], [1, 1, 1, 1, 0, 5]])
def test_an_intact_set_has_no_problem_and_no_warning(tmp_path, counts):
    result = verified(tmp_path, [scene_row(n, count=count) for n, count in enumerate(counts)])
    assert (result.problems, result.warnings) == ([], [])
    assert result.decoded == len(counts)


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ([30, 5, 20, 9], "inverted"),
        ([30, 5, 72, 9], "far outside the image"),
        ([65, 5, 67, 9], "wholly outside"),
        ([30, 5, 640, 9], "far outside"),
        ([30, 5, np.nan, 9], "nan"),
    ],
)
def test_a_bad_box_is_a_problem_that_names_its_record_and_object(tmp_path, box, words):
    (problem,) = verified(tmp_path, [*box_rows(), with_second_box(box)]).problems
    assert (problem.kind, problem.record) == ("annotation", 6)
    assert "object 1 " in problem.problem
    assert words in problem.problem


@pytest.mark.parametrize(
    ("box", "words"), [([30, 5, 30, 9], "is empty"), ([-3, 5, 20, 9], "a little outside")]
)
def test_an_ordinary_box_is_listed_but_passes(tmp_path, box, words):
    result = verified(tmp_path, [*box_rows(), with_second_box(box)])
    (warning,) = result.warnings
    assert not result.problems
    for part in ("record 6 ", "object 1 ", words):
        assert part in warning


def test_every_fault_of_every_target_is_listed(tmp_path):
    rows = intact_rows(40)
    rows[3][BOX_KEYS[2]] = rows[3][BOX_KEYS[2]][:2]
    rows[5]["image/object/class/label"] = [1]
    rows[7]["image/object/mask"][2] = png(np.zeros((5, 5), np.uint8))
    rows[7][MASK_KEY] = png(np.zeros((64, 48), np.uint8))
    rows[38][MASK_KEY] = rows[38][MASK_KEY][:60]
    rows[39]["image/object/keypoint/x"] = rows[39]["image/object/keypoint/x"][:5]
    result = verified(tmp_path, rows)
    expected = [
        (3, "unequal lengths"),
        (5, "unequal lengths"),
        (7, "object 2"),
        (7, "is 64x48, but the image is 48x64"),
        (38, "cannot be read"),
        (39, "unequal lengths"),
    ]
    assert result.decoded == 40
    for problem, (record, words) in zip(result.problems, expected, strict=True):
        assert (problem.kind, problem.record) == ("annotation", record)
        assert words in problem.problem
    assert "repair" not in str(result)


def test_given_targets_are_checked(tmp_path):
    rows = [
        {
            "image": encode(textured(24, 32, seed=n), "PNG"),
            "low": encode(textured(12, 16, seed=n), "PNG"),
            "marks": [0.25, 0.5, 0.75, 0.5],
            "pose": [0.5, 1.5],
        }
        for n in range(12)
    ]
    rows[1]["low"] = rows[1]["low"][:70]
    rows[2]["marks"] = [0.25, 0.5]
    rows[3]["pose"] = [0.5, np.nan]
    rows[4]["marks"] = [0.25, 0.5, 1.25, 0.5]
    targets = {"low": Paired("low"), "marks": Keypoints("marks"), "pose": Values("pose")}
    result = verified(tmp_path, rows, targets=targets)
    assert [problem.record for problem in result.problems] == [1, 2, 3]
    (warning,) = result.warnings
    assert "record 4 " in warning
    assert "'marks' has points outside the image: 1" in warning


def test_a_pair_at_another_scale_than_the_rest_is_a_problem(tmp_path):
    sizes = [(24, 32, 12, 16), (25, 33, 12, 16), (31, 41, 16, 21), (200, 300, 100, 150)] * 2
    sizes += [(24, 32, 16, 12), (24, 32, 6, 8)]
    rows = [
        {"image": encode(textured(*size[:2], seed=n)), "low": encode(textured(*size[2:]))}
        for n, size in enumerate(sizes)
    ]
    problems = verified(tmp_path, rows, targets={"low": Paired("low")}).problems
    assert [problem.record for problem in problems] == [8, 9]
    assert "'low' is 16x12 for an image of 24x32" in problems[0].problem


def test_the_number_of_classes_bounds_objects_and_masks(tmp_path):
    rows = [scene_row(n, count=count) for n, count in enumerate([2, 2, 3])]
    assert not verified(tmp_path, rows, num_classes=4).problems
    assert [(p.record, p.problem) for p in verified(tmp_path, rows, num_classes=3).problems] == [
        (2, "object 2 of 'objects' has the label 3, which is out of range"),
        (2, "'mask' holds the id 3, which is out of range"),
    ]


def test_a_target_that_needs_arguments_fails_only_if_it_was_asked_for(tmp_path):
    rows = [{"image": encode(textured(24, 32, seed=n)), "label": 0} for n in range(3)]
    rows = [row | {"mask": encode(textured(24, 32), "PNG")} for row in rows]
    found = verified(tmp_path, rows, image="image")
    assert not found.problems
    assert sum("is in colour" in warning for warning in found.warnings) == 1
    given = verified(tmp_path, rows, targets={"mask": Mask("mask")})
    assert [problem.kind for problem in given.problems] == ["unchecked"] * 3


def test_inspect_counts_objects_and_their_sizes(tmp_path):
    image = textured(128, 256)
    small, medium, large = [0, 0, 31, 32], [8, 8, 40, 40], [0, 0, 192, 96]
    rows = [
        detection_row(image, [small, medium, large], [1, 1, 2]),
        detection_row(image, [small, small], [2, 2]),
        detection_row(image, []),
        detection_row(image, [[9, 9, 3, 3]]),
    ]
    (tmp_path / "label_map.pbtxt").write_text("item {id: 1 name: 'ant'} item {id: 2 name: 'bee'}")
    summary = inspected(tmp_path, rows)
    objects = summary.targets["objects"]
    assert (objects.records, objects.unreadable, objects.is_sample) == (3, 1, False)
    sizes = {"small": 3, "medium": 1, "large": 1}
    assert objects.counts == {"objects": 5, "images_without_objects": 1, **sizes}
    assert [tuple(vars(figures).values()) for figures in objects.classes] == [
        (1, "ant", 1, 2, 0.4),
        (2, "bee", 2, 3, 0.6),
    ]
    ends = {name: (q["min"], q["median"], q["max"]) for name, q in objects.quantiles.items()}
    assert ends == {
        "objects_per_image": (0, 2, 3),
        "width": (31, 31, 192),
        "height": (32, 32, 96),
    }
    assert not summary.notes


def test_inspect_gives_each_ids_share_of_the_pixels(tmp_path):
    masks = np.random.default_rng(0).choice(np.uint8([0, 4, 9, 255]), (3, 24, 32))
    rows = [{"image/encoded": encode(textured(24, 32)), MASK_KEY: png(mask)} for mask in masks]
    mask = inspected(tmp_path, rows).targets["mask"]
    assert mask.counts == {"pixels": masks.size, "ignored_pixels": np.sum(masks == 255)}
    assert {c.label: c.share for c in mask.classes} == {n: np.mean(masks == n) for n in (0, 4, 9)}


def test_a_large_set_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_MAX_RECORDS", 4)
    rows = [row | {"image/object/class/text": [b"a", b"b", b"c"]} for row in intact_rows(9)]
    some = inspected(tmp_path, rows).targets["objects"]
    assert (some.records, some.is_sample, some.counts["objects"]) == (4, True, 12)
    assert [figures.name for figures in some.classes] == ["a", "b", "c"]
    every = inspected(tmp_path, rows, stats=True).targets["objects"]
    assert (every.records, every.is_sample, every.counts["objects"]) == (9, False, 27)


def test_the_line_of_python_has_the_given_targets(tmp_path):
    points = Keypoints(("image/object/keypoint/x", "image/object/keypoint/y"))
    rows = [row | {"tags": [b"x", b"y"][: n % 2 + 1]} for n, row in enumerate(intact_rows())]
    targets = {"things": Objects(BOX_KEYS, keypoints=points), "tags": MultiLabel("tags")}
    summary = inspected(tmp_path, rows, targets=targets)
    assert [(c.name, c.count) for c in summary.targets["tags"].classes] == [("x", 6), ("y", 3)]
    data = eval(summary.python, {"tonearm": tonearm})
    assert data.sample(0)["things"]["keypoints"].shape == (3, 2, 3)


def test_the_commands_print_it_all_and_keep_names_as_text(tmp_path):
    rows = [*box_rows(), with_second_box([30, 5, 30, 9]), with_second_box([30, 5, 20, 9])]
    rows[-1]["image/encoded"] = encode(textured(48, 64, seed=98))
    (tmp_path / "labels.txt").write_text("0:none\n1:\x1b[31mant\n2:bee\n3:cow")
    write_records(tmp_path / "train.tfrecord", rows)
    printed = run_command("inspect", tmp_path).stdout
    assert "in 7 records: objects 20" in printed
    assert "\x1b" not in printed
    assert r"1 \x1b[31mant" in printed
    result = json.loads(run_command("verify", tmp_path, "--json", status=1).stdout)
    assert [problem["record"] for problem in result["problems"]] == [7]
    assert "record 6 " in result["warnings"][0]
