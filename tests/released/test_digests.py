"""The same seed keeps giving the same batches.

`fixtures/digests.json` holds what each op gave for `fixtures/digests.tfrecord` when it was
released. An entry changes only when a wrong result is corrected. A new op or preset adds one.
"""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.packing import snapshot
from support.records import write_records
from tonearm import ops
from tonearm._loading import order
from tonearm._recipes.op import eval_recipe_of
from tonearm._recipes.presets import PRESETS
from tonearm._recipes.text import OPS, to_ops, to_text
from tonearm._training.trainer import balanced_order

FIXTURES = Path(__file__).parents[1] / "fixtures"
PINNED = json.loads((FIXTURES / "digests.json").read_text())
SEED = 20

RECIPES = [
    "imagenet_train(32)",
    "imagenet_eval(32, 36)",
    "inception_train(31)",
    "inception_eval(31)",
    "vgg_train(32)",
    "vgg_eval(32, 36)",
    "cifar_train",
    "cifar_eval",
    "cifar_raw_train",
    "cifar_raw",
    "scene(24)",
    "unit",
    "affine(20, (0.1, 0.2), (0.8, 1.2), 10, shear_y=5, fill=(1, 2, 3))",
    "affine((5, 5), method='nearest')",
    "brightness(30)",
    "brightness(5, 25)",
    "center_crop((31, 70))",
    "central_crop(0.7)",
    "color_jitter(0.4, 0.3, (0.5, 0.9), 0.1, p=0.8)",
    "contrast(0.5)",
    "contrast(1.1, 1.7) | clip",
    "contrast(0.5) | clip(20, 200)",
    "crop((20, 24), top=3, left=5)",
    "crop_or_pad((70, 31))",
    "decode(dct='fast')",
    "decode(exif=True) | random_crop(24)",
    "decode(reduce=True) | random_resized_crop(8)",
    "distorted_box((0.2, 0.9), (0.5, 2), 0.3)",
    "flip",
    "flip(1) | flip | flip",
    "gaussian_blur(7, p=0.7)",
    "gaussian_blur(5, 1.5)",
    "grayscale(0.5)",
    "grayscale",
    "hue(0.2)",
    "normalize",
    "normalize(120, 60, white=255) | random_erasing(value='random')",
    "pad_crop(padding=3)",
    "pad_crop(30) | random_crop(24) | pad_crop((20, 22), 2)",
    "quarter_turns",
    "quarter_turns(1)",
    "rand_augment",
    "rand_augment(4, 7, magnitude_std=2, method='nearest', fill=9)",
    "rand_augment(3, 20, policy='torchvision')",
    "random_erasing(0.8, value=7)",
    "random_resized_crop(24, (0.3, 1), method='bicubic')",
    "random_resized_crop(24, method='tf2') | random_crop(20)",
    "resize((20, 28))",
    "resize(70, 'bicubic')",
    "resize(21, 'tf1')",
    "resize(21, 'tf2')",
    "resize_shorter((20, 40))",
    "rotate(30) | rotate((-10, 40), method='nearest', fill=99, p=0.5) | affine(10)",
    "saturation(0.6)",
    "solarize(100, p=0.5)",
    "solarize",
    "standardize | flatten",
    "trivial_augment | trivial_augment(method='nearest', fill=(9, 8, 7))",
    "value_range(-1, 1, source=(10, 200)) | brightness(0.2) | clip",
    "vertical_flip | flip",
    # Added since the first release.
    "detection_train((30, 50), 60)",
    "detection_eval(30, 40)",
    "segmentation_train(32)",
    "segmentation_eval(32)",
    "ssd_eval(24)",
    "letterbox((30, 40), fill=114)",
    "pad_to(60, fill=(1, 2, 3))",
    "resize_longer((20, 90), 'nearest')",
    "scale_jitter(40)",
    "zoom_out(fill=9)",
    "cover((20, 30), 'random')",
    "hsv_jitter(0.1)",
    "yolo_eval(32)",
]
# These need objects.
OBJECT_RECIPES = ["ssd_train(24)", "iou_crop | rotate(20) | flip"]
PARTNER_RECIPES = ["yolo_train(32)", "mosaic(32, p=0.7) | copy_paste | mixup(p=0.5)"]
# These need batches of one size.
BATCH_RECIPES = [
    "resize(16) | mixup",
    "resize(16) | cutmix",
    "resize(16) | normalize | mixup(0.8, p=0.6) | cutmix(p=0.9)",
    "resize(16) | unit | cutmix | cast('float16')",
    "resize(16) | contrast(0.3) | cast('uint8')",
]


def add_noise(image, rng):
    return image ^ rng.integers(0, 4, image.shape, dtype=np.uint8)


LOADERS = {
    "views": {"recipe": {"a": "imagenet_train(16)", "b": "imagenet_train(16)", "c": "scene(8)"}},
    "functions": {"recipe": ["flip", ops.Apply(add_noise), "random_crop(16) | flip"] * 2},
    "display": {"recipe": "inception_train(16)", "fields": ("display", "image", "index")},
    "one-hot and planar": {"recipe": "cifar_train", "one_hot": True, "channels_last": False},
    "repeats": {"recipe": "imagenet_train(16)", "order": lambda epoch: [epoch, 3, 3, 5, 3, 5]},
    "second rank": {"recipe": "imagenet_train(16)", "rank": 1, "world_size": 2},
    "blocks": {"recipe": "imagenet_train(16)", "shuffle": "blocks"},
    "buckets": {"recipe": "cover(crop='random')", "buckets": [(8, 8), (8, 12), (12, 8)]},
    "epoch length": {"recipe": "imagenet_train(16)", "epoch_length": 17},
}


def digest(arrays):
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()[:24]


def two_epochs(data, batch_size, recipe=None, **options):
    loader = tonearm.Loader(data, batch_size, recipe, **{"shuffle": True, "seed": SEED} | options)
    return digest(array for _ in range(2) for batch in loader for array in batch)


def check(name, value):
    assert value == PINNED.get(name), f"{json.dumps(name)}: {json.dumps(value)}"


@pytest.fixture(scope="module")
def images():
    return tonearm.Dataset(FIXTURES / "digests.tfrecord")


def test_every_op_and_preset_is_pinned():
    recipes = [*RECIPES, *BATCH_RECIPES, *OBJECT_RECIPES, *PARTNER_RECIPES]
    used = set(re.findall(r"\| (\w+)", " | ".join(["", *recipes])))
    assert {*OPS, *PRESETS} - used == set()


@pytest.mark.parametrize("recipe", RECIPES + BATCH_RECIPES)
def test_recipes(images, recipe):
    check(recipe, two_epochs(images, 5 if recipe in BATCH_RECIPES else 1, recipe))


@pytest.mark.parametrize("recipe", RECIPES + BATCH_RECIPES)
def test_eval_recipes(recipe):
    check(f"eval form of {recipe}", to_text(eval_recipe_of(to_ops(recipe))))


@pytest.mark.parametrize("recipe", ["random_resized_crop(16) | rand_augment", "cifar_train"])
def test_gray(recipe):
    gray = tonearm.Dataset(FIXTURES / "digests.tfrecord", channels=1)
    check(f"gray {recipe}", two_epochs(gray, 5, recipe))


@pytest.mark.parametrize("recipe", OBJECT_RECIPES + PARTNER_RECIPES)
def test_targets(tmp_path, recipe):
    boxes = {"boxes": [0.1, 0.2, 0.6, 0.7, 0.5, 0.4, 0.9, 1.0]}
    rows = [example | boxes for example in tonearm.read_examples(FIXTURES / "digests.tfrecord")]
    targets = {"objects": tonearm.targets.Objects("boxes", format="xyxy")}
    data = tonearm.Dataset(write_records(tmp_path / "a.tfrecord", rows), targets=targets)
    most = 2 if recipe in OBJECT_RECIPES else 32
    loader = tonearm.Loader(
        data, 4, recipe, seed=SEED, fields=("image", "objects"), pad=8, max_objects=most
    )
    check(recipe, digest(a for images, objects in loader for a in (images, *objects.values())))


@pytest.mark.parametrize("name", LOADERS)
def test_loaders(images, name):
    check(name, two_epochs(images, 5, **LOADERS[name]))


def test_a_mix(images):
    parts = tonearm.concat([images, images.subset(range(5)), images])
    check("mix", two_epochs(parts, 5, "imagenet_train(16)", mix=[1, 2.5, 0.3]))


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("world_size", [1, 3])
def test_shuffles(tmp_path, monkeypatch, shuffle, world_size):
    monkeypatch.setattr(order, "_BLOCK_BYTES", 2000)
    rows = [{"image_raw": bytes(range(48)), "height": 4, "width": 4, "label": 0}] * 3000
    data = tonearm.Dataset(write_records(tmp_path / "a.tfrecord", rows), pixel_order="HWC")
    options = {"rank": world_size - 1, "world_size": world_size, "fields": ("index",)}
    check(f"shuffle={shuffle} of {world_size}", two_epochs(data, 64, shuffle=shuffle, **options))


def test_the_balanced_order():
    labels = np.arange(300) ** 2 % 7
    check("balanced", digest(map(balanced_order(labels, SEED), range(3))))


@pytest.mark.parametrize("layout", ["slim", "raw", "scene"])
@pytest.mark.parametrize("source", ["folders", "records"])
def test_packed_sets(tmp_path, source, layout):
    records = FIXTURES / "digests.tfrecord"
    for example in tonearm.read_examples(records):
        folder = tmp_path / "folders" / example["image/class/text"][0].decode()
        folder.mkdir(parents=True, exist_ok=True)
        # Turning an image upright would encode it again, in a way that depends on Pillow.
        if b"Exif" not in example["image/encoded"][0]:
            (folder / example["image/filename"][0].decode()).write_bytes(*example["image/encoded"])
    options = {"layout": layout, "shards": 2, "val_fraction": 0.3, "seed": SEED}
    tonearm.pack(records if source == "records" else tmp_path / source, tmp_path / "out", **options)
    files = {
        name: digest([np.frombuffer(content, np.uint8)])
        for name, content in snapshot(tmp_path / "out").items()
        if not name.startswith(".")
    }
    check(f"{source} packed as {layout}", files)
