"""Packing records again loses nothing, or is refused."""

import io

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.images import encode, textured
from support.packing import class_folders, make_images, names_by_file, snapshot
from support.records import write_records
from tonearm import _native

MASK = np.kron(np.random.default_rng(0).integers(0, 4, (5, 4)) * 60, np.ones((16, 16)))
MASK = MASK.astype(np.uint8)


def row(number=0, **features):
    image = encode(textured(80, 64, seed=number))
    return {"image/encoded": image, "image/class/label": number % 2, "n": number} | features


def repacked(src, out, features, **options):
    write_records(src / "a.tfrecord", [row(**features)])
    tonearm.pack(src, out, **options)
    (record,) = tonearm.read_examples(out)
    return record


def opened(data):
    return Image.open(io.BytesIO(data))


@pytest.fixture
def records(src):
    write_records(src / "val.tfrecord", [row(n) for n in range(8)])
    (src / "labels.txt").write_text("0:cat\n1:dog\n")
    return src


def test_a_dataset_is_packed_as_its_path_is(records, tmp_path):
    tonearm.pack(records, tmp_path / "path")
    assert tonearm.pack(tonearm.Dataset(records), tmp_path / "data").splits == {"validation": 8}
    assert snapshot(tmp_path / "data") == snapshot(tmp_path / "path")


def test_a_subset_keeps_its_own_records_and_repeats(records, out):
    tonearm.pack(tonearm.Dataset(records).subset([7, 2, 5, 2, 0]).subset([0, 1, 3, 4]), out)
    packed = list(tonearm.read_examples(out))
    assert sorted(record["n"][0] for record in packed) == [0, 2, 2, 7]
    for record in packed:
        expected = row(int(record["n"][0]))
        assert record["image/encoded"] == [expected["image/encoded"]]
        assert record["image/class/label"][0] == expected["image/class/label"]


def test_repeats_are_held_out_together(records, out):
    tonearm.pack(tonearm.Dataset(records).subset([*range(8)] * 3), out, val_fraction=0.5)
    train, val = (set(tonearm.Dataset(out, split).column("n")) for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (4, 4, set())


def test_a_subclass_is_packed_as_what_it_yields(records, out):
    class Cropped(tonearm.Dataset):
        def __getitem__(self, position):
            image, label = super().__getitem__(position)
            return image[:9], label

    tonearm.pack(Cropped(records), out)
    assert tonearm.Dataset(out)[0][0].shape == (9, 64, 3)


def test_a_dataset_is_never_packed_over_itself(records, out):
    tonearm.pack(records, out)
    with pytest.raises(tonearm.UsageError, match="part of the source"):
        tonearm.pack(tonearm.Dataset(out), out, overwrite=True)


def test_splits_that_number_their_classes_differently_are_joined_by_name(src, out):
    for split, names in {"train": ["cat", "dog"], "val": ["dog", "ant"]}.items():
        (src / split).mkdir()
        write_records(src / split / "a.tfrecord", [row(n, truth=names[n]) for n in range(2)])
        (src / split / "labels.txt").write_text(f"0:{names[0]}\n1:{names[1]}\n")
    assert sorted(tonearm.pack(src, out).classes) == ["ant", "cat", "dog"]
    for split in ("train", "val"):
        data = tonearm.Dataset(out, split)
        assert [data.classes[label].encode() for label in data.labels] == data.column("truth")


def test_sets_that_number_their_classes_differently_are_joined_by_name(tmp_path, out):
    tonearm.pack(make_images(tmp_path / "a", "cat/cat.jpg", "dog/dog.jpg"), tmp_path / "one")
    tonearm.pack(make_images(tmp_path / "b", "dog/dog2.jpg", "emu/emu.jpg"), tmp_path / "two")
    tonearm.pack([tmp_path / "one", tmp_path / "two"], out)
    expected = {"cat.jpg": "cat", "dog.jpg": "dog", "dog2.jpg": "dog", "emu.jpg": "emu"}
    assert names_by_file(out) == expected


def test_a_lone_objects_class_is_kept(src, out):
    features = {"image/object/class/label": [2], "image/object/bbox/xmin": [0.25]}
    write_records(src / "a.tfrecord", [{"image/encoded": row()["image/encoded"], **features}])
    tonearm.pack(src, out)
    (record,) = tonearm.read_examples(out)
    assert {key: list(record[key]) for key in features} == features


@pytest.mark.parametrize("layout", ["slim", "raw", "scene"])
def test_features_in_a_layouts_way_are_set_aside(src, out, layout):
    features = {"image/height": 500, "c": 9, "H": 2, "depth": 7, "label": 5, "original/c": 4}
    record = repacked(src, out, features | {"image": b"note"}, layout=layout)
    kept = {(key.replace("original/", ""), values[0]) for key, values in record.items()}
    assert {*features.items(), ("image", b"note"), ("c", 4)} - kept == {("original/c", 4)}
    np.testing.assert_equal(tonearm.Dataset(out)[0], tonearm.Dataset(src)[0])


@pytest.mark.parametrize("layout", ["slim", "raw"])
def test_the_chosen_image_is_the_one_that_reads_back(src, out, layout):
    other = textured(20, 24, seed=5)
    record = repacked(src, out, {"side": encode(other, "PNG")}, image="side", layout=layout)
    assert record["original/image/encoded"] == [row()["image/encoded"]]
    np.testing.assert_equal(tonearm.Dataset(out)[0][0], other)


def test_a_fourth_raw_band_is_kept(src, out):
    pixels = np.dstack([textured(20, 24), textured(20, 24, 1, seed=1)])
    features = {"image_raw": pixels.tobytes(), "height": 20, "width": 24, "depth": 4, "label": 0}
    tonearm.pack(write_records(src / "a.tfrecord", [features]), out)
    np.testing.assert_equal(tonearm.Dataset(out)[0][0], pixels)


@pytest.mark.parametrize("layout", ["slim", "raw"])
def test_annotations_shrink_with_the_image(src, out, layout):
    palette = Image.fromarray(MASK).convert("P")
    features = {
        "gray": encode(Image.fromarray(MASK), "PNG"),
        "image/object/mask": [encode(palette, "PNG")] * 2,
        "depth_map": encode(Image.fromarray(MASK.astype(np.uint16) * 200), "PNG"),
        "mask/raw": MASK.tobytes(),
        "sharp": encode(textured(160, 128), "PNG"),
    }
    numbers = {
        "mask/height": ([80], [20]),
        "image/object/bbox/xmin": ([8.0, 1.0], [2.0, 0.25]),
        "image/object/bbox/label": ([40, 44], [40, 44]),
        "image/object/area": ([160.0], [10.0]),
        "fractions/bbox": ([0.25, 0.5, 0.75, 1.0], [0.25, 0.5, 0.75, 1.0]),
        "boxes": ([4, 8, 40, 60], [1, 2, 10, 15]),
        "landmarks/nose_y": ([40, -1], [10, -1]),
        "weight": ([40.0], [40.0]),
    }
    features |= {key: before for key, (before, _) in numbers.items()}
    record = repacked(src, out, features, max_side=20, layout=layout)
    small = MASK[2::4, 2::4]
    assert tonearm.Dataset(out)[0][0].shape == (20, 16, 3)
    np.testing.assert_equal(np.asarray(opened(record["gray"][0])), small)
    np.testing.assert_equal(np.asarray(opened(record["depth_map"][0])), small.astype(int) * 200)
    second = opened(record["image/object/mask"][1])
    assert second.mode == "P"
    np.testing.assert_equal(np.asarray(second), np.asarray(palette)[2::4, 2::4])
    assert record["mask/raw"] == [small.tobytes()]
    assert opened(record["sharp"][0]).size == (32, 40)
    for key, (_, after) in numbers.items():
        assert record[key].tolist() == after, key


@pytest.mark.parametrize(
    "features",
    [
        {"keypoints": [10.0, 20.0, 2.0]},
        {"x": 30, "y": 12},
        {"bbox": [100, 200, 900, 950]},
        {"segmentation": b"3 12 40 7"},
        {"second": textured(80, 64).tobytes()},
        {"mask": encode(textured(9, 64), "PNG")},
        {"low": encode(textured(10, 8), "PNG")},
    ],
    ids=lambda features: next(iter(features)),
)
def test_what_cannot_be_shrunk_is_refused_and_never_skipped(src, out, features):
    with pytest.raises(tonearm.TonearmError, match=f"record 0.*'{next(iter(features))}'.*max_side"):
        repacked(src, out, features, max_side=20, on_error="skip")
    assert not out.exists()


def test_lack_of_memory_names_the_image_and_is_never_skipped(src, out, monkeypatch):
    large, examine = (class_folders(src, 20) / "dog/dog7.jpg").read_bytes(), _native.examine

    def short_of_memory(files):
        if large in files:
            raise MemoryError
        return examine(files)

    monkeypatch.setattr(_native, "examine", short_of_memory)
    with pytest.raises(tonearm.TonearmError, match=r"dog7\.jpg: there is not enough memory"):
        tonearm.pack(src, out, on_error="skip")


def test_a_temporary_file_left_by_a_kill_does_not_occupy_the_output(src, out):
    out.mkdir()
    (out / ".a.tfrecord.0123456789ab.tmp").write_bytes(b"half")
    assert tonearm.pack(class_folders(src, 1), out).splits == {"train": 3}


def test_a_link_that_leads_in_a_circle_is_a_lost_image(src, out):
    make_images(src, "a [1]/1.jpg", "b/2.jpg")
    for name in ("loop.jpg", "loop"):
        (src / "b" / name).symlink_to(name)
    with pytest.warns(tonearm.TonearmWarning, match="loop.jpg"):
        result = tonearm.pack(src, out, on_error="skip")
    assert (result.splits, result.other_files) == ({"train": 2}, ["b/loop"])
