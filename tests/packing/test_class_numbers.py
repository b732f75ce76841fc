"""Labels that are no class, one-hot columns, and the matching of rows to images."""

import json
from pathlib import Path

import pytest

import tonearm
from support.images import encode, textured
from support.packing import labels_by_file, make_images, names_by_file
from support.records import write_records
from tonearm._sources.labels import matching
from tonearm._sources.tree import Folder


def pack_text(src, out, text, count, name="labels.csv", **options):
    make_images(src, *(f"p{n}.png" for n in range(count)))
    (path := src.parent / name).write_text(text)
    return tonearm.pack(src, out, labels=path, **options)


def from_file(src, out, labels, **options):
    text = "file,label\n" + "".join(f'p{n}.png,"{label}"\n' for n, label in enumerate(labels))
    return pack_text(src, out, text, len(labels), **options)


def from_pairs(src, out, labels, **options):
    return tonearm.pack([(textured(6, 6), label) for label in labels], out, **options)


def from_folders(src, out, labels, **options):
    make_images(src, *(f"{label}/p{n}.png" for n, label in enumerate(labels)))
    return tonearm.pack(src, out, **options)


@pytest.mark.parametrize("pack", [from_file, from_pairs, from_folders])
@pytest.mark.parametrize("gap", ["NA", "<NA>", "unknown", "UNK", "?", "-", "None"])
def test_a_placeholder_never_renumbers_numbers(src, out, pack, gap):
    with pytest.raises(tonearm.TonearmError) as caught:
        pack(src, out, ["2", gap, gap, "10", gap, gap])
    assert repr(gap) in str(caught.value)
    assert not out.exists()


@pytest.mark.parametrize("pack", [from_file, from_pairs])
@pytest.mark.parametrize("gap", ["NA", "<NA>", "N/a", "#DIV/0!", "\\N"])
def test_a_gap_among_names_is_refused_unless_it_is_a_given_class(src, out, pack, gap):
    with pytest.raises(tonearm.TonearmError, match=r"(line 4|Item 2): .*there is no label"):
        pack(src, out, ["cat", "dog", gap])
    assert pack(src, out, ["cat", "dog", gap], classes=["cat", "dog", gap]).classes[2] == gap


@pytest.mark.parametrize("pack", [from_file, from_folders])
@pytest.mark.parametrize(
    "labels",
    [
        ["cat", "dog", "unknown", "none"],
        ["ka", "na", "Na2"],
        ["+", "-", "=", "?", "x", "7"],
        ["0-9", "10-19", "20-29"],
        ["1", "10", "other", "another", "a third"],
        ["tench, Tinca tinca", "missile", "projectile, missile", "sea lion", "lion"],
        ["red apple", "red pear", "green apple", "green pear"],
    ],
)
def test_real_names_pass_without_a_word(src, out, pack, labels):
    assert pack(src, out, labels).classes == sorted(labels)


@pytest.mark.parametrize("pack", [from_file, from_pairs])
@pytest.mark.parametrize(
    "labels",
    [
        ["16 0", "7 1 2", "0 2"],
        ["1", "5", "0|2"],
        ["1", "3;4", "3;4"],
        ["[1, 2]", "[3, 4]"],
        ["['cat', 'dog']", "['emu', 'cat']"],
        ["cat", "dog", "cat, dog"],
        ["cat|dog", "emu"],
        ["scab", "rust", "rot", "scab rust", "rust rot"],
    ],
)
def test_several_labels_in_a_cell_are_refused(src, out, pack, labels):
    with pytest.raises(tonearm.TonearmError, match="several labels"):
        pack(src, out, labels)


def test_a_list_of_one_label_is_that_label(src, out):
    from_file(src, out, ["[10]", "[2]"])
    assert labels_by_file(out) == {"p0.png": 10, "p1.png": 2}


@pytest.mark.parametrize(
    "text",
    ['{"p0": "cat", "p1": "dog", "p0": "dog"}', '[{"file": "p0", "label": 1, "label": 2}]'],
)
def test_a_json_key_with_two_values_is_refused(src, out, text):
    with pytest.raises(tonearm.TonearmError, match="twice"):
        pack_text(src, out, text, 2, "labels.json")


@pytest.mark.parametrize("label", ["c\0at", "c\ud800t", "caf\udce9"])
def test_a_name_that_labels_txt_cannot_hold_is_refused(src, out, label):
    with pytest.raises(tonearm.TonearmError, match="object 1: the label"):
        pack_text(src, out, json.dumps({"p0": label, "p1": "dog"}), 2, "labels.json")
    with pytest.raises(tonearm.TonearmError, match="Class 0"):
        from_pairs(src, out, [0, 1], classes=[label, "dog"])
    assert not out.exists()


@pytest.mark.parametrize("layout", ["slim", "raw"])
@pytest.mark.parametrize(
    "names",
    [["#a", "1:b", ":c", "d,", "e\x1b[0m", "\ufefff", "3 g"], ["label", "name"], ["7", "3"]],
)
def test_odd_names_read_back_the_same(src, out, layout, names):
    from_pairs(src, out, names, classes=names, layout=layout)
    assert tonearm.Dataset(out).classes == names


def one_hot(no="0", yes="1", separator=","):
    rows = [["image", "MEL", "NV", "BCC", "UNK"]]
    rows += [[f"p{n}", *(yes if c == n % 3 else no for c in range(4))] for n in range(6)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [one_hot(), one_hot("0.0", "1.0", ", "), one_hot("False", "True", "\t"), one_hot("", "1", ";")],
)
def test_one_hot_columns_are_classes_in_the_order_of_their_headings(src, out, text):
    assert pack_text(src, out, text, 6).classes == ["MEL", "NV", "BCC", "UNK"]
    assert labels_by_file(out) == {f"p{n}.png": n % 3 for n in range(6)}


@pytest.mark.parametrize(("row", "message"), [("1,1,0,0", "several"), ("0,0,0,0", "none")])
def test_a_row_that_is_not_one_hot_is_refused(src, out, row, message):
    with pytest.raises(tonearm.TonearmError, match=f"line 8: .*one-hot.*{message}"):
        pack_text(src, out, one_hot() + f"p6,{row}\n", 7)


def test_a_stray_cell_in_one_hot_columns_is_named(src, out):
    with pytest.raises(tonearm.TonearmError, match="line 8: 'NV' holds 'NaN'"):
        pack_text(src, out, one_hot() + "p6,0,NaN,0,0\n", 7)


def test_one_hot_columns_beside_others_are_chosen_by_their_headings(src, out):
    text = "image,age,cat,dog\np0,31,0,1\np1,7,1,0\n"
    with pytest.raises(tonearm.UsageError, match=r'(?s)one-hot.*label_column="cat,dog"'):
        pack_text(src, out, text, 2)
    pack_text(src, out, text, 2, label_column="cat,dog")
    assert names_by_file(out) == {"p0.png": "dog", "p1.png": "cat"}


def test_a_column_of_words_that_hold_a_splits_name_assigns_no_split(src, out):
    text = "file,label,note\np0,a,train station\np1,b,blood test\n"
    assert pack_text(src, out, text, 2).splits == {"train": 2}


def test_matching_looks_at_few_images_for_each_row(monkeypatch):
    looked_at, near = [], matching.Matcher._near

    def counting(self, name):
        looked_at.extend(found := near(self, name))
        return found

    monkeypatch.setattr(matching.Matcher, "_near", counting)
    names = [f"case{n}/scans/1.png" for n in range(300)]
    matcher = matching.Images(Folder(Path("/data")), names).matcher
    assert matcher.column([f"data/{name}" for name in names]) == [(n,) for n in range(300)]
    assert matcher.column(["1"] * 300)[0] == tuple(range(300))
    assert len(looked_at) == 600


def test_class_folders_with_the_words_of_splits(src, out, tmp_path):
    make_images(src, "bullet_train/old/1.png", "crash_test/old/2.png")
    with pytest.raises(tonearm.SchemaError, match="splits or classes: bullet_train, crash_test"):
        tonearm.pack(src, tmp_path / "guessed")
    (classes := tmp_path / "classes.txt").write_text("crash_test\nbullet_train")
    assert tonearm.pack(src, out, classes=classes).splits == {"train": 2}
    assert names_by_file(out) == {"1.png": "bullet_train", "2.png": "crash_test"}


def pack_table(src, out, header, rows):
    lines = [header, *(f"p{number}.png,{row}" for number, row in enumerate(rows))]
    return pack_text(src, out, "\n".join(lines), len(rows))


def test_a_one_hot_column_may_be_headed_target(src, out):
    pack_table(src, out, "id,target,cat,dog", ["1,0,0", "0,1,0", "0,0,1"])
    assert names_by_file(out) == {"p0.png": "target", "p1.png": "cat", "p2.png": "dog"}


def test_a_target_beside_unrelated_flags_is_the_label(src, out):
    pack_table(src, out, "id,target,male,female", ["1,1,0", "0,1,0", "1,0,1", "0,0,1"])
    assert labels_by_file(out) == {"p0.png": 1, "p1.png": 0, "p2.png": 1, "p3.png": 0}


@pytest.mark.parametrize(("top", "split"), [("blood_test", "train"), ("cifar_test_images", "test")])
def test_a_lone_folder_is_a_split_only_if_its_name_says_nothing_else(src, out, top, split):
    result = tonearm.pack(make_images(src, f"{top}/a/1.png", f"{top}/b/2.png"), out)
    assert (result.splits, result.classes) == ({split: 2}, ["a", "b"])


def test_names_for_labels_from_one_offer_the_offset(src, out):
    rows = [{"image": encode(textured(8, 8), "PNG"), "label": label} for label in (1, 2)]
    src.mkdir(exist_ok=True)
    write_records(src / "a.tfrecord", rows)
    with pytest.raises(tonearm.SchemaError) as caught:
        tonearm.pack(src, out, classes=["a", "b"])
    tonearm.pack(src, out, classes=["a", "b"], **caught.value.suggestions[0])
    assert sorted(tonearm.Dataset(out).labels) == [0, 1]


def test_minus_one_beside_one_is_not_taken_for_no_label(src):
    make_images(src, "-1/a.png", "1/b.png")
    with pytest.raises(tonearm.SchemaError) as caught:
        tonearm.Dataset(src)
    found = [tonearm.Dataset(src, **one).labels.tolist() for one in caught.value.suggestions]
    assert found == [[0, 1], [-1, 1]]


def annotated(folder, kind, names):
    """The arguments that open an image for each name, with it as its tag or its object's class."""
    files = [f"{folder.name}{n}.png" for n in range(len(names))]
    make_images(folder, *files)
    header, box = ("file,tags", "") if kind == "tags" else ("file,class,x1,y1,x2,y2", ",1,1,4,4")
    rows = (f"{file},{name}{box}" for file, name in zip(files, names, strict=True))
    (table := folder / "labels.csv").write_text("\n".join([header, *rows]))
    return {"source": folder, "labels": table, "task": "multilabel" if kind == "tags" else None}


def target_names(data):
    ((key, target),) = data.targets.items()
    values = (data.sample(position)[key] for position in range(len(data)))
    return [target.classes[v["labels"][0] if key == "objects" else v.argmax()] for v in values]


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("tags", ["cat", "dog"], ["dog"]),
        ("boxes", ["0", "1", "bad", "other"], ["1", "3"]),
        ("boxes", ["cat", "dog"], ["2024"]),
    ],
)
def test_appended_tags_and_objects_keep_their_names(tmp_path, out, kind, old, new):
    tonearm.pack(out=out, **annotated(tmp_path / "old", kind, old))
    tonearm.pack(out=out, append=True, **annotated(tmp_path / "new", kind, new))
    assert sorted(target_names(tonearm.Dataset(out))) == sorted(old + new)


def test_appended_digits_that_may_be_the_sets_numbers_are_refused(tmp_path, out):
    tonearm.pack(out=out, **annotated(tmp_path / "old", "boxes", ["cat", "dog"]))
    with pytest.raises(tonearm.UsageError, match="only numbers"):
        tonearm.pack(out=out, append=True, **annotated(tmp_path / "new", "boxes", ["2"]))


@pytest.mark.parametrize("kind", ["tags", "boxes"])
def test_a_label_file_that_lacks_a_class_takes_the_schemas_numbers(tmp_path, kind):
    schema = tonearm.Dataset(**annotated(tmp_path / "all", kind, ["cat", "dog", "emu"])).schema
    few = annotated(tmp_path / "few", kind, ["dog", "emu"])
    data = tonearm.Dataset(few["source"], labels=few["labels"], schema=schema)
    assert target_names(data) == ["dog", "emu"]


def test_a_schema_cannot_rename_the_numbers_of_annotations(tmp_path, src):
    schema = tonearm.Dataset(**annotated(tmp_path / "all", "boxes", ["cat", "dog"])).schema
    (make_images(src, "a.png") / "a.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert target_names(tonearm.Dataset(src, labels=src, schema=schema)) == ["cat"]
    (src / "classes.txt").write_text("dog\ncat")
    with pytest.raises(tonearm.SchemaError, match="differently from the schema"):
        tonearm.Dataset(src, labels=src, schema=schema)


@pytest.mark.parametrize("kind", ["tags", "boxes"])
def test_a_schema_cannot_rename_the_targets_of_a_packed_set(tmp_path, out, kind):
    schema = tonearm.Dataset(**annotated(tmp_path / "all", kind, ["cat", "dog"])).schema
    tonearm.pack(out=out, **annotated(tmp_path / "other", kind, ["ant", "dog"]))
    with pytest.raises(tonearm.SchemaError, match="differently from the schema"):
        tonearm.Dataset(out, schema=schema)


def test_a_label_beyond_num_classes_is_not_packed(tmp_path, out):
    rows = [{"image": encode(textured(6, 6)), "label": label} for label in (1, 2)]
    source = write_records(tmp_path / "a.tfrecord", rows)
    with pytest.raises(tonearm.SchemaError, match="outside the 2 classes") as caught:
        tonearm.pack(source, out, num_classes=2)
    tonearm.pack(source, out, num_classes=2, **caught.value.suggestions[0])
    assert sorted(tonearm.Dataset(out).labels) == [0, 1]
