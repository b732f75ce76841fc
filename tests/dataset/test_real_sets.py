"""Other people's records open rightly, at once or with the first suggestion."""

import hashlib
import io
import json

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.shared import shared
from support.suggestions import names_of, suggested

# Some of these sets are a few shards of a longer series.
pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*(shards are here|is empty. If a copy):tonearm.TonearmWarning"
)

AT_ONCE = [
    *("base64-gzip-tfrecorder", "imagenet-fake", "inception-fruit", "jpeg-in-image-raw"),
    *("od-roboflow-chess", "raw-bgr-flowers", "raw-bytelabel-telugu", "raw-chw-stylegan"),
    *("raw-cifar-uint8", "slim-flowers", "slim-mixed-formats", "tensor-fashion", "tfds-mnist"),
]
SUGGESTED = {
    "floatlist-mnist": {"shape": (28, 28, 1)},
    "raw-cifar-float32": {"shape": (32, 32, 3), "dtype": "float32"},
    "raw-int16-captcha": {"dtype": "int16"},
}
NO_IMAGES = {
    "lfs-pointer-dali-idx": "git lfs pull",
    "od-empty-image": "it is empty",
    "paths-not-images": "hold paths",
    "sequence-example": "SequenceExample",
    "tabular-gzip-taxi": "a table",
    "tensorboard-events": "TensorBoard events",
    "text-payload-gzip": "plain text",
    "tfds-rlds-episodes": "frames of a video",
    "zlib-genomics": "No image was found",
}


def wild(name):
    folder = shared(f"data/wild/{name}")
    return folder, json.loads((folder / "expected.json").read_text())


def test_every_wild_set_is_covered():
    names = {path.parent.name for path in shared("data/wild").glob("*/expected.json")}
    assert names == {*AT_ONCE, *SUGGESTED, *NO_IMAGES}


@pytest.mark.parametrize("name", [*AT_ONCE, *SUGGESTED])
def test_wild_sets_read_as_tensorflow_reads_them(name):
    folder, expected = wild(name)
    for file, facts in expected["files"].items():
        if name in SUGGESTED:
            with pytest.raises(tonearm.SchemaError) as caught:
                tonearm.Dataset(folder / file)
            assert caught.value.suggestions[0] == SUGGESTED[name]
        data = tonearm.Dataset(folder / file, **SUGGESTED.get(name, {}))
        assert len(data) == facts["record_count"]
        assert tonearm.Schema.from_dict(data.schema.to_dict()) == data.schema
        for first in facts["first_images"]:
            image, label = data[first["index"]]
            levels = (image + 0.5) * 255 if "0.5" in expected["image"]["to_uint8"] else image
            pixels = np.rint(levels[:, :, : first["shape"][2]]).astype(np.uint8)
            assert hashlib.sha256(pixels.tobytes()).hexdigest() == first["sha256"]
            has_several = "chess" in name or not isinstance(first["label"], int)
            assert label == (-1 if has_several else first["label"])


@pytest.mark.parametrize("name", NO_IMAGES)
def test_wild_sets_without_images_say_what_they_hold(name):
    folder, expected = wild(name)
    with pytest.raises(tonearm.TonearmError, match=NO_IMAGES[name]):
        tonearm.Dataset(folder / next(iter(expected["files"])))


@pytest.mark.parametrize("name", ["inception-fruit", "imagenet-fake/validation*"])
def test_class_names_agree_with_the_records_text(name):
    data = tonearm.Dataset(shared("data/wild") / name)
    named = zip(data.labels, names_of(data), data.column("image/class/text"), strict=True)
    assert all(ours == text.decode() for label, ours, text in named if label)


def annotated(name):
    folder = shared(f"data/annotated/records/{name}")
    return folder, next(iter(tonearm.read_examples(folder)))


def decoded(file, mode=None):
    return np.asarray(
        Image.open(io.BytesIO(file)).convert(mode) if mode else Image.open(io.BytesIO(file))
    )


@pytest.mark.parametrize(
    "name", ["raccoon", "one-multibox", "coco-text-only", "string-labels", "png-masks-fields"]
)
def test_detection_sets(name):
    folder, stored = annotated(f"od-{name}")
    data = suggested(folder, "scale of 2")[0] if "masks" in name else tonearm.Dataset(folder)
    sample, classes = data.sample(0), data.targets["objects"].classes
    image = decoded(*stored["image/encoded"], "RGB")
    np.testing.assert_array_equal(sample["image"], image)
    edges = [stored[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")]
    boxes = np.stack(edges, axis=1) * np.tile(image.shape[1::-1], 2)
    np.testing.assert_allclose(sample["objects"]["boxes"], boxes, atol=1e-3)
    texts = stored.get("image/object/class/text") or stored["image/object/class/label"]
    assert [classes[label].encode() for label in sample["objects"]["labels"]] == texts
    assert set(data.labels) == {-1}


@pytest.mark.parametrize("name", ["deeplab-voc", "deeplab-palette"])
def test_segmentation_sets(name):
    folder, stored = annotated(name)
    sample = (data := tonearm.Dataset(folder)).sample(0)
    np.testing.assert_array_equal(sample["image"], decoded(*stored["image/encoded"], "RGB"))
    mask = decoded(*stored["image/segmentation/class/encoded"])
    np.testing.assert_array_equal(sample["mask"], mask)
    assert set(data.labels) == {-1}


def test_raw_sets_with_masks_pairs_and_many_bands():
    folder, stored = annotated("raw-mask-voc")
    sample = tonearm.Dataset(folder).sample(0)
    assert [sample["image"].tobytes()] == stored["image_raw"]
    assert [sample["mask"].tobytes()] == stored["mask_raw"]
    assert sample["mask"].shape == (*stored["height"], *stored["width"])

    folder, stored = annotated("six-channel-deepvariant")
    image, label = tonearm.Dataset(folder)[0]
    assert (image.shape, [label]) == ((100, 221, 6), stored["label"].tolist())
    assert [image.tobytes()] == stored["image/encoded"]

    folder, stored = annotated("pair-superres")
    image, label = suggested(folder, "shape", lambda data: data[0])[0][0]
    assert (image.shape, [image[..., 0].tobytes()], label) == ((28, 28, 3), stored["img_raw"], -1)

    folder, stored = annotated("earth-engine-8-bands")
    image, _ = suggested(folder, "Several features")[0][0]
    assert image.shape == (256, 256, 8)
    np.testing.assert_array_equal(image[..., 4], stored["nir_before"].reshape(256, 256))


def test_a_set_of_landmarks_has_no_labels():
    folder, stored = annotated("landmarks-ibug")
    data = tonearm.Dataset(folder)
    np.testing.assert_array_equal(data[0][0], decoded(*stored["image/encoded"], "RGB"))
    assert set(data.labels) == {-1}


def test_sets_that_tfds_wrote():
    root = shared("data/tfds")
    assert len(suggested(root / "hyph", "test, test-hard, train, train-noisy")) == 4
    for name in ("slash", "nested", "two/1.0.0"):
        assert tonearm.Dataset(root / name).classes == ["cat", "dog", "eel"]
    stored = next(iter(tonearm.read_examples(root / "nested")))["objects/bbox"].reshape(-1, 4)
    boxes = tonearm.Dataset(root / "nested").sample(0)["objects"]["boxes"]
    np.testing.assert_allclose(boxes, stored[:, [1, 0, 3, 2]] * 16, atol=1e-4)
    with pytest.raises(tonearm.UsageError, match=r"of one set: 1\.0\.0, 2\.0\.0"):
        tonearm.Dataset(root / "two")
    with pytest.raises(tonearm.TonearmError, match="is an ArrayRecord"):
        tonearm.Dataset(root / "arr")
