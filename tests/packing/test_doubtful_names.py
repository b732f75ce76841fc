"""Classes whose names are those of a label's column or of a split."""

import pytest

import tonearm
from support.packing import labels_by_file, make_images, names_by_file


def pack_table(src, out, header, rows):
    make_images(src, *(f"p{number}.png" for number in range(len(rows))))
    lines = [header, *(f"p{number}.png,{row}" for number, row in enumerate(rows))]
    (table := src.parent / "table.csv").write_text("\n".join(lines))
    return tonearm.pack(src, out, labels=table)


def test_a_one_hot_column_may_be_headed_target(src, out):
    pack_table(src, out, "id,target,cat,dog", ["1,0,0", "0,1,0", "0,0,1"])
    assert names_by_file(out) == {"p0.png": "target", "p1.png": "cat", "p2.png": "dog"}


def test_a_target_beside_unrelated_flags_is_the_label(src, out):
    pack_table(src, out, "id,target,male,female", ["1,1,0", "0,1,0", "1,0,1", "0,0,1"])
    assert labels_by_file(out) == {"p0.png": 1, "p1.png": 0, "p2.png": 1, "p3.png": 0}


def test_a_lone_folder_that_may_be_a_class_is_a_warning(src, out):
    make_images(src, "blood_test/a/1.png", "blood_test/b/2.png")
    with pytest.warns(tonearm.TonearmWarning, match="blood_test is taken for a split"):
        assert tonearm.pack(src, out).splits == {"test": 2}
    assert tonearm.pack(src / "blood_test", out.with_name("split"), split="test").splits == {
        "test": 2
    }
    assert tonearm.pack(src, out.with_name("class"), classes=["blood_test"]).classes == [
        "blood_test"
    ]


def test_a_lone_folder_that_is_plainly_a_split_is_no_warning(src, out):
    make_images(src, "cifar10_test_images/a/1.png", "cifar10_test_images/b/2.png")
    assert tonearm.pack(src, out).splits == {"test": 2}
