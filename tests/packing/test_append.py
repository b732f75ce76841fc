"""A set that grows: its records keep their numbers, classes and splits."""

import itertools
import json
import os
import shutil
import warnings
from pathlib import Path

import pytest
from PIL import Image

import tonearm
from support.images import textured
from support.packing import class_folders, make_images, names_by_file, rows_by_file, snapshot
from tonearm._sources import finding, tfrecord

FIXTURES = Path(__file__).parents[1] / "fixtures"


def contents(out):
    """The classes, and each split's records in order. Opening the set must give no warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        splits = {name: list(names_by_file(out, name).items()) for name in ("train", "val")}
        return tonearm.Dataset(out, "train").classes, splits


@pytest.fixture
def new(tmp_path):
    return class_folders(tmp_path / "new", 5, ["ant", "dog2"])


def test_old_records_keep_their_numbers_classes_and_split(src, out, tmp_path):
    tonearm.pack(class_folders(src), out, val_fraction=0.3, shards=2)
    (_, before), files = contents(out), snapshot(out)
    new = make_images(
        tmp_path / "new", *(f"{c}/{c}{n}.jpg" for c in ("ant", "emu") for n in "6789")
    )
    result = tonearm.pack(new, out, append=True, val_fraction=0.25)
    classes, after = contents(out)
    assert classes == result.classes == ["cat", "dog", "emu", "ant"]
    assert result.added == {"train": 6, "validation": 2}
    assert result.splits == {"train": len(after["train"]), "validation": len(after["val"])}
    assert str(result).startswith("Added 8 images")
    for split, records in after.items():
        assert records[: len(before[split])] == before[split]
        assert all(name.startswith(label) for name, label in records)
    assert all(snapshot(out)[name] == files[name] for name in files if "tfrecord" in name)

    tonearm.pack(make_images(tmp_path / "more", "bee/bee1.jpg"), out, append=True)
    assert contents(out)[1] == after | {"train": [*after["train"], ("bee1.jpg", "bee")]}
    # Other readers, which know no manifest, see the same.
    expected = contents(out)
    shutil.rmtree(out / ".tonearm")
    assert contents(out) == expected


@pytest.mark.parametrize("options", [{}, {"max_side": 8}, {"layout": "raw", "gzip": True}])
def test_a_whole_folder_can_be_added_again(src, out, options):
    tonearm.pack(class_folders(src), out, val_fraction=0.5, **options)
    files = snapshot(out)
    assert len(tonearm.pack(src, out, append=True).already_present) == 18
    assert snapshot(out) == files
    result = tonearm.pack(make_images(src, "dog/new.jpg"), out, append=True)
    assert result.splits == {"train": 10, "validation": 9}
    assert len({name.partition(".")[2] for name in result.shards}) == 1
    data = tonearm.Dataset(out, "train")
    assert (data[9][0].shape, data[9][1]) == (data[0][0].shape, 1)


def test_images_that_the_set_has_in_another_way(src, out):
    tonearm.pack(class_folders(src), out)
    (src / "cat/cat0.jpg").rename(src / "dog/cat0.jpg")
    with pytest.raises(tonearm.TonearmError, match=r"dog/cat0.jpg: the set has it under another"):
        tonearm.pack(src, out, append=True)
    (src / "dog/cat0.jpg").rename(src / "cat/copy.jpg")
    assert tonearm.pack(src, out, append=True).added == {}
    with pytest.raises(tonearm.TonearmError, match="at another size or quality"):
        tonearm.pack(src, out, append=True, max_side=8)


def test_a_copy_of_a_held_out_image_is_never_trained_on(src, out, tmp_path):
    tonearm.pack(class_folders(src), out, val_fraction=0.5)
    for path in src.glob("*/*"):
        for folder in (path.parent.name, "owl"):
            (tmp_path / "new" / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, tmp_path / "new" / folder / f"copy of {path.name}")
    result = tonearm.pack(tmp_path / "new", out, append=True, val_fraction=0.5)
    assert (result.added, len(result.already_present)) == ({"train": 9, "validation": 9}, 18)
    train, held = (tonearm.Dataset(out, s).column("image/encoded") for s in ("train", "val"))
    assert set(train).isdisjoint(held)


@pytest.mark.parametrize(
    ("old", "added", "classes", "labels"),
    [
        ([0, 2], [2, 5], list("012345"), [2, 5]),
        (["cat", "dog"], [1, 0], ["cat", "dog"], [1, 0]),
        (["cat", "dog"], ["emu", "dog"], ["cat", "dog", "emu"], [2, 1]),
        (["cat", "dog"], ["1", "1"], ["cat", "dog", "1"], [2, 2]),
        (["cat", "dog"], ["2024", "2024"], ["cat", "dog", "2024"], [2, 2]),
    ],
)
def test_new_labels_find_their_numbers(out, old, added, classes, labels):
    tonearm.pack([(textured(4, 4, seed=n), label) for n, label in enumerate(old)], out)
    tonearm.pack([(textured(5 + n, 4), label) for n, label in enumerate(added)], out, append=True)
    data = tonearm.Dataset(out)
    assert data.classes == classes
    assert [label for _, label in sorted((len(image), label) for image, label in data)][
        2:
    ] == labels


def test_what_the_first_release_packed_can_be_added_to(out, new):
    shutil.copytree(FIXTURES / "packed-v1", out)
    result = tonearm.pack(new, out, append=True)
    classes, splits = contents(out)
    assert classes == ["ant", "bee", "dog2"]
    assert dict(splits["train"][:2]) == {"1.png": "ant", "2.png": "bee"}
    assert (len(splits["train"]), splits["val"]) == (12, [("3.png", "bee")])
    assert (out / ".tonearm" / f"{result.shards[-1]}.idx").exists()
    assert json.loads((out / ".tonearm/manifest.json").read_text())["version"] == 3
    tonearm.pack(new, out, overwrite=True)
    assert not [name for name in snapshot(out) if "added" in name]


def test_a_set_that_was_added_to_opens():
    """Users' packed sets depend on this fixture. Never regenerate it."""
    assert contents(FIXTURES / "packed-v1-appended") == (
        ["bee", "ant"],
        {"train": [("1.png", "bee"), ("3.png", "ant")], "val": [("2.png", "bee")]},
    )


def test_tags_and_values_need_no_flags_again(src, out, tmp_path):
    make_images(src, "4.png", "5.png")
    labels = tmp_path / "l.csv"
    shutil.copytree(FIXTURES / "packed-v2", out)
    labels.write_text("file,tags,site\n4.png,asp bee,7\n5.png,,8\n")
    tonearm.pack(src, out / "multilabel", labels=labels, append=True)
    data = tonearm.Dataset(out / "multilabel")
    assert data.targets["labels"].classes == ["ant", "bee", "asp"]
    assert sorted(data.column("site")) == [b"7", b"8", b"x", b"y", b"y"]
    assert rows_by_file(out / "multilabel") == rows_by_file(FIXTURES / "packed-v2/multilabel") | {
        "4.png": {"asp", "bee"},
        "5.png": set(),
    }
    labels.write_text("file,Age,height,weight\n4.png,50,2,9\n5.png,60,3,8\n")
    tonearm.pack(src, out / "regression", labels=labels, append=True)
    assert rows_by_file(out / "regression")["4.png"] == [9, 50]


def test_new_images_join_their_groups(src, out, tmp_path):
    def pack(numbers, **options):
        make_images(src, *(f"{n}.png" for n in numbers))
        rows = (f"{n}.png,{n % 2},{n % 10 if n < 40 else n}\n" for n in numbers)
        (labels := tmp_path / "l.csv").write_text("file,label,patient\n" + "".join(rows))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tonearm.TonearmWarning)
            tonearm.pack(src, out, labels=labels, **options)
        return [
            tonearm.Dataset(out, split).column("patient").tolist() for split in ("train", "val")
        ]

    _, held_out = pack(range(20), group="patient", val_fraction=0.2)
    train, validation = pack(range(20, 44), append=True)
    assert sorted(validation) == sorted(2 * held_out)
    assert set(train) == {*range(10), *range(40, 44)} - set(held_out)


def test_objects_get_the_numbers_of_their_classes(src, out, tmp_path):
    def pack(name, classes, **options):
        rows = (f"{name},{label},1,1,{5 + n},9\n" for n, label in enumerate(classes))
        (labels := tmp_path / "l.csv").write_text(
            "file,class,xmin,ymin,xmax,ymax\n" + "".join(rows)
        )
        tonearm.pack(make_images(src / name[0], name), out, labels=labels, **options)

    pack("a.png", ["cat", "dog"])
    pack("b.png", ["dog", "ant"], append=True)
    data = tonearm.Dataset(out)
    assert data.targets["objects"].classes[1:] == ["cat", "dog", "ant"]
    assert [data.sample(n)["objects"]["labels"].tolist() for n in range(2)] == [[1, 2], [2, 3]]
    with pytest.raises(tonearm.UsageError, match="mix two kinds"):
        tonearm.pack(class_folders(tmp_path / "classes"), out, append=True)


@pytest.mark.parametrize(
    ("task", "header", "first", "corrected"),
    [
        ("regression", "age", "1.5", "9.5"),
        ("multilabel", "tags", "cat dog", "cat"),
        (None, "class,xmin,ymin,xmax,ymax", "cat,1,1,5,9", "cat,1,1,6,9"),
        (None, "class,xmin,ymin,xmax,ymax", "cat,1,1,5,9", "dog,1,1,5,9"),
    ],
)
def test_a_correction_cannot_be_appended(src, out, task, header, first, corrected):
    def pack(count, cells, **options):
        make_images(src, f"{count}.png")
        rows = "".join(f"{n}.png,{first}\n" for n in range(2, count + 1))
        (labels := src.parent / "l.csv").write_text(f"file,{header}\n1.png,{cells}\n{rows}")
        return tonearm.pack(src, out, labels=labels, task=task, **options)

    pack(1, first)
    assert pack(2, first, append=True).added == {"train": 1}
    with pytest.raises(tonearm.TonearmError, match=r"1\.png: the set has it with other tags"):
        pack(3, corrected, append=True)


@pytest.mark.parametrize(("choice", "expected"), [(0, {"Old Scar"}), (1, {"Old", "Scar"})])
def test_new_tags_with_a_space_may_be_one_or_several(src, out, choice, expected):
    def pack(name, tags, **options):
        (labels := src.parent / "l.csv").write_text(f"file,tags\n{name},{tags}\n")
        tonearm.pack(make_images(src / name[0], name), out, labels=labels, **options)

    pack("a.png", "No Finding|Mass", task="multilabel")
    with pytest.raises(tonearm.SchemaError, match="'Old Scar' could be one new tag") as caught:
        pack("b.png", "Old Scar", append=True)
    pack("b.png", "Old Scar", append=True, **caught.value.suggestions[choice])
    assert rows_by_file(out) == {"a.png": {"No Finding", "Mass"}, "b.png": expected}


def test_what_does_not_fit_changes_nothing(src, out, new, tmp_path):
    with pytest.raises(tonearm.UsageError, match="nothing to add"):
        tonearm.pack(new, out, append=True)
    assert not out.exists()
    tonearm.pack(class_folders(src), out)
    files = snapshot(out)
    (labels := tmp_path / "l.csv").write_text("file,y\nant1.jpg,0.5\n")
    (new / "dog2/cut.jpg").write_bytes(b"\xff\xd8")
    for source, options, message in [
        (new, {}, "cut.jpg"),
        (new / "ant", {}, "the new images have none"),
        (new, {"layout": "raw"}, "slim layout"),
        (new, {"gzip": True}, "not compressed"),
        (new, {"overwrite": True}, "contradict"),
        (new, {"labels": labels, "task": "regression"}, "is for classification"),
        (FIXTURES / "packed-v2/multilabel", {}, "is for classification"),
    ]:
        with pytest.raises(tonearm.TonearmError, match=message):
            tonearm.pack(source, out, append=True, **options)
        assert snapshot(out) == files
    (out / "train-00000-of-00001.tfrecord").unlink()
    with pytest.raises(tonearm.TonearmError, match="is missing"):
        tonearm.pack(src, out, append=True)


def states_during(action, out, tmp_path):
    """Copies of the folder as a kill before each change would leave it, and then the folder."""
    copies = []

    def copying(change):
        def changed(*arguments, **keywords):
            if not copies or snapshot(copies[-1]) != snapshot(out):
                copies.append(shutil.copytree(out, tmp_path / f"{out.name}-{len(copies)}"))
            return change(*arguments, **keywords)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        patch.setattr(os, "rmdir", copying(os.rmdir))
        action()
    return [*copies, out]


def test_a_kill_at_any_step_leaves_the_old_set_or_the_new(src, out, new, tmp_path):
    def append(folder):
        tonearm.pack(new, folder, append=True, val_fraction=0.2)

    tonearm.pack(class_folders(src, 2), out, val_fraction=0.5)
    old = contents(out)
    states = states_during(lambda: append(out), out, tmp_path)
    seen, grown = list(map(contents, states)), contents(out)
    assert [state for state, _ in itertools.groupby(seen)] == [old, grown]
    # The latest kill that leaves the old set has the most to undo, and undoing can be killed too.
    worst = states[seen.index(grown) - 1]
    assert list(worst.glob("*added*"))
    undoing = states_during(lambda: tonearm.pack(src, worst, append=True), worst, tmp_path)
    assert all(contents(state) == old for state in undoing)
    for state in [*states[:-1], *undoing]:
        append(state)
        assert snapshot(state) == snapshot(out)


def test_a_reader_that_is_overtaken_by_an_append_sees_one_whole_set(src, out, new, monkeypatch):
    tonearm.pack(class_folders(src), out)
    pending, open_files = [new], tfrecord.open_records

    def append_after_listing(*arguments):
        if pending:
            tonearm.pack(pending.pop(), out, append=True, shards=2)
        return open_files(*arguments)

    monkeypatch.setattr(tfrecord, "open_records", append_after_listing)
    data = tonearm.Dataset(out)
    assert (len(data), data.num_classes) in [(18, 3), (28, 5)]

    def listing_too_early(*arguments, **keywords):
        for folder, entries in walk(*arguments, **keywords):
            yield folder, [entry for entry in entries if "00001-of-00002" not in entry.name]

    walk = finding.walk
    monkeypatch.setattr(finding, "walk", listing_too_early)
    assert len(tonearm.Dataset(out)) == 28


def test_an_open_dataset_keeps_what_it_had(src, out, new):
    tonearm.pack(class_folders(src), out)
    data = tonearm.Dataset(out)
    tonearm.pack(new, out, append=True)
    assert (len(list(data)), data.classes) == (18, ["cat", "dog", "emu"])


def test_new_copies_in_different_groups_stay_on_one_side(src, out):
    def pack(folder, rows, **options):
        folder.mkdir(parents=True)
        for number, (seed, _) in enumerate(rows):
            Image.fromarray(textured(8, 8, seed=seed)).save(folder / f"{seed}-{number}.png")
        lines = (f"{seed}-{n}.png,{n % 2},{group}\n" for n, (seed, group) in enumerate(rows))
        (folder / "l.csv").write_text("file,label,patient\n" + "".join(lines))
        tonearm.pack(folder, out, labels=folder / "l.csv", **options)

    pack(src / "old", [(n, n) for n in range(10)], group="patient", val_fraction=0.5)
    # Each new patient has a copy of an old patient's new image, and an image of its own.
    rows = [row for n in range(10) for row in ((20 + n, n), (20 + n, 50 + n), (40 + n, 50 + n))]
    pack(src / "new", rows, append=True)
    train, validation = (tonearm.Dataset(out, split) for split in ("train", "val"))
    assert len(train) == len(validation) == 20
    assert {*train.column("patient")}.isdisjoint(validation.column("patient"))
    assert {*train.column("image/encoded")}.isdisjoint(validation.column("image/encoded"))


def test_arrays_beyond_the_sets_white_are_refused(out):
    pixels = textured(8, 8).astype("uint16")
    tonearm.pack([(pixels, "a")], out)
    with pytest.raises(tonearm.UsageError, match="65535"):
        tonearm.pack([(pixels * 200, "a")], out, append=True)
