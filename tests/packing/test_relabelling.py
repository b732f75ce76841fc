"""Cleaned, relabelled and merged sets, in memory and once they are packed."""

import pickle

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.packing import class_folders, make_images, names_by_file, rows_by_file
from support.records import image_row
from support.scenes import detection_row, opened, scene


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    root = tmp_path_factory.mktemp("pets")
    tonearm.pack(class_folders(root / "photos", 2), root / "set")
    return tonearm.Dataset(root / "set")


def names_by_pixels(data):
    return {image.tobytes(): data.classes[label] if label >= 0 else None for image, label in data}


def test_every_reader_gives_the_new_labels(pets):
    stored, new = pets.labels.tolist(), [2, 2, -1, 0, 1, 0]
    data = pets.with_labels(new)
    assert [label for _, label in data] == data.labels.tolist() == new
    assert [data.sample(position)["label"] for position in range(6)] == new
    assert pickle.loads(pickle.dumps(data)).subset([4, 0]).labels.tolist() == [1, 2]
    loader = tonearm.Loader(data, 6, shuffle=True, fields=("label", "position"), cache="memory")
    for _ in range(2):
        ((labels, positions),) = loader
        assert labels.tolist() == [new[position] for position in positions]
    assert pets.labels.tolist() == stored


def test_a_subset_takes_a_label_for_each_position(pets):
    data = pets.subset([5, 1, 5]).with_labels(["emu", "cat", "emu"])
    assert (data.labels.tolist(), data.indices.tolist()) == ([2, 0, 2], [5, 1, 5])
    with pytest.raises(tonearm.UsageError, match="one record, which can have only one label"):
        data.with_labels([0, 1, 2])


@pytest.mark.parametrize(
    ("labels", "given", "classes", "numbers"),
    [
        (["dog", "ant", None], None, ["cat", "dog", "emu", "ant"], [1, 3, -1]),
        (["dog ", " ant", " "], None, ["cat", "dog", "emu", "ant"], [1, 3, -1]),
        (np.array(["mammal", "bird", "bird"]), None, ["bird", "mammal"], [1, 0, 0]),
        (["b", "a", "b"], ["b", "c", "a"], ["b", "c", "a"], [0, 2, 0]),
        (np.array([True, False, True]), ["sharp", "blurred"], ["sharp", "blurred"], [1, 0, 1]),
        (np.array([2.0, np.nan, 0.0]), None, ["cat", "dog", "emu"], [2, -1, 0]),
    ],
)
def test_labels_in_any_form(pets, out, labels, given, classes, numbers):
    data = pets.subset(range(3)).with_labels(labels, classes=given)
    assert (data.classes, data.num_classes) == (classes, len(classes))
    assert data.labels.tolist() == numbers
    tonearm.pack(data, out)
    assert tonearm.Dataset(out).classes == classes
    assert names_by_pixels(tonearm.Dataset(out)) == names_by_pixels(data)


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([0, 1], None, "2 labels for the 3 records"),
        ({0: 1, 1: 1, 2: 1}, None, "a label for each position"),
        ([0, 0.5, 1], None, r"labels\[1\] is 0.5"),
        (np.eye(3), None, r"labels\[0\] is \[1.0"),
        ([0, 1, 3], None, "label 3, but the classes are 0 to 2"),
        (["a", "b", "c"], ["a", "b"], "classes lacks 'c'"),
        (["a", "b", "b"], ["a", "b", "a"], "Two classes are called 'a'"),
    ],
)
def test_unclear_labels_are_refused(pets, labels, classes, message):
    with pytest.raises(tonearm.UsageError, match=message):
        pets.subset(range(3)).with_labels(labels, classes=classes)


def test_a_packed_copy_has_the_same_bytes_and_remembers_the_old_labels(pets, out):
    data = pets.with_labels((pets.labels + 1) % 3)
    tonearm.pack({"train": data.subset(range(4)), "validation": data.subset([4])}, out)
    sources = {image: n for n, image in enumerate(pets.column("image/encoded"))}
    for split, positions in (("train", [0, 1, 2, 3]), ("validation", [4])):
        examples = list(tonearm.read_examples(out, split))
        assert sorted(sources[example["image/encoded"][0]] for example in examples) == positions
        for example in examples:
            position = sources[example["image/encoded"][0]]
            label = data.labels[position]
            assert example["image/class/label"].tolist() == [label]
            assert example["image/class/text"] == [pets.classes[label].encode()]
            assert example["original/image/class/label"].tolist() == [pets.labels[position]]


def test_records_without_labels_can_be_given_some(tmp_path, out):
    rows = [{"image/encoded": encode(textured(9, 9, seed=n))} for n in range(3)]
    data = opened(tmp_path / "bare", rows, label=False).with_labels([1, 0, 4])
    assert ([label for _, label in data], data.num_classes) == ([1, 0, 4], 5)
    assert next(iter(tonearm.Loader(data, 3)))[1].tolist() == [1, 0, 4]
    tonearm.pack(data, out)
    packed, given = ({x.tobytes(): y for x, y in one} for one in (tonearm.Dataset(out), data))
    assert packed == given


def test_sets_of_different_layouts_are_merged_by_class_name(pets, tmp_path, out):
    rows = [image_row(textured(7, 9, seed=n), n % 2) for n in range(4)]
    raw = opened(tmp_path / "raw", rows, classes=["owl", "cat"])
    parts = [pets.subset([4, 0]).with_labels(["ant", "dog"]), raw, pets.subset([1])]
    expected = {k: name for part in parts for k, name in names_by_pixels(part).items()}
    tonearm.pack(tonearm.concat(parts), out)
    assert tonearm.Dataset(out).classes == ["cat", "dog", "emu", "ant", "owl"]
    assert names_by_pixels(tonearm.Dataset(out)) == expected

    tonearm.pack(tonearm.concat(parts).with_labels(list("abababa")), tmp_path / "again")
    names = names_by_pixels(tonearm.Dataset(tmp_path / "again"))
    assert [names[pixels] for pixels in expected] == list("abababa")


def test_a_relabelled_selection_can_be_appended(pets, src, out):
    tonearm.pack(class_folders(src, 1, ["emu", "fox"]), out)
    before = names_by_file(out)
    cats = pets.subset(pets.labels == 0).with_labels(["fox", "lynx"])
    tonearm.pack(cats, out, append=True)
    files = [name.decode() for name in cats.column("image/filename")]
    assert names_by_file(out) == before | dict(zip(files, ["fox", "lynx"], strict=True))


def test_merged_objects_keep_their_class_names(tmp_path, out):
    def with_objects(name, first, classes):
        rows = [detection_row(*scene(first + n, count=2), [1, 2]) for n in range(2)]
        return opened(tmp_path / name, [row | {"image/object/class/text": classes} for row in rows])

    def objects_by_pixels(data):
        names = data.targets["objects"].classes
        samples = map(data.sample, range(len(data)))
        return {s["image"].tobytes(): [names[n] for n in s["objects"]["labels"]] for s in samples}

    a, b = with_objects("a", 0, ["cat", "dog"]), with_objects("b", 5, ["owl", "cat"])
    tonearm.pack(tonearm.concat([a, b]), out)
    assert objects_by_pixels(tonearm.Dataset(out)) == objects_by_pixels(a) | objects_by_pixels(b)


def test_merged_tags_keep_their_names(tmp_path, out):
    for name, cells in {"a": ("sea sun", "sun"), "b": ("fog", "fog sun")}.items():
        folder = make_images(tmp_path / name, f"{name}0.png", f"{name}1.png")
        table = tmp_path / f"{name}.csv"
        table.write_text(f"file,tags\n{name}0.png,{cells[0]}\n{name}1.png,{cells[1]}\n")
        tonearm.pack(folder, tmp_path / f"{name}-set", labels=table, task="multilabel")
    a, b = tmp_path / "a-set", tmp_path / "b-set"
    tonearm.pack(tonearm.concat([tonearm.Dataset(a), tonearm.Dataset(b)]), out)
    assert rows_by_file(out) == rows_by_file(a) | rows_by_file(b)
    with pytest.raises(tonearm.UsageError, match="this is a multilabel set"):
        tonearm.Dataset(out).with_labels([0] * 4)
