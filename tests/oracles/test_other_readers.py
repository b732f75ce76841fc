"""TensorFlow and DALI read what pack writes, pixel for pixel."""

import numpy as np
from PIL import Image

import tonearm
from support.images import encode, textured


def pack_awkward_images(out, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    kinds = [{}, {"progressive": True}, {"exif": exif}]
    kinds += [{"format": format} for format in ("PNG", "GIF", "BMP", "WEBP", "TIFF")]
    files = [encode(textured(21 + n, 30, seed=n), **kind) for n, kind in enumerate(kinds)]
    files += [encode(textured(20, 20, 1)), encode(textured(20, 20, 4), "PNG")]
    tonearm.pack(((file, n) for n, file in enumerate(files)), out, shards=2, **options)


def assert_read_as_we_do(out):
    ours = {str(label): image for image, label in tonearm.Dataset(out, background=None)}
    with np.load(f"{out}.npz") as theirs:
        assert list(theirs) == list(ours)
        for label, image in ours.items():
            np.testing.assert_array_equal(theirs[label][..., :3], image, strict=True)


def test_tf_data_reads_every_layout(tmp_path, tensorflow):
    sets = [(layout, gzip) for layout in ("slim", "raw", "scene") for gzip in (False, True)]
    outs = [tmp_path / f"{layout}-{'GZIP' * gzip}" for layout, gzip in sets]
    for out, (layout, gzip) in zip(outs, sets, strict=True):
        pack_awkward_images(out, layout=layout, gzip=gzip, index=not gzip)
    tensorflow(
        """
        text, number = (tf.io.FixedLenFeature([], kind) for kind in (tf.string, tf.int64))

        def slim(payload):
            spec = {f"image/{k}": text for k in ("encoded", "format", "class/text", "filename")}
            spec |= {f"image/{k}": number for k in ("height", "width", "class/label")}
            row = tf.io.parse_single_example(payload, spec)
            image = tf.io.decode_jpeg(row["image/encoded"], 3, dct_method="INTEGER_ACCURATE")
            size = row["image/height"], row["image/width"], 3
            return tf.reshape(image, size), row["image/class/label"]

        def raw(pixels, *size):
            def parse(payload):
                spec = {pixels: text} | dict.fromkeys([*size, "label"], number)
                row = tf.io.parse_single_example(payload, spec)
                image = tf.io.decode_raw(row[pixels], tf.uint8)
                return tf.reshape(image, [row[key] for key in size]), row["label"]
            return parse

        parsers = {
            "slim": slim,
            "raw": raw("image_raw", "height", "width", "depth"),
            "scene": raw("image", "h", "w", "c"),
        }
        for out in sys.argv[1:]:
            layout, compression = out.rpartition("/")[2].split("-")
            files = sorted(tf.io.gfile.glob(f"{out}/*.tfrecord*"))
            pairs = tf.data.TFRecordDataset(files, compression).map(parsers[layout])
            np.savez(f"{out}.npz", **{str(int(label)): image for image, label in pairs})
        """,
        *outs,
    )
    for out in outs:
        assert_read_as_we_do(out)


def test_dali_reads_every_layout_with_our_index(tmp_path, dali):
    outs = [tmp_path / layout for layout in ("slim", "raw", "scene")]
    for out in outs:
        pack_awkward_images(out, layout=out.name, index=True)
    dali(
        """
        text = tfrecord.FixedLenFeature((), tfrecord.string, "")
        number = tfrecord.FixedLenFeature([], tfrecord.int64, -1)
        keys = {
            "slim": ("image/encoded", "image/class/label"),
            "raw": ("image_raw", "label", "height", "width", "depth"),
            "scene": ("image", "label", "h", "w", "c"),
        }
        for out in map(Path, sys.argv[1:]):
            image, label, *size = keys[out.name]
            shards = sorted(out.glob("*.tfrecord"))

            @pipeline_def(batch_size=10, num_threads=1, device_id=None)
            def pipeline():
                row = fn.readers.tfrecord(
                    path=list(map(str, shards)),
                    index_path=[f"{out}/.tonearm/{shard.name}.idx" for shard in shards],
                    features={image: text} | dict.fromkeys([label, *size], number),
                )
                if not size:
                    return fn.decoders.image(row[image]), row[label]
                shape = fn.cast(fn.stack(*(row[key] for key in size)), dtype=types.INT32)
                return fn.reshape(row[image], shape=shape), row[label]

            images, labels = pipeline().run()
            np.savez(f"{out}.npz", **{str(labels.at(n)): images.at(n) for n in range(10)})
        """,
        *outs,
    )
    for out in outs:
        assert_read_as_we_do(out)
