"""Each usual way of storing an image or a label is read, and what holds no image is named."""

import base64
import json

import numpy as np
import pytest

import tonearm
from support import reference
from support.images import encode, textured
from support.records import small_rows, write_records
from support.suggestions import suggested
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
    return tonearm.Dataset(write_records(folder / "a.tfrecord", rows))


def chw(image):
    return image.transpose(2, 0, 1)


SIZE = {"rows": 24, "cols": 32}


@pytest.mark.parametrize(
    ("store", "problem"),
    [
        (lambda p: {"anything": encode(p, "PNG"), "mask": PNG}, None),
        (lambda p: {"b": base64.b64encode(encode(p, "BMP"))}, None),
        (lambda p: {"b": base64.urlsafe_b64encode(p.tobytes())} | SIZE, None),
        (lambda p: {"t": b"\x08\x07\x12\x00" + field(8, encode(p, "PNG"))}, None),
        (lambda p: {"t": tensor(p)}, None),
        (lambda p: {"t": tensor(np.float32(chw(p))[None])}, None),
        (lambda p: {"data": chw(p).tobytes(), "shape": [3, 24, 32]}, None),
        (lambda p: {"data": p.tobytes(), "image/shape": [24, 32, 3]}, None),
        (lambda p: {"x": np.float32(p)} | SIZE, None),
        (lambda p: {"x": p} | SIZE, None),
        (lambda p: {"x": np.int16(p).tobytes(), "dtype": "int16"} | SIZE, None),
        (lambda p: {"x": np.int16(p).tobytes(), "depth": 3} | SIZE, "their type"),
        (lambda p: {"x": np.float64(chw(p)).tobytes()} | SIZE, "their type"),
        (lambda p: {"x": p.tobytes()}, "If x holds raw pixels"),
        (lambda p: {"x": chw(p).tobytes()}, "If x holds raw pixels"),
        (lambda p: {"x": np.int16(p).tobytes()}, "If x holds raw pixels"),
        (lambda p: {"x": np.float32(p)}, "If x holds raw pixels"),
    ],
)
def test_pixels_in_every_form(tmp_path, store, problem):
    path = write_records(tmp_path / "a", (store(photo) | {"label": 1} for photo in IMAGES))
    data = suggested(path, problem)[0] if problem else tonearm.Dataset(path)
    np.testing.assert_array_equal([image for image, _ in data], IMAGES)
    again = tonearm.Dataset(path, schema=data.schema.to_dict())
    np.testing.assert_array_equal(again[3][0], IMAGES[3])


def test_noise_has_no_shape_and_lists_the_candidates(tmp_path):
    rng = np.random.default_rng(0)
    with pytest.raises(tonearm.UsageError, match=r"shape=\(64, 64, 3\)"):
        opened(tmp_path, ({"image": rng.bytes(12_288)} for _ in range(9)))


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
    data = opened(tmp_path, ({"image": PNG} | store(n) for n in (2, 0, 3, 1)))
    for one in (data, tonearm.Dataset(tmp_path, schema=data.schema.to_dict())):
        assert (one.labels.tolist(), one[0][1]) == ([2, 0, 3, 1], 2)


@pytest.mark.parametrize(
    "labels", [[[1, 2], [3], [4, 5]], [[1, 1, 0], [0, 1, 0], [1, 0, 1]], [0.5, 0.25, 1.5]]
)
def test_what_is_not_one_label_stops_only_those_who_ask_for_labels(tmp_path, labels):
    assert opened(tmp_path, ({"image": PNG, "label": label} for label in labels))[0][1] == -1
    (data,) = suggested(tmp_path, "feature:label")
    assert data.labels.tolist() == [-1] * 3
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
    assert opened(tmp_path, rows).classes == list("0ab" if "unrelated" in name else "0abc")


def test_tfds_gives_the_number_of_classes(tmp_path):
    described = {"featuresDict": {"features": {"label": {"classLabel": {"numClasses": "10"}}}}}
    (tmp_path / "features.json").write_text(json.dumps(described))
    data = opened(tmp_path, small_rows(3))
    assert (data.classes, data.num_classes) == (None, 10)


def test_shards_with_their_images_under_different_keys_are_refused(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"image": PNG}] * 500)
    write_records(tmp_path / "b.tfrecord", [{"mask": PNG}])
    with pytest.raises(tonearm.UsageError, match="some have no 'image'"):
        tonearm.Dataset(tmp_path, on_error="skip")


def test_stylegans_resolutions_are_splits(tmp_path):
    for power in (3, 4):
        image = textured(2**power, 2**power)
        row = {"data": chw(image).tobytes(), "shape": chw(image).shape}
        write_records(tmp_path / f"faces-r0{power}.tfrecords", [row] * 3)
    large, small = suggested(tmp_path, "several splits")
    np.testing.assert_array_equal(large[0][0], image)
    assert (len(large), small[0][0].shape) == (3, (8, 8, 3))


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
    page = opened(tmp_path, [{"image": PNG, "label": "<b>"}] * 2)._repr_html_()
    assert (page.count("data:image/png"), page.count("&lt;b&gt;"), page.count("<b>")) == (2, 3, 0)


def test_sixteen_bits_are_not_taken_for_pairs_of_bytes(tmp_path):
    sparse = [np.where(image[..., 0] > 170, image[..., 0], 0) for image in IMAGES]
    with pytest.raises(tonearm.UsageError, match=r'shape=\(24, 32, 1\), dtype="int16"'):
        opened(tmp_path, ({"image": np.int16(image > 0).tobytes()} for image in sparse))


def test_an_empty_file_beside_one_split_needs_no_choice(tmp_path):
    write_records(tmp_path / "validation-00000-of-00001", small_rows(2))
    (tmp_path / "discarded-data-00000-of-00001").touch()
    assert len(tonearm.Dataset(tmp_path)) == 2
