"""MNIST, CIFAR, existing records and Python iterables."""

import gzip
import struct
import tarfile

import numpy as np
import pytest

import tonearm
from support.images import encode, textured, to_pillow
from support.packing import image_for, labels_by_file, make_images, names_by_file, snapshot
from support.records import damage_record, small_rows, write_records
from support.shared import shared


def contents(data):
    return sorted((label, image.shape, image.tobytes()) for image, label in data)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
@pytest.mark.parametrize("layout", ["slim", "raw"])
def test_mnist_files(src, out, suffixes, layout):
    images = np.stack([textured(5, 7, 1, seed) for seed in range(6)])
    labels = np.uint8([7, 2, 1, 0, 4, 1])
    for prefix, part in {"train": slice(4), "t10k": slice(4, 6)}.items():
        for suffix in suffixes:
            pack = gzip.compress if suffix else bytes
            (src / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(
                pack(idx(images[part, ..., 0]))
            )
            (src / f"{prefix}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(labels[part])))
    assert tonearm.pack(src, out, layout=layout).splits == {"train": 4, "test": 2}
    packed = tonearm.Dataset(out, "test", channels=1)
    assert contents(packed) == contents(zip(images[4:], labels[4:], strict=True))


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (idx(np.ones((3, 2, 2), np.uint8))[:-1], idx(np.ones(3, np.uint8)), "should hold 12 bytes"),
        (idx(np.ones((3, 2, 2), np.uint8)), idx(np.ones(2, np.uint8)), "3 images.*2 labels"),
        (gzip.compress(idx(np.ones((3, 2, 2), np.uint8)))[:-9], b"", "ubyte is damaged"),
        (b"<html>", b"", "not an idx file"),
    ],
    ids=["cut", "counts", "cut gzip", "html"],
)
def test_damaged_mnist_files(src, out, images, labels, message):
    (src / "train-images.idx3-ubyte").write_bytes(images)
    (src / "train-labels.idx1-ubyte").write_bytes(labels)
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.pack(src, out)


def test_cifar_10_batches(src, out):
    pairs = [(textured(32, 32, seed=n), n) for n in range(6)]
    for number, name in enumerate(["data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"]):
        chosen = pairs[2 * number : 2 * number + 2]
        (src / name).write_bytes(
            b"".join(bytes([y]) + x.transpose(2, 0, 1).tobytes() for x, y in chosen)
        )
    assert tonearm.pack(src, out).classes[:2] == ["airplane", "automobile"]
    assert contents(tonearm.Dataset(out, "train")) == contents(pairs[:4])
    assert contents(tonearm.Dataset(out, "test")) == contents(pairs[4:])


def test_cifar_100_takes_the_fine_label_and_keeps_the_coarse(src, out):
    image = textured(32, 32)
    (src / "train.bin").write_bytes(bytes([11, 87]) + image.transpose(2, 0, 1).tobytes())
    (src / "fine_label_names.txt").write_text("".join(f"fine{n}\r\n" for n in range(100)) + "\n")
    tonearm.pack(src, out, layout="raw")
    data = tonearm.Dataset(out)
    assert contents(data) == contents([(image, 87)])
    assert (data.classes[87], data.column("coarse_label").tolist()) == ("fine87", [11])


def test_cifars_pickles_are_never_read(src, out):
    (src / "data_batch_1").write_bytes(b"\x80\x02}q\x01")
    with pytest.raises(tonearm.TonearmError, match="binary version"):
        tonearm.pack(src, out)


@pytest.mark.parametrize("layout", ["slim", "raw", "scene"])
def test_records_keep_pixels_labels_and_other_features(photo_folder, photos, tmp_path, layout):
    assert len(tonearm.pack(photo_folder, tmp_path / "there", layout=layout, shards=2).shards) == 2
    tonearm.pack(tmp_path / "there", tmp_path / "back", seed=1)
    for packed in (tonearm.Dataset(tmp_path / "there"), tonearm.Dataset(tmp_path / "back")):
        assert packed.classes is None
        packed = packed.subset(np.argsort(packed.column("weight")))
        np.testing.assert_equal(list(packed), list(photos))
        for key in ("image/filename", "pair", "boxes"):
            np.testing.assert_equal(packed.column(key), photos.column(key))


def test_resharding_changes_no_record_and_keeps_splits_and_names(src, tmp_path):
    make_images(src, "train/a/1.jpg", "train/b/2.png", "train/b/3.png", "val/a/4.jpg")
    tonearm.pack(src, tmp_path / "first")
    tonearm.pack(tmp_path / "first", tmp_path / "second", shards=2, gzip=True)
    for split in ("train", "val"):
        before, after = (
            sorted(
                tonearm.read_examples(tmp_path / name, split), key=lambda row: row["image/filename"]
            )
            for name in ("first", "second")
        )
        np.testing.assert_equal(after, before)
    assert tonearm.Dataset(tmp_path / "second", "val").classes == ["a", "b"]


def test_damaged_records_are_all_listed(src, out):
    path = write_records(src / "a.tfrecord", small_rows(6))
    damage_record(path, 1)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(tonearm.TonearmError, match=r"(?s)record 1 .*checksum.*record 5 .*ends"):
        tonearm.pack(src, out)
    with pytest.warns(tonearm.TonearmWarning, match="Left out 2"):
        tonearm.pack(src, out, on_error="skip")
    assert sorted(tonearm.Dataset(out).labels) == [0, 2, 3, 4]


def test_records_are_never_packed_over_themselves(src):
    before = snapshot(write_records(src / "a.tfrecord", small_rows(3)).parent)
    for source in (src, src / "a.tfrecord"):
        with pytest.raises(tonearm.UsageError, match="did not write"):
            tonearm.pack(source, src, overwrite=True)
    assert snapshot(src) == before


def test_a_generator_of_every_kind_of_image(src, out):
    a, b, c = (textured(9, 8, seed=seed) for seed in range(3))
    path = make_images(src, "d.png") / "d.png"
    pairs = [(a, "x"), (to_pillow(b), "y"), (encode(c, "PNG"), "x"), (path, None), (a[..., 0], "w")]
    assert tonearm.pack(iter(pairs), out).classes == ["w", "x", "y"]
    expected = [(a, 1), (b, 2), (c, 1), (image_for("d.png"), -1), (a[..., [0, 0, 0]], 0)]
    assert contents(tonearm.Dataset(out)) == contents(expected)
    assert sorted(path.name for path in (out / ".tonearm").iterdir()) == [
        "manifest.json",
        "train-00000-of-00001.tfrecord.index",
    ]


def test_arrays_zipped_with_numpy_labels(out):
    images, labels = np.stack([textured(6, 6, seed=n) for n in range(3)]), np.uint8([[9], [0], [9]])
    tonearm.pack(zip(images, labels, strict=True), out, layout="raw")
    assert contents(tonearm.Dataset(out)) == contents(zip(images, [9, 0, 9], strict=True))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([(np.zeros((4, 4, 3), complex), 0)], "complex128"),
        ([(np.zeros((3, 8, 8), np.uint8), 0)], r"\(3, 8, 8\)"),
        ([(textured(4, 4), 0.5)], "label.*0.5"),
        ([textured(4, 4)], r"\(image, label\)"),
        ([], "no images"),
    ],
)
def test_a_wrong_pair_is_explained(out, pairs, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.pack(pairs, out)
    assert not out.exists()


def test_real_mnist(out):
    tonearm.pack(shared("data/mnist-idx"), out, layout="raw")
    counts = np.bincount(tonearm.Dataset(out, "test").labels).tolist()
    assert counts == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def test_real_kaggle_cifar(src, out):
    with tarfile.open(shared("data/cifar10-kaggle.tar.xz")) as archive:
        archive.extractall(src, filter="data")
    labels = src / "cifar10-kaggle" / "trainLabels.csv"
    result = tonearm.pack(labels.parent / "train", out, labels=labels)
    rows = [line.split(",") for line in labels.read_text().split()[1:201]]
    assert names_by_file(out) == {f"{number}.png": name for number, name in rows}
    assert len(result.rows_without_image) == 49_800


def test_real_class_folders(out):
    folder = shared("data/ants-bees")
    assert tonearm.pack(folder, out).converted == 1
    for split in ("train", "val"):
        expected = {
            file.name: int(file.parent.name == "bees") for file in folder.glob(f"{split}/*/*")
        }
        assert labels_by_file(out, split) == expected


def test_given_classes_renumber_records_by_name(src, tmp_path, out):
    tonearm.pack(make_images(src, "cat/1.jpg", "dog/2.jpg"), tmp_path / "first")
    tonearm.pack(tmp_path / "first", out, classes=["dog", "cat"])
    assert labels_by_file(out) == {"1.jpg": 1, "2.jpg": 0}


def test_another_label_keeps_the_first_and_takes_none_of_its_names(src, out):
    row = {"image/encoded": encode(textured(4, 4)), "image/class/label": 1, "coarse": 0}
    write_records(src / "a.tfrecord", [row | {"image/class/text": "dog"}])
    (src / "labels.txt").write_text("0:cat\n1:dog")
    assert tonearm.pack(src, out, label="coarse").classes is None
    (packed,) = tonearm.read_examples(out)
    assert (packed["image/class/label"][0], packed["image/class/text"]) == (0, [b""])
    assert (packed["original/image/class/label"][0], packed["original/image/class/text"]) == (
        1,
        [b"dog"],
    )
