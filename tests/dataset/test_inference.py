"""Records of unknown schema give the right pixels and labels, or say what settles the doubt."""

import base64
import hashlib
import json
import warnings

import numpy as np
import pytest

import tonearm
from support import reference
from support.images import encode, textured
from support.records import small_rows, write_records
from support.shared import shared
from tonearm import _native

IMAGES = [reference.resize(textured(12, 16, seed=seed), 24, 32, 1) for seed in range(12)]
PNG = encode(IMAGES[0], "PNG")


def field(number, body):
    length, size = b"", len(body)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + body


def tensor(array):
    kind = {"float32": 1, "int32": 3, "uint8": 4, "int64": 9}[array.dtype.name]
    shape = b"".join(field(2, bytes([8, length])) for length in array.shape)
    return bytes([8, kind]) + field(2, shape) + field(4, array.tobytes())


def opened(folder, rows):
    """The dataset, and what it warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = tonearm.Dataset(write_records(folder / "a.tfrecord", rows))
    return data, " ".join(str(warning.message) for warning in caught)


def chw(image):
    return image.transpose(2, 0, 1)


SIZE = {"rows": 24, "cols": 32}


@pytest.mark.parametrize(
    ("store", "said"),
    [
        (lambda p: {"anything": encode(p, "PNG"), "mask": PNG}, ""),
        (lambda p: {"b": base64.b64encode(encode(p, "BMP"))}, ""),
        (lambda p: {"b": base64.urlsafe_b64encode(p.tobytes())} | SIZE, ""),
        (lambda p: {"t": b"\x08\x07\x12\x00" + field(8, encode(p, "PNG"))}, ""),
        (lambda p: {"t": tensor(p)}, ""),
        (lambda p: {"t": tensor(np.float32(chw(p))[None])}, ""),
        (lambda p: {"data": chw(p).tobytes(), "shape": [3, 24, 32]}, ""),
        (lambda p: {"data": p.tobytes(), "image/shape": [24, 32, 3]}, ""),
        (lambda p: {"x": np.float32(p)} | SIZE, ""),
        (lambda p: {"x": p} | SIZE, ""),
        (lambda p: {"x": np.int16(p).tobytes(), "depth": 3} | SIZE, 'dtype="int16"'),
        (lambda p: {"x": np.float32(p).tobytes()} | SIZE, 'dtype="float32"'),
        (
            lambda p: {"x": np.float64(chw(p)).tobytes()} | SIZE,
            'dtype="float64", pixel_order="CHW"',
        ),
        (lambda p: {"x": p.tobytes()}, 'shape=(24, 32, 3), dtype="uint8", pixel_order="HWC"'),
        (lambda p: {"x": chw(p).tobytes()}, 'shape=(24, 32, 3), dtype="uint8", pixel_order="CHW"'),
        (lambda p: {"x": np.float32(p).tobytes()}, 'shape=(24, 32, 3), dtype="float32"'),
        (lambda p: {"x": np.int16(p).tobytes()}, 'shape=(24, 32, 3), dtype="int16"'),
        (lambda p: {"x": np.float32(p)}, "shape=(24, 32, 3)"),
    ],
)
def test_pixels_in_every_form(tmp_path, store, said):
    data, warned = opened(tmp_path, (store(photo) | {"label": 1} for photo in IMAGES))
    assert said in warned
    assert bool(said) == bool(warned)
    np.testing.assert_array_equal([image for image, _ in data], IMAGES)


def test_float16_is_never_taken_for_integers(tmp_path):
    rows = [{"image": np.float16(image / 255).tobytes(), "depth": 3} | SIZE for image in IMAGES]
    with pytest.raises(tonearm.UsageError, match=r'(?s)"float16".*"int16"'):
        opened(tmp_path, rows)
    data = tonearm.Dataset(tmp_path, dtype="float16")
    np.testing.assert_array_equal(data[0][0], np.float16(IMAGES[0] / 255))


def test_noise_has_no_shape_and_lists_the_candidates(tmp_path):
    rng = np.random.default_rng(0)
    with pytest.raises(tonearm.UsageError, match=r'shape=\(64, 64, 3\), dtype="uint8"'):
        opened(tmp_path, ({"image": rng.bytes(12_288)} for _ in range(9)))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(28, 28), (32, 32), (64, 64), (48, 96), (120, 90)])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_real_photos_with_no_shape_are_never_misread(tmp_path, channels, size, dtype):
    from PIL import Image

    files = sorted(shared("data/imagenet-sample").iterdir())[size[0] :: 40]
    mode = "L" if channels == 1 else "RGB"
    photos = [np.atleast_3d(Image.open(f).convert(mode).resize(size[::-1])) for f in files]
    for axes in ((0, 1, 2), (2, 0, 1))[: 1 + (channels > 1)]:
        rows = ({"image": photo.astype(dtype).transpose(axes).tobytes()} for photo in photos)
        data, _ = opened(tmp_path, rows)
        np.testing.assert_array_equal(data[1][0], np.broadcast_to(photos[1], (*size, 3)))


@pytest.mark.parametrize(
    "store",
    [
        lambda n: {"digit_class": float(n)},
        lambda n: {"label": str(n)},
        lambda n: {"label": f"{n}.0"},
        lambda n: {"species": n, "n_classes": 4, "is_labeled": 1},
        lambda n: {"x": 5, "y": 9, "label_index": n},
        lambda n: {"label_raw": bytes([n])},
        lambda n: {"label": np.int64(n).tobytes()},
        lambda n: {"label": np.float32(n).tobytes()},
        lambda n: {"label": tensor(np.int32([n]))},
        lambda n: {"label": np.eye(4, dtype=int)[n]},
        lambda n: {"label": np.eye(4)[n]},
        lambda n: {"label": np.eye(4, dtype=np.uint8)[n].tobytes()},
        lambda n: {"label": np.eye(4)[n].tobytes()},
        lambda n: {"label": "abcd"[n]},
        lambda n: {"image/object/class/label": [n], "image/object/class/text": ["abcd"[n]]},
        lambda n: {"class_index": n, "class_name": "abcd"[n]},
    ],
)
def test_labels_in_every_form(tmp_path, store):
    data, warned = opened(tmp_path, ({"image": PNG} | store(n) for n in (2, 0, 3, 1)))
    assert (data.labels.tolist(), data[0][1], warned) == ([2, 0, 3, 1], 2, "")


@pytest.mark.parametrize(
    "labels", [[[1, 2], [3], [4, 5]], [[1, 1, 0], [0, 1, 0], [1, 0, 1]], [0.5, 0.25, 1.5]]
)
def test_what_is_not_one_label_opens_unlabelled_and_says_so(tmp_path, labels):
    data, warned = opened(tmp_path, ({"image": PNG, "label": label} for label in labels))
    assert data.labels.tolist() == [-1] * 3
    assert "feature:label" in warned
    with pytest.raises(tonearm.UsageError, match="label=False"):
        tonearm.Dataset(tmp_path, label="label")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mylabels.txt", "a\nb\nc\n"),
        ("label.labels.txt", "0\na\nb\nc\n"),
        (
            "x_label_map.pbtxt",
            "".join(f"item {{\n name: '{c}'\n id: {n}\n}}\n" for n, c in enumerate("abc", 1)),
        ),
        (
            "features.json",
            json.dumps({"features": {"label": {"classLabel": {"names": list("0abc")}}}}),
        ),
        ("unrelated.txt", "x\ny\nz\n"),
    ],
)
def test_class_names_from_side_files_or_the_records(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    rows = ({"image": PNG, "label": n, "image/class/text": "0abc"[n]} for n in (2, 1))
    assert opened(tmp_path, rows)[0].classes == list("0ab" if "unrelated" in name else "0abc")


def test_tfds_gives_the_number_of_classes(tmp_path):
    described = {"featuresDict": {"features": {"label": {"classLabel": {"numClasses": "10"}}}}}
    (tmp_path / "features.json").write_text(json.dumps(described))
    data, _ = opened(tmp_path, small_rows(3))
    assert (data.classes, data.num_classes) == (None, 10)


def test_shards_that_disagree(tmp_path):
    for side in (8, 16):
        rows = (
            {"data": chw(textured(side, side, seed=n)).tobytes(), "shape": [3, side, side]}
            for n in range(5)
        )
        write_records(tmp_path / f"r{side}.tfrecords", rows)
    with pytest.warns(tonearm.TonearmWarning, match="16x16 in r16.tfrecords, 8x8"):
        tonearm.Dataset(tmp_path)
    write_records(tmp_path / "s.tfrecords", [{"fare": 1.5}])
    with pytest.raises(tonearm.UsageError, match=r"s\.tfrecords has no 'data'"):
        tonearm.Dataset(tmp_path)


SEQUENCE = field(
    2, field(1, field(1, b"steps") + field(2, field(1, field(3, field(1, b"\x07"))) * 2))
)
EVENT = b"\x09" + bytes(8) + field(3, b"brain.Event:2")


@pytest.mark.parametrize(
    ("payload", "message", "shown"),
    [
        (SEQUENCE, "SequenceExample", {"steps": [[7], [7]]}),
        (EVENT, "TensorBoard", {"payload": [EVENT]}),
        (b"This is the first record", "plain text", {"payload": [b"This is the first record"]}),
        (_native.build_example([(b"fare", 3)]), "table", {"fare": [3]}),
        (
            _native.build_example([(b"image", b"/data/cat.jpg")]),
            "paths",
            {"image": [b"/data/cat.jpg"]},
        ),
        (_native.build_example([(b"frames", [PNG, PNG])]), "2 values", {"frames": [PNG, PNG]}),
        (_native.build_example([(b"image/encoded", b"")]), "empty", {"image/encoded": [b""]}),
    ],
    ids=["sequence", "events", "text", "table", "paths", "video", "empty"],
)
@pytest.mark.filterwarnings("ignore:.*under 'payload'")
def test_what_is_not_an_image_set_is_named_and_still_readable(tmp_path, payload, message, shown):
    (tmp_path / "a").write_bytes(_native.frame(payload) * 2)
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.Dataset(tmp_path)
    np.testing.assert_equal(list(tonearm.read_examples(tmp_path)), [shown] * 2)


@pytest.mark.parametrize("name", ["train", "a.tfrecord"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    )
    for source in (tmp_path, tmp_path / name):
        for read in (tonearm.Dataset, lambda source: list(tonearm.read_examples(source))):
            with pytest.raises(tonearm.TonearmError, match="git lfs pull"):
                read(source)


def test_a_notebook_shows_images_and_names_as_text(tmp_path):
    page = opened(tmp_path, [{"image": PNG, "label": "<b>"}] * 2)[0]._repr_html_()
    assert (page.count("data:image/png"), page.count("&lt;b&gt;"), page.count("<b>")) == (2, 3, 0)


@pytest.mark.filterwarnings("ignore::tonearm.TonearmWarning")
def test_other_peoples_sets_read_as_tensorflow_reads_them():
    descriptions = sorted(shared("data/wild").glob("*/expected.json"))
    assert descriptions
    for description in descriptions:
        expected = json.loads(description.read_text())
        for name, facts in expected["files"].items():
            if not facts.get("first_images") or "rlds" in description.parent.name:
                assert (description.parent / name).is_file()
                with pytest.raises(tonearm.TonearmError):
                    tonearm.Dataset(description.parent / name)
                continue
            data = tonearm.Dataset(description.parent / name)
            assert len(data) == facts["record_count"], description
            for first in facts["first_images"]:
                image, label = data[first["index"]]
                levels = (image + 0.5) * 255 if "0.5" in expected["image"]["to_uint8"] else image
                pixels = np.rint(levels[:, :, : first["shape"][2]]).astype(np.uint8)
                assert hashlib.sha256(pixels.tobytes()).hexdigest() == first["sha256"], description
                several = "chess" in str(description) or not isinstance(first["label"], int)
                assert label == (-1 if several else first["label"]), description


def test_sixteen_bits_are_not_taken_for_pairs_of_bytes(tmp_path):
    sparse = [np.where(image[..., 0] > 170, image[..., 0], 0) for image in IMAGES]
    with pytest.raises(tonearm.UsageError, match=r'shape=\(24, 32, 1\), dtype="int16"'):
        opened(tmp_path, ({"image": np.int16(image > 0).tobytes()} for image in sparse))


def test_an_empty_file_beside_one_split_needs_no_choice(tmp_path):
    write_records(tmp_path / "validation-00000-of-00001", small_rows(2))
    (tmp_path / "discarded-data-00000-of-00001").touch()
    assert len(tonearm.Dataset(tmp_path)) == 2


def test_a_size_stored_as_width_and_height_is_noticed(tmp_path):
    data, warned = opened(tmp_path, ({"image": p.tobytes(), "size": [32, 24]} for p in IMAGES))
    assert "swapped" in warned
    np.testing.assert_array_equal(data[0][0], IMAGES[0])


def test_raw_pixels_are_preferred_to_an_encoded_mask(tmp_path):
    data, _ = opened(tmp_path, ({"data": p.tobytes(), "mask": PNG} | SIZE for p in IMAGES))
    np.testing.assert_array_equal(data[5][0], IMAGES[5])


def test_bytes_and_floats_under_one_key_are_refused(tmp_path):
    grays = [p[..., 0] for p in IMAGES] + [np.float32(p[..., 0]) for p in IMAGES[:4]]
    with pytest.raises(tonearm.UsageError, match="others float32"):
        opened(tmp_path, ({"image": gray.tobytes()} | SIZE for gray in grays))


@pytest.mark.parametrize(
    "text", ["a\nb\nc\n", "b\nb\na\na\nc\nc\n", "0.jpg 0\n1.jpg 1\n2.jpg 2\n", "0:x\n1:c\n2:a\n3:b"]
)
def test_a_names_file_never_overrides_the_records_own_text(tmp_path, text):
    (tmp_path / "labels.txt").write_text(text)
    data, _ = opened(
        tmp_path, ({"image": PNG, "label": n, "class_name": "cab"[n]} for n in range(3))
    )
    with pytest.warns(tonearm.TonearmWarning, match="is ignored"):
        assert data.classes == ["c", "a", "b"]
