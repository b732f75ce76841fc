"""Run with TensorFlow's own Python: writes what it gives for inputs that are made here.

One run serves every comparison, since TensorFlow takes seconds to start. The keys of results.npz
are GROUP/CASE/FIELD.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.images import encode, textured, to_pillow

FOLDER = Path(sys.argv[1])
DRAWS = 8000
VGG_MEAN = (123.68, 116.78, 103.94)
RNG = np.random.default_rng(0)
results = {}


def keep(group, case, **fields):
    for field, value in fields.items():
        stored = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
        results[f"{group}/{case}/{field}"] = stored


def resize(image, size):
    return tf.compat.v1.image.resize_bilinear([image], size)[0]


def unit(image):
    return tf.image.convert_image_dtype(image, tf.float32)


def resize_shorter(image, side):
    size = np.float32(image.shape[:2])
    return resize(image, np.rint(size * (np.float32(side) / size.min())).astype(int))


standardize, crop = tf.image.per_image_standardization, tf.image.crop_to_bounding_box
crop_or_pad = tf.image.resize_with_crop_or_pad


def ops():
    for n, size in enumerate([(37, 53), (64, 31), (5, 2)]):
        image = textured(*size, seed=n)
        # Colour ops do not clip, so some values lie outside 0 to 1.
        floats = np.float32(image) / 200 - np.float32(0.1 * (n == 1))
        for to in [(24, 24), (71, 90), (8, 1)]:
            outputs = {
                "tf1": resize(image, to),
                "tf2": tf.image.resize(image, to),
                "crop_or_pad": crop_or_pad(image, *to),
            }
            for name, output in outputs.items():
                keep(name, (n, to), input=image, size=to, output=output)
        for fraction in (0.875, 0.5, 0.33):
            output = tf.image.central_crop(image, fraction)
            keep("central_crop", (n, fraction), input=image, amount=fraction, output=output)
        keep("standardize", n, input=image, output=standardize(image))
        keep("flip", n, input=image, output=tf.image.flip_left_right(image))
        amounts = {"brightness": (-0.3, 0.2), "contrast": (0.2, 1.8)}
        for name, some in (amounts | {"saturation": (0.5, 1.5), "hue": (-0.2, 0.15)}).items():
            for amount in some:
                output = getattr(tf.image, f"adjust_{name}")(floats, amount)
                keep(name, (n, amount), input=floats, amount=amount, output=output)
    flat = np.full((9, 9, 3), 7, np.uint8)
    keep("standardize", "flat", input=flat, output=standardize(flat))
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    keep("unit", "levels", input=levels, output=unit(levels))


def evaluation():
    for size in [(375, 500), (333, 251), (90, 700)]:
        file = encode(textured(*size))
        for dct, method in {"fast": "", "accurate": "INTEGER_ACCURATE"}.items():
            image = tf.io.decode_jpeg(file, 3, dct_method=method)
            outputs = {
                "inception_eval": resize(tf.image.central_crop(unit(image), 0.875), (299, 299)),
                "vgg_eval": crop_or_pad(resize_shorter(image, 256), 224, 224) - VGG_MEAN,
                "scene": resize(standardize(image), (120, 120)),
            }
            outputs["inception_eval"] = (outputs["inception_eval"] - 0.5) * 2
            for name, output in outputs.items():
                keep(name, (size, dct), encoded=file, dct=dct, output=output)
        keep("display", size, encoded=file, output=resize(tf.io.decode_jpeg(file, 3), (40, 40)))
    for size in [(32, 32), (29, 37)]:
        image = textured(*size)
        output = standardize(crop_or_pad(image, 32, 32))
        keep("cifar_eval", size, encoded=encode(image, "PNG"), output=output)
        keep("cifar_raw", size, input=image, output=unit(image) - 0.5)


def training():
    """Each whole pipeline, with values such as it might draw."""
    for n in range(4):
        small, photo = textured(32, 32, seed=n), textured(150, 200, seed=n)
        flip = tf.image.flip_left_right if n % 2 else tf.identity
        drawn = {"flip": n % 2, "offset": RNG.integers(0, 9, 2), "side": RNG.integers(256, 513)}
        drawn |= {"brightness": RNG.uniform(-63, 63), "contrast": RNG.uniform(0.2, 1.8)}

        def jittered(image, flip=flip, drawn=drawn):
            brighter = tf.image.adjust_brightness(flip(image), drawn["brightness"])
            return standardize(tf.image.adjust_contrast(brighter, drawn["contrast"]))

        window = crop(crop_or_pad(np.float32(small), 40, 40), *drawn["offset"], 32, 32)
        keep("cifar_train", n, input=small, output=jittered(window), **drawn)
        keep("cifar_raw_train", n, input=small, output=jittered(unit(small) - 0.5), **drawn)
        window = crop(resize_shorter(photo, drawn["side"]), *drawn["offset"], 40, 40)
        keep("vgg_train", n, input=photo, output=flip(window) - VGG_MEAN, **drawn)

        drawn |= {"brightness": RNG.uniform(-32, 32), "saturation": RNG.uniform(0.5, 1.5)}
        box = [*drawn["offset"], *RNG.integers(30, 140, 2)]
        image = flip(resize(crop(unit(photo), *box), (40, 40)))
        image = tf.image.adjust_brightness(image, drawn["brightness"] / 255)
        image = tf.clip_by_value(tf.image.adjust_saturation(image, drawn["saturation"]), 0, 1)
        keep("inception_train", n, input=photo, box=box, output=(image - 0.5) * 2, **drawn)


def repeated(draw):
    return tf.function(lambda: tf.map_fn(lambda _: draw(), tf.zeros(DRAWS)), autograph=False)()


def draws():
    tf.random.set_seed(0)
    for size in [(375, 500), (32, 32), (40, 600)]:

        def box(size=size):
            corner, extent, _ = tf.image.sample_distorted_bounding_box(
                (*size, 3), [[[0.0, 0, 1, 1]]], 1, 0.1, (0.75, 1.33), (0.05, 1), 100
            )
            return tf.cast(tf.concat([corner[:2], extent[:2]], 0), tf.float32)

        keep("boxes", size, size=size, output=repeated(box))

    # Each image shows the value that was drawn for it.
    places = tf.constant(np.float32(np.indices((40, 40)).transpose(1, 2, 0)))
    pair, pink = tf.constant([[[-1.0], [1.0]]]), tf.constant([[[1.0, 0.5, 0.5]]])
    cyan = tf.constant([[[0.0, 1.0, 1.0]]])
    shown = {
        "top": lambda: tf.image.random_crop(places, (32, 32, 2))[0, 0, 0],
        "left": lambda: tf.image.random_crop(places, (32, 32, 2))[0, 0, 1],
        "flip": lambda: tf.image.random_flip_left_right(pair)[0, 0, 0] / 2 + 0.5,
        "brightness": lambda: tf.image.random_brightness(pair, 63)[0, 0, 0] + 1,
        "slight_brightness": lambda: tf.image.random_brightness(pair, 32)[0, 0, 0] + 1,
        "contrast": lambda: tf.image.random_contrast(pair, 0.2, 1.8)[0, 1, 0],
        "saturation": lambda: 2 - 2 * tf.image.random_saturation(pink, 0.5, 1.5)[0, 0, 1],
        "hue": lambda: tf.image.rgb_to_hsv(tf.image.random_hue(cyan, 0.2))[0, 0, 0] - 0.5,
        "side": lambda: tf.cast(tf.random.uniform([], 256, 513, tf.int32), tf.float32),
    }
    values = repeated(lambda: tf.stack([draw() for draw in shown.values()]))
    keep("draws", "all", **dict(zip(shown, values.numpy().T, strict=True)))


def decoding():
    image = to_pillow(textured(45, 67))
    deep = textured(45, 67, 4).astype(np.uint16) * 256 + textured(45, 67, 4, seed=1)
    files = [
        *(encode(image, subsampling=kind, quality=90) for kind in (0, 1, 2)),
        *(encode(image, **{option: 1}) for option in ("progressive", "restart_marker_blocks")),
        encode(textured(200, 300)),
        encode(image.convert("L")),
        encode(Image.frombytes("CMYK", (67, 45), textured(45, 67, 4).tobytes())),
        *(encode(textured(45, 67, bands), "PNG") for bands in (1, 2, 3, 4)),
        *(tf.io.encode_png(deep[..., :bands]).numpy() for bands in (1, 2, 3, 4)),
        *(encode(image.quantize(2**bits), "PNG", bits=bits, transparency=1) for bits in (1, 4, 8)),
        encode(image.convert("1"), "PNG"),
    ]
    for n, file in enumerate(files):
        accurate = tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")
        keep("decoding", n, encoded=file, fast=tf.io.decode_jpeg(file, 3), accurate=accurate)


def example_of(row):
    def feature(value):
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list={"value": [value]})
        return tf.train.Feature(int64_list={"value": [value]})

    return tf.train.Example(features={"feature": {k: feature(v) for k, v in row.items()}})


def records():
    """The classic layouts, and TensorFlow's own wrappers."""
    images = [textured(32, 32, seed=n) for n in range(6)]
    sides = {"h": 32, "w": 32, "c": 3}
    layouts = {
        "scene-": lambda p: {"image": p.tobytes()} | sides,
        "cifar-ZLIB": lambda p: {"image_raw": p.tobytes()},
        "slim-GZIP": lambda p: {"image/encoded": tf.io.encode_png(p).numpy()},
        "tensor-": lambda p: {"image": tf.io.serialize_tensor(p).numpy()},
        "base64-": lambda p: {"image": tf.io.encode_base64(p.tobytes()).numpy()} | sides,
    }
    for name, row_of in layouts.items():
        key = "image/class/label" if "slim" in name else "label"
        with tf.io.TFRecordWriter(str(FOLDER / name), name.partition("-")[2]) as writer:
            for n, image in enumerate(images):
                writer.write(example_of(row_of(image) | {key: n}).SerializeToString())
        keep("records", name, images=images)


def rewriting():
    """Parses the files that tonearm's Writer left here, and writes their records again."""
    kinds = {"ints": tf.int64, "floats": tf.float32, "bytes": tf.string}
    spec = {key: tf.io.VarLenFeature(kind) for key, kind in kinds.items()}
    for name, compression in {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}.items():
        with tf.io.TFRecordWriter(str(FOLDER / f"theirs-{name}"), compression) as writer:
            rows = []
            for payload in tf.data.TFRecordDataset(str(FOLDER / f"ours-{name}"), compression):
                parsed = tf.io.parse_single_example(payload, spec)
                rows.append({key: parsed[key].values.numpy().tolist() for key in kinds})
                example = tf.train.Example.FromString(payload.numpy())
                writer.write(example.SerializeToString(deterministic=True))
        keep("rewriting", name, rows=repr(rows))


for step in (ops, evaluation, training, draws, decoding, records, rewriting):
    step()
np.savez(FOLDER / "results.npz", **results)
