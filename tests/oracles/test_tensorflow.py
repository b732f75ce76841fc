import json

import numpy as np

import tonearm
from support.batches import images_of
from support.images import encode, textured
from support.records import dataset_of, write_records


def test_tensorflow_reads_what_the_writer_writes_and_writes_the_same(tmp_path, tensorflow):
    rows = [
        {"ints": [0, -1, 2**63 - 1], "floats": [1.5, -2.25], "bytes": ["é", b"\0" * 300]},
        {"ints": np.empty(0, int), "floats": [], "bytes": [b""]},
        {},
    ]
    for compression in ("none", "gzip", "zlib"):
        write_records(tmp_path / compression, rows, compression=compression)
    printed = tensorflow(
        """
        kinds = {"ints": tf.int64, "floats": tf.float32, "bytes": tf.string}
        spec = {key: tf.io.VarLenFeature(kind) for key, kind in kinds.items()}
        for name, compression in {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}.items():
            payloads = list(tf.data.TFRecordDataset(f"{sys.argv[1]}/{name}", compression))
            rows = [tf.io.parse_single_example(payload, spec) for payload in payloads]
            plain = [{k: v.values.numpy().tolist() for k, v in row.items()} for row in rows]
            print(json.dumps(plain, default=bytes.decode))
            with tf.io.TFRecordWriter(f"{sys.argv[1]}/theirs-{name}", compression) as writer:
                for payload in payloads:
                    example = tf.train.Example.FromString(payload.numpy())
                    writer.write(example.SerializeToString(deterministic=True))
        """,
        tmp_path,
    )
    expected = [
        {"ints": [0, -1, 2**63 - 1], "floats": [1.5, -2.25], "bytes": ["é", "\0" * 300]},
        {"ints": [], "floats": [], "bytes": [""]},
        {"ints": [], "floats": [], "bytes": []},
    ]
    assert list(map(json.loads, printed.splitlines())) == [expected] * 3
    assert (tmp_path / "theirs-none").read_bytes() == (tmp_path / "none").read_bytes()
    for name in ("theirs-gzip", "theirs-zlib"):
        np.testing.assert_equal(
            list(tonearm.read_examples(tmp_path / name)),
            list(tonearm.read_examples(tmp_path / "none")),
        )


def test_presets_match_tensorflow_on_photo_sized_images(tmp_path, tensorflow):
    sizes = [(375, 500), (333, 251), (90, 700)]
    data = dataset_of(tmp_path, [encode(textured(*size)) for size in sizes])
    tensorflow(
        """
        resize = tf.compat.v1.image.resize_bilinear
        results = {"inception_eval": [], "vgg_eval": [], "decode('fast') | scene": []}
        spec = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
        for payload in tf.data.TFRecordDataset(f"{sys.argv[1]}/images.tfrecord"):
            image = tf.io.decode_jpeg(tf.io.parse_single_example(payload, spec)["image/encoded"], 3)
            middle = tf.image.central_crop(tf.image.convert_image_dtype(image, tf.float32), 0.875)
            size = np.float32(image.shape[:2])
            scaled = resize([image], np.rint(size * (np.float32(256) / size.min())).astype(int))[0]
            for outputs, output in zip(results.values(), [
                (resize([middle], (299, 299))[0] - 0.5) * 2,
                tf.image.resize_with_crop_or_pad(scaled, 224, 224) - (123.68, 116.78, 103.94),
                resize([tf.image.per_image_standardization(image)], (120, 120))[0],
            ]):
                outputs.append(output.numpy())
        np.savez(f"{sys.argv[1]}/expected.npz", **results)
        """,
        tmp_path,
    )
    with np.load(tmp_path / "expected.npz") as expected:
        for recipe, tolerance in zip(expected, [1e-5, 1e-3, 1e-5], strict=True):
            np.testing.assert_allclose(
                images_of(data, recipe), expected[recipe], atol=tolerance, rtol=0
            )
