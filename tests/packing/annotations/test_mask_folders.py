"""A folder of masks, under DeepLab's keys."""

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.annotated import HEIGHT, WIDTH, gray_pixels, records_by_file, write, write_images
from support.images import encode, textured
from support.records import flipped

IDS = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 9, 255]), (HEIGHT, WIDTH))
MASK = "image/segmentation/class/encoded"


def file_of(values, format="PNG", **options):
    return encode(Image.fromarray(values), format, **options)


def with_palette(values, format="PNG", **options):
    image = Image.fromarray(values)
    image.putpalette(np.random.default_rng(1).bytes(768))
    return encode(image, format, **options)


def pack(src, out, mask, name="a.png", **options):
    path = write(src.parent / "masks" / name, mask)
    return tonearm.pack(write_images(src, ["a.jpg"]), out, labels=path.parent, **options)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (file_of(IDS), IDS),
        (file_of(IDS, "TIFF"), IDS),
        (file_of(np.dstack([IDS] * 3)), IDS),
        (file_of(IDS > 1), (IDS > 1).astype(np.uint8)),
        (with_palette(IDS, transparency=0), IDS),
        (with_palette(IDS % 4, bits=2), IDS % 4),
        (with_palette(IDS, "GIF", optimize=False), IDS),
        (file_of(IDS * np.uint16(200)), IDS * np.uint16(200)),
        (file_of(IDS * np.int32(200), "TIFF"), IDS * np.uint16(200)),
    ],
    ids=range(9),
)
def test_any_mask_is_stored_as_a_gray_png_of_its_ids(src, out, mask, expected):
    pack(src, out, mask)
    record = records_by_file(out)["a.jpg"]
    np.testing.assert_array_equal(gray_pixels(record[MASK][0]), expected)
    assert record[MASK][0][24] == 8 * expected.itemsize
    keys = ["encoded", "filename", "format", "height", "width", "channels"]
    assert set(record) == {MASK, "image/segmentation/class/format", *(f"image/{k}" for k in keys)}
    assert [path.name for path in out.glob("[!.]*")] == ["train-00000-of-00001.tfrecord"]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (encode(textured(HEIGHT, WIDTH), "PNG"), "in colour"),
        (file_of(np.dstack([IDS, IDS])), "transparency"),
        (file_of(IDS, "JPEG"), "lossy JPEG"),
        (file_of(IDS, "WEBP"), "lossy WEBP"),
        (file_of(IDS / np.float32(2), "TIFF"), "whole numbers"),
        (file_of(IDS[::2, ::2]), "32x20, but this one is 64x40"),
        (file_of(IDS.T), "may be swapped"),
        (flipped(file_of(IDS), 400), "cannot be decoded"),
    ],
    ids=range(8),
)
def test_a_mask_that_is_not_ids_of_the_image_is_refused(src, out, mask, cause):
    with pytest.raises(tonearm.TonearmError, match=rf"masks/a\.png: .*{cause}"):
        pack(src, out, mask)


@pytest.mark.parametrize("name", ["A.PNG", "a_mask.png", "a.jpg.png", "a_gtFine_labelIds.png"])
def test_the_usual_names_of_masks(src, out, name):
    assert pack(src, out, file_of(IDS), name).splits == {"train": 1}


def test_masks_inside_the_source_are_not_images(src, out):
    write_images(src, ["images/train/a.png", "images/val/a.png"])
    write(src / "masks/train/a.png", file_of(IDS))
    write(src / "masks/val/a.png", file_of(IDS[::-1]))
    write(src / "masks/classes.txt", "0:sky\n1:road\n2:tree\n9:car\n")
    for labels in (src, src / "masks"):
        tonearm.pack(src, out, labels=labels, overwrite=True)
        for split, expected in {"train": IDS, "validation": IDS[::-1]}.items():
            (record,) = records_by_file(out, split).values()
            np.testing.assert_array_equal(gray_pixels(record[MASK][0]), expected)
        assert (out / "labels.txt").read_text() == "0:sky\n1:road\n2:tree\n9:car\n"
    with pytest.raises(tonearm.SchemaError, match="holds masks") as caught:
        tonearm.Dataset(src, "train")
    assert caught.value.suggestions[0] == {"labels": str(src)}


def test_a_value_with_no_name_is_refused(src, out):
    mask = file_of(np.where(IDS == 9, 0, IDS))
    with pytest.raises(tonearm.TonearmError, match=r"a\.png: the value 2 has no class name"):
        pack(src, out, mask, classes=["cat", "dog"])
    pack(src, out, mask, classes=["background", "cat", "dog"], overwrite=True)


@pytest.mark.parametrize(("binary", "value"), [(None, 1), (False, 255)])
def test_masks_of_only_0_and_255_are_two_classes(src, out, binary, value):
    pack(src, out, file_of(np.where(IDS > 1, 255, 0).astype(np.uint8)), binary_masks=binary)
    np.testing.assert_array_equal(tonearm.Dataset(out).sample(0)["mask"], (IDS > 1) * value)


@pytest.mark.parametrize(("stored", "value"), [(255, 1), (3, 3)])
def test_masks_that_are_added_to_empty_ones_say_what_they_hold(src, out, stored, value):
    pack(src, out, file_of(np.zeros_like(IDS)))
    more = src.parent / "more"
    write(more / "images" / "b.png", encode(textured(HEIGHT, WIDTH, seed=9), "PNG"))
    write(more / "masks" / "b.png", file_of(np.uint8(IDS > 1) * np.uint8(stored)))
    tonearm.pack(more / "images", out, labels=more / "masks", append=True)
    np.testing.assert_array_equal(tonearm.Dataset(out).sample(1)["mask"], (IDS > 1) * value)


@pytest.mark.parametrize(
    ("image", "mask"), [("rgb/7.jpg", "semantic/7.png"), ("7_sat.jpg", "7_mask.png")]
)
def test_masks_among_the_images_are_offered_as_labels(src, image, mask):
    write(write_images(src, [image]) / mask, file_of(IDS))
    with pytest.raises(tonearm.SchemaError, match="holds masks") as caught:
        tonearm.Dataset(src)
    data = tonearm.Dataset(src, **caught.value.suggestions[0])
    assert len(data) == 1
    np.testing.assert_array_equal(data.sample(0)["mask"], IDS)
