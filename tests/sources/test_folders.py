"""A folder of images is read where it lies."""

import json

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.packing import class_folders, image_for, make_images

CAPTIONS = {"a.png": "A cat, asleep on a mat.", "b.png": "12", "c.png": "Über 猫 in the long grass"}


def captions_in(data):
    names = [name.decode() for name in data.column("image/filename")]
    return {name: data.sample(position)["caption"] for position, name in enumerate(names)}


@pytest.mark.parametrize("top", ["", "train"])
def test_records_are_imagefolders_in_its_order(tmp_path, top):
    datasets = pytest.importorskip("torchvision.datasets")
    names = ["b/1.png", "b/deep/0.png", "b/2.png", "a b/9.png", "a/10.png", "a/Z.png", "a-/1.png"]
    theirs = datasets.ImageFolder(make_images(tmp_path / top, *names, "a/deep/3.png"), np.asarray)
    data = tonearm.Dataset(tmp_path)
    assert data.classes == theirs.classes
    np.testing.assert_equal(list(data), list(theirs))


def test_packing_an_imagefolder_keeps_its_names_and_its_files(tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    source = class_folders(tmp_path / "photos", 2, ["10", "9", "ant"])
    tonearm.pack(datasets.ImageFolder(source), tmp_path / "out")
    data = tonearm.Dataset(tmp_path / "out")
    assert data.classes == ["10", "9", "ant"]
    stored = zip(
        data.labels, data.column("image/filename"), data.column("image/encoded"), strict=True
    )
    assert all(data.classes[y].encode() in name for y, name, _ in stored)
    assert set(data.column("image/encoded")) == {p.read_bytes() for p in source.glob("*/*")}


def write_texts(folder):
    for name, text in CAPTIONS.items():
        (folder / name).with_suffix(".txt").write_text(f"{text}\r\n")


def write_jsonl(folder):
    rows = (json.dumps({"file_name": name, "text": text}) for name, text in CAPTIONS.items())
    (folder / "metadata.jsonl").write_text("\n".join(rows))


def write_csv(folder):
    rows = "".join(f'{name};"{text}"\r\n' for name, text in CAPTIONS.items())
    (folder / "metadata.csv").write_text(f"\ufeffFile_Name;text\r\n\r\n{rows}")


@pytest.mark.parametrize("write", [write_texts, write_jsonl, write_csv])
def test_captions_are_found_and_are_no_classes(tmp_path, write):
    write(source := make_images(tmp_path / "images", *CAPTIONS))
    tonearm.pack(source, tmp_path / "out")
    for data in map(tonearm.Dataset, (source, tmp_path / "out")):
        assert (captions_in(data), data.classes) == (CAPTIONS, None)


def test_sentences_under_another_heading_are_not_taken_for_classes(tmp_path):
    source = make_images(tmp_path / "images", *CAPTIONS)
    rows = "".join(f"{name},a photo of the {name}\n" for name in CAPTIONS)
    (labels := tmp_path / "l.csv").write_text(rows)
    with pytest.raises(tonearm.SchemaError, match="caption") as caught:
        tonearm.Dataset(source, labels=labels)
    data = tonearm.Dataset(source, labels=labels, **caught.value.suggestions[0])
    assert captions_in(data)["b.png"] == "a photo of the b.png"


def test_metadata_gives_labels_columns_and_objects(tmp_path):
    make_images(tmp_path / "train", "a.png", "sub/b.png")
    rows = [
        {"file_name": "a.png", "label": "dog", "age": 3, "objects": {"bbox": [[1, 2, 3, 4.5]]}},
        {"file_name": "./sub/b.png", "label": "cat", "age": 4.5, "objects": {"bbox": []}},
    ]
    (tmp_path / "train/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = tonearm.Dataset(tmp_path)
    assert (data.classes, data.labels.tolist()) == (["cat", "dog"], [1, 0])
    assert data.column("age").tolist() == [3, 4.5]
    assert data.sample(0)["objects"]["boxes"].tolist() == [[1, 2, 4, 6.5]]


def test_the_headings_of_metadata_may_be_spelled_as_people_type_them(tmp_path):
    make_images(tmp_path, "a.png", "b.png")
    (tmp_path / "metadata.csv").write_text("File Name,LABEL\na.png,dog\nb.png,cat\n")
    data = tonearm.Dataset(tmp_path)
    assert (data.classes, data.labels.tolist()) == (["cat", "dog"], [1, 0])


def test_metadata_may_be_parquet_and_its_other_columns_may_be_the_label(tmp_path):
    pa, pq = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    make_images(tmp_path, *CAPTIONS)
    columns = {"file_name": [*CAPTIONS], "text": [*CAPTIONS.values()], "animal": [*"bab"]}
    pq.write_table(pa.table(columns), path := tmp_path / "metadata.parquet")
    data = tonearm.Dataset(tmp_path)
    assert captions_in(data) == CAPTIONS
    with pytest.raises(tonearm.SchemaError) as caught:
        _ = data.labels
    assert tonearm.Dataset(tmp_path, **caught.value.suggestions[0]).labels.tolist() == [1, 0, 1]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(tonearm.TonearmError, match=r"metadata\.parquet cannot be read"):
        tonearm.Dataset(tmp_path)


def test_a_folder_beside_one_called_images_is_a_class_only_if_the_caller_says_so(tmp_path):
    make_images(tmp_path, "images/21_training.png", "1st_manual/21_manual1.png")
    with pytest.raises(tonearm.SchemaError, match="may not be classes") as caught:
        _ = tonearm.Dataset(tmp_path).labels
    labels = [tonearm.Dataset(tmp_path, **one).labels.tolist() for one in caught.value.suggestions]
    assert labels == [[-1, -1], [0, 1]]


def test_images_load_though_a_file_that_may_label_them_is_unread(tmp_path):
    make_images(tmp_path, "1.png", "2.png")
    (tmp_path / "answers.csv").write_text("1,cat\n2,dog\n")
    data = tonearm.Dataset(tmp_path)
    np.testing.assert_equal(data[0], (image_for("1.png"), -1))
    with pytest.raises(tonearm.SchemaError, match=r"answers\.csv") as caught:
        _ = data.labels
    assert tonearm.Dataset(tmp_path, **caught.value.suggestions[0]).classes == ["cat", "dog"]


def test_classes_called_mask_are_no_masks(tmp_path):
    make_images(tmp_path, *(f"train/{c}/{n}.png" for c in ("mask", "no_mask") for n in range(3)))
    assert tonearm.Dataset(tmp_path).classes == ["mask", "no_mask"]


def test_a_photo_is_upright_in_place_and_packed(tmp_path):
    exif, pixels = Image.Exif(), image_for("a.png")
    exif[0x0112] = 6
    (tmp_path / "photos").mkdir()
    Image.fromarray(pixels).save(tmp_path / "photos/a.png", exif=exif)
    tonearm.pack(tmp_path / "photos", tmp_path / "out")
    for name in ("photos", "out"):
        np.testing.assert_array_equal(tonearm.Dataset(tmp_path / name)[0][0], np.rot90(pixels, -1))


def test_one_image_is_not_taken_for_damaged_records(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    with pytest.raises(tonearm.UsageError, match="is one image"):
        tonearm.Dataset(tmp_path / "a.jpg")
