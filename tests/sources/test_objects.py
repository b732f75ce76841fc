"""The user's own object as a source."""

import collections
import io
import itertools
import time

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.containers import CLASSES, files_in, some_photos, write_container
from support.images import encode, pillow_pixels, textured
from support.records import record_offsets, write_records
from support.shared import shared

PHOTOS = some_photos(9, side=16)
PIXELS = textured(12, 20)


class Made:
    def __init__(self, make, count=9):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, position):
        return self.make(position)


def test_the_forms_of_an_item(tmp_path):
    (path := tmp_path / "a.png").write_bytes(file := encode(PIXELS, "PNG"))
    named = collections.namedtuple("named", "label image")
    images = [file, bytearray(file), PIXELS, Image.fromarray(PIXELS), path]
    images += [{"bytes": file, "path": None}, {"bytes": None, "path": str(path)}]
    images += [np.asfortranarray(PIXELS), PIXELS.transpose(2, 0, 1)]
    for image in images:
        items = [
            (image, np.int8(2)),
            {"img": image, "label": 2},
            named(2, image),
            [image, {"label": 2}],
        ]
        for item in items:
            pixels, label = tonearm.Dataset([item] * 2)[1]
            np.testing.assert_array_equal(pixels, PIXELS)
            assert label == 2
    np.testing.assert_array_equal(tonearm.Dataset(np.stack([PIXELS] * 2))[1][0], PIXELS)
    with pytest.raises(tonearm.UsageError, match=r"Item 0 of the source is \(1, 2, 3\)"):
        tonearm.Dataset([(1, 2, 3)])


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "LA", "1", "CMYK", "I;16", "F"])
def test_a_pillow_image_gives_what_its_file_would(mode):
    image = Image.fromarray(textured(12, 20, 4)).convert(mode if mode[0] not in "IF" else "L")
    image = image.convert(mode)
    file = encode(image, "TIFF" if mode in ("CMYK", "F") else "PNG")
    np.testing.assert_array_equal(
        tonearm.Dataset([(image, 0)])[0][0], tonearm.Dataset([(file, 0)])[0][0]
    )


def test_a_pillow_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    file = encode(PIXELS, exif=exif)
    data = tonearm.Dataset(Made(lambda n: (Image.open(io.BytesIO(file)), 0)))
    np.testing.assert_array_equal(data[0][0], np.rot90(pillow_pixels(file), -1))


def test_torchvisions_datasets_name_their_classes(tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    theirs = datasets.ImageFolder(write_container("folder", tmp_path, {"all": PHOTOS}) / "all")
    ours = tonearm.Dataset(theirs)
    assert (ours.classes, ours.labels.tolist()) == (CLASSES, theirs.targets)
    np.testing.assert_array_equal(ours[4][0], theirs[4][0])


def test_arrays_are_targets():
    mask, boxes = textured(12, 20, 1)[:, :, 0] // 100, np.float32([[1, 2, 9, 8]])
    item = {"image": PIXELS, "mask": mask, "boxes": boxes, "ids": np.array([3])}
    targets = {"mask": tonearm.targets.Mask("mask")}
    targets["objects"] = tonearm.targets.Objects("boxes", "ids", format="xyxy")
    data = tonearm.Dataset([item] * 3, targets=targets)
    _, (flipped,), (objects,) = next(
        iter(tonearm.Loader(data, 1, "flip(1)", fields=("image", *targets)))
    )
    np.testing.assert_array_equal(flipped, mask[:, ::-1])
    assert (objects["boxes"].tolist(), objects["labels"].tolist()) == ([[11, 2, 19, 8]], [3])


def test_torchvisions_boxes_are_offered_as_objects():
    def make(n):
        boxes, labels = np.float32([[1, 2, 9, 8], [10, 3, 19, 11]])[: n % 3], np.arange(n % 3) + 1
        return PIXELS, {"boxes": boxes, "labels": labels, "area": np.ones(n % 3)}

    def load(**options):
        return next(iter(tonearm.Loader(tonearm.Dataset(Made(make), **options), 3, fields=fields)))

    fields = ("objects",)
    with pytest.raises(tonearm.UsageError, match="may hold") as caught:
        load()
    offer = str(caught.value).partition("targets=")[2]
    offered = eval(offer, {"targets": tonearm.targets})
    assert offered == {"objects": tonearm.targets.Objects("boxes", "labels")}
    with pytest.raises(tonearm.SchemaError, match="format") as caught:
        load(targets=offered)
    (objects,) = load(**caught.value.suggestions[0])
    assert [one["labels"].tolist() for one in objects] == [[], [1], [1, 2]]
    assert objects[1]["boxes"].tolist() == [[1, 2, 9, 8]]


def test_threads_take_turns_with_the_object():
    inside = []

    def fetch(n):
        inside.append(n)
        time.sleep(0.001)
        return PHOTOS[inside.pop(0) if len(inside) == 1 else None].file, n

    batches = tonearm.Loader(tonearm.Dataset(Made(fetch)), 3, "resize(8)", threads=4)
    assert [n for _, labels in batches for n in labels] == list(range(9))


def test_a_missing_image_is_a_bad_record_and_the_objects_own_error_is_not():
    is_open = []

    def fetch(n):
        if n == 7 and is_open:
            raise KeyError("no such key")
        return None if n == 2 else PHOTOS[n].file, n

    data = tonearm.Dataset(Made(fetch))
    with pytest.raises(tonearm.RecordError, match="The Made: item 2: it has no image"):
        data[2]
    is_open.append(True)
    with pytest.raises(KeyError, match="item 7"):
        list(tonearm.Loader(data.subset(range(3, 9)), 3, "resize(8)", on_error="skip"))


def test_an_object_that_augments_can_still_be_resumed():
    rng = np.random.default_rng(0)
    first, second = (
        tonearm.Loader(tonearm.Dataset(Made(lambda n: (rng.permutation(PIXELS), n))), 3)
        for _ in range(2)
    )
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert next(iter(second))[1].tolist() == [3, 4, 5]


def test_array_record(tmp_path):
    module = pytest.importorskip("array_record.python.array_record_module")
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    rows = ({"image": photo.file, "label": photo.label} for photo in PHOTOS)
    framed = write_records(tmp_path / "a.tfrecord", rows).read_bytes()
    writer = module.ArrayRecordWriter(str(tmp_path / "a.array_record"), "group_size:1")
    for start, stop in itertools.pairwise(record_offsets(framed)):
        writer.write(framed[start + 12 : stop - 4])
    writer.close()
    data = tonearm.Dataset(ArrayRecordDataSource([tmp_path / "a.array_record"]))
    assert files_in(data, "image") == [photo.file for photo in PHOTOS]
    assert data.labels.tolist() == [photo.label for photo in PHOTOS]


def test_an_array_record_set_of_tensorflow_datasets():
    sources = pytest.importorskip("array_record.python.array_record_data_source")
    folder = shared("data/tfds/arr/1.0.0")
    records = sources.ArrayRecordDataSource(sorted(folder.glob("*-train.array_record-*")))
    data = tonearm.Dataset(records, classes=folder / "label.labels.txt")
    assert len(data) == len(records)
    assert data.classes == (folder / "label.labels.txt").read_text().split()
    np.testing.assert_array_equal(data[0][0], pillow_pixels(data.column("image")[0]))


def test_what_gives_no_items_is_not_taken_for_a_list_of_paths(tmp_path):
    pa = pytest.importorskip("pyarrow")
    with pytest.raises(tonearm.UsageError, match="'train' is a str"):
        tonearm.Dataset({"train": str(tmp_path)})
    with pytest.raises(tonearm.UsageError, match="indexed by column"):
        tonearm.Dataset(pa.table({"image": [encode(PIXELS)]}))


def test_declared_splits_are_not_merged(tmp_path):
    pa, parquet = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
    table = pa.table({"image": [encode(PIXELS)]})
    splits = dict.fromkeys(["train", "val", "validation"], table.to_pylist())
    for name in splits:
        parquet.write_table(table, tmp_path / f"{name}-00000-of-00001.parquet")
    for source in (splits, tmp_path):
        with pytest.raises(tonearm.UsageError, match="'val' and 'validation'"):
            tonearm.Dataset(source, "val")
    assert len(tonearm.Dataset(tmp_path / "val-*")) == 1
