"""Parquet and Arrow, with pyarrow and `datasets` as the oracles."""

import datetime
import decimal
import json

import cramjam
import numpy as np
import pytest

import tonearm
from support.containers import (
    CLASSES,
    files_in,
    hugging_face,
    some_photos,
    survivors,
    table_of,
    write_parquet,
)
from support.images import encode, pillow_pixels, textured
from support.records import flipped
from support.shared import shared
from support.suggestions import suggested
from tonearm import _extras, _native
from tonearm.targets import MultiLabel, Objects

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

PHOTOS = some_photos(24)
FILES = [photo.file for photo in PHOTOS]


def write_arrow(path, table, opener=pa.ipc.new_stream, rows=7, **options):
    with opener(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return path


@pytest.fixture(params=["parquet", "arrow"])
def write(request, tmp_path):
    path = tmp_path / f"set.{request.param}"
    if request.param == "arrow":
        return lambda table: write_arrow(path, table)
    return lambda table: write_parquet(path, table, row_group_size=7)


def described(table, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return table.replace_schema_metadata(metadata)


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


SMALL_PAGES = {"data_page_size": 30_000, "write_batch_size": 2}
IN_PLACE = [
    {},
    {"compression": "none"},
    {"use_dictionary": False},
    {"use_dictionary": False, "compression": "none", **SMALL_PAGES},
    {"dictionary_pagesize_limit": 40_000, **SMALL_PAGES},
    {"data_page_version": "2.0", "use_dictionary": False, **SMALL_PAGES},
    {"data_page_version": "2.0", "write_page_checksum": True},
    {"version": "1.0", "row_group_size": 5, "store_schema": False},
]
COPIED = [
    {"compression": "gzip"},
    {"use_dictionary": False, "column_encoding": {"image.bytes": "DELTA_LENGTH_BYTE_ARRAY"}},
]


@pytest.mark.parametrize("options", IN_PLACE + COPIED)
def test_every_way_that_pyarrow_writes(tmp_path, cache, options):
    """With repeats, which share a dictionary's entry, and with files that do compress."""
    bitmaps = [encode(textured(150, 150, seed=n) // 128, "BMP") for n in range(3)]
    files = [*FILES, *bitmaps, *FILES[::5], *[FILES[3]] * 20]
    table = pa.table({"image": [{"bytes": file, "path": None} for file in files]})
    path = write_parquet(tmp_path / "a.parquet", table, **options)
    for _ in range(2):
        assert files_in(tonearm.Dataset(path), "image") == files
    assert bool(list(cache.glob("*.records"))) == (options in COPIED)


@pytest.mark.parametrize(
    ("kind", "options", "is_copied"),
    [
        (pa.binary(), {}, False),
        (pa.large_binary(), {"opener": pa.ipc.new_file}, False),
        (pa.binary(), {"opener": pa.ipc.new_file, "compression": "lz4"}, True),
        (pa.binary_view(), {}, True),
    ],
)
def test_every_way_that_arrow_is_written(tmp_path, cache, kind, options, is_copied):
    schema = pa.schema([pa.field("photo", kind, nullable=False)])
    path = write_arrow(tmp_path / "set", pa.table({"photo": FILES}, schema), **options)
    assert files_in(tonearm.Dataset(path), "photo") == FILES
    assert bool(list(cache.glob("*.records"))) == is_copied


def test_a_required_column_has_no_levels(tmp_path):
    schema = pa.schema([pa.field("photo", pa.binary(), nullable=False)])
    path = write_parquet(tmp_path / "a.parquet", pa.table({"photo": FILES}, schema))
    assert files_in(tonearm.Dataset(path), "photo") == FILES


def test_a_file_that_pandas_wrote():
    path = shared("data/containers/train-00000-of-00001.parquet")
    rows, data = pq.read_table(path).to_pylist(), tonearm.Dataset(path)
    assert files_in(data, "image") == [row["image"]["bytes"] for row in rows]
    assert [data.sample(n)["caption"] for n in range(49)] == [row["text"] for row in rows]


def test_a_snappy_range_is_little_more_than_its_value():
    page = b"".join(FILES * 3)
    stops = np.cumsum(list(map(len, FILES * 3)), dtype=np.uint32)
    starts = np.append(np.uint32(0), stops[:-1])
    ranges = _native.snappy_ranges(bytes(cramjam.snappy.compress_raw(page)), starts, stops)
    assert len(page) > 10 * 2**16 > 10 * ranges[2::3].max() > 0


def test_a_snappy_page_with_no_fresh_start_is_copied(tmp_path, cache, monkeypatch):
    """No writer at hand makes one, so a lower limit stands in for it."""
    monkeypatch.setattr("tonearm._sources.parquet._MAX_BYTES_SKIPPED", 100)
    data = tonearm.Dataset(write_parquet(tmp_path / "a.parquet", table_of(PHOTOS)))
    assert files_in(data, "image") == FILES
    assert list(cache.glob("*.records"))


def test_a_copy_needs_room(tmp_path, cache, monkeypatch):
    path = write_parquet(tmp_path / "a.parquet", table_of(PHOTOS), compression="zstd")
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", "20 kB")
    with pytest.raises(tonearm.TonearmError, match=r"(?s)compressed with ZSTD.*CACHE_LIMIT"):
        tonearm.Dataset(path)


def test_columns_of_every_type_are_features(write):
    columns = {
        "small": (pa.array([1, None, 3], pa.uint8()), [[1], [], [3]]),
        "flag": ([True, False, True], [1, 0, 1]),
        "score": ([0.5, 1.5, 2], [0.5, 1.5, 2]),
        "price": ([decimal.Decimal("1.50")] * 3, [1.5] * 3),
        "day": ([datetime.date(1970, 1, 3)] * 3, [2] * 3),
        "site": (
            pa.array(["é", None, "é"]).dictionary_encode(),
            ["é".encode(), None, "é".encode()],
        ),
        "hash": ([b"\0", b"", b"\1"], [b"\0", b"", b"\1"]),
        "tags": ([["a", "b"], None, []], [[b"a", b"b"], [], []]),
        "grid": ([[[1, 2], [3]], [], [[4]]], [[1, 2, 3], [], [4]]),
        "pair": (pa.array([[1, 2]] * 3, pa.list_(pa.int16(), 2)), [[1, 2]] * 3),
    }
    others = {"meta": [{"a": {"b": 7}}, None, {"a": {"b": 9}}], "__index_level_0__": [4, 5, 6]}
    others["map"] = pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8()))
    table = table_of(PHOTOS[:3], **{key: given for key, (given, _) in columns.items()}, **others)
    for _ in range(2):
        data = tonearm.Dataset(write(table))
        for key, (_, expected) in (columns | {"meta/a/b": (None, [[7], [], [9]])}).items():
            found = data.column(key)
            assert [row.tolist() if hasattr(row, "tolist") else row for row in found] == expected


def test_large_columns_stay_in_the_file(write):
    vectors = np.random.default_rng(0).random((24, 800), np.float32)
    masks = [encode(textured(*pillow_pixels(f).shape[:2], 1) // 100, "PNG") for f in FILES]
    more = {"vector": list(vectors), "mask": [{"bytes": mask, "path": None} for mask in masks]}
    data = tonearm.Dataset(write(table_of(PHOTOS, **more)))
    assert not data._split.source.holds(["vector"])
    loader = tonearm.Loader(data, 1, shuffle=True, fields=("index", "feature:vector", "mask"))
    for (n,), (vector,), (mask,) in loader:
        np.testing.assert_array_equal(vector, vectors[n], strict=True)
        np.testing.assert_array_equal(mask, pillow_pixels(masks[n], "L")[:, :, 0])


def test_raw_pixels_in_lists_and_a_table_with_no_images(write):
    pixels = [textured(6, 8, seed=n) for n in range(3)]
    data = tonearm.Dataset(write(pa.table({"image": [p.ravel() for p in pixels]})), shape=(6, 8, 3))
    np.testing.assert_array_equal(data[2][0], pixels[2])
    with pytest.raises(tonearm.TonearmError, match="hold paths to images"):
        tonearm.Dataset(write(pa.table({"image": ["a.jpg", "b.jpg"]})))
    with pytest.raises(tonearm.TonearmError, match="a list of files under frames"):
        tonearm.Dataset(write(pa.table({"frames": [FILES[:2]]})))


def test_class_labels_are_declared(write):
    table = table_of(PHOTOS[:3], fine=[3, -1, 0], tags=[[0, 1], [], [1]]).drop_columns("label")
    fine, tags = class_label(*"wxyz"), {"_type": "Sequence", "feature": class_label("a", "b")}
    data = tonearm.Dataset(write(described(table, fine=fine)))
    assert (data.classes, data.labels.tolist()) == (list("wxyz"), [3, -1, 0])
    data = tonearm.Dataset(write(described(table, tags=tags)))
    assert data.targets["labels"] == MultiLabel("tags", classes=["a", "b"], form="ids")
    table = table.append_column("coarse", [[0, 1, 1]])
    path = write(described(table, fine=fine, coarse=class_label("p", "q")))
    choices = suggested(path, "Several columns have classes")
    assert [one.classes for one in choices] == [list("wxyz"), ["p", "q"], None]


def test_files_must_agree_on_their_classes(tmp_path):
    for name, classes in {"a": CLASSES, "b": CLASSES[::-1]}.items():
        table = described(table_of(PHOTOS[:3]), label=class_label(*classes))
        write_parquet(tmp_path / f"{name}.parquet", table)
    with pytest.raises(tonearm.UsageError, match=r"b\.parquet has other classes"):
        tonearm.Dataset(tmp_path)


def with_objects(boxes):
    datasets = pytest.importorskip("datasets")
    category = datasets.ClassLabel(names=["car", "bus"])
    objects = {"bbox": boxes, "category": [1, 0], "area": [5, 6]}
    data = hugging_face(PHOTOS[:8]).remove_columns("label").add_column("objects", [objects] * 8)
    features = data.features["objects"] | {"category": datasets.List(category)}
    return data.cast_column("objects", features)


def test_an_objects_column_gives_boxes(tmp_path):
    stored = with_objects([[60.0, 50, 10, 20], [1, 2, 30, 40]])
    stored.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path, stored):
        data = tonearm.Dataset(source)
        objects = data.sample(3)["objects"]
        assert objects["boxes"].tolist() == [[60, 50, 70, 70], [1, 2, 31, 42]]
        assert (objects["labels"].tolist(), objects["area"].tolist()) == ([1, 0], [5, 6])
        assert list(data.targets["objects"].classes) == ["car", "bus"]
        assert data.labels.tolist() == [-1] * 8


def test_boxes_that_are_corners_are_not_taken_for_sizes(tmp_path):
    boxes = [[60.0, 50, 90, 90], [1, 2, 30, 40]]
    with_objects(boxes).to_parquet(tmp_path / "a.parquet")
    assert suggested(tmp_path, "as corners")[0].sample(0)["objects"]["boxes"].tolist() == boxes
    given = {"objects": Objects("objects/bbox", "objects/category", format="xyxy")}
    assert list(tonearm.Dataset(tmp_path, targets=given).targets["objects"].classes) == [
        "car",
        "bus",
    ]


def test_a_repositorys_splits_configs_and_figures(tmp_path):
    for n, name in enumerate(["train-00000-of-00001-1f2e3d", "extra-00000-of-00001-abcdef"]):
        write_parquet(tmp_path / "small" / f"{name}.parquet", table_of(PHOTOS[: 3 + n]))
    (tmp_path / "teaser.jpg").write_bytes(FILES[0])
    assert [len(tonearm.Dataset(tmp_path, split)) for split in ("train", "extra")] == [3, 4]
    write_parquet(tmp_path / "large" / "train-00000-of-00002.parquet", table_of(PHOTOS))
    with pytest.raises(tonearm.UsageError, match="two configs"):
        tonearm.Dataset(tmp_path, "train")
    with pytest.warns(tonearm.TonearmWarning, match="only 1 of 2 shards"):
        tonearm.Dataset(tmp_path / "large")


def test_what_save_to_disk_and_map_leave(tmp_path):
    datasets = pytest.importorskip("datasets")
    splits = {"train": hugging_face(PHOTOS[:3]), "unlabelled": hugging_face(PHOTOS[3:])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    theirs = datasets.load_from_disk(tmp_path)["unlabelled"]
    theirs.map(lambda label: {"twice": 2 * label}, input_columns="label")
    assert list(tmp_path.glob("*/cache-*.arrow"))
    ours = tonearm.Dataset(tmp_path, "unlabelled")
    assert len(ours) == len(theirs)
    np.testing.assert_array_equal(ours[-1][0], theirs[-1]["image"])


@pytest.mark.parametrize("null", [None, {"bytes": None, "path": "gone.jpg"}, {"bytes": b""}])
def test_a_null_row_is_a_bad_record(write, null):
    images = [{"bytes": file, "path": None} for file in FILES]
    path = write(pa.table({"image": [*images[:9], null, *images[9:]]}))
    with pytest.raises(
        tonearm.RecordError, match=rf"{path.name}: row 9\b.* no image under 'image'"
    ):
        files_in(tonearm.Dataset(path), "image")
    assert survivors(path, "image") == FILES


def test_a_cut_file_is_an_error_or_is_skipped(write, tmp_path):
    stored = (path := write(table_of(PHOTOS))).read_bytes()
    path.with_stem("whole").write_bytes(stored)
    path.write_bytes(stored[: len(stored) // 2])
    with pytest.raises(tonearm.RecordError, match=rf"{path.name}.* cut short"):
        tonearm.Dataset(tmp_path)
    assert survivors(tmp_path, "image") == FILES[: 7 * (path.suffix == ".arrow")] + FILES


def test_a_stream_that_is_cut_between_batches(tmp_path):
    path = write_arrow(tmp_path / "a.arrow", table_of(PHOTOS))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(tonearm.RecordError, match=r"row 24: .* no end marker"):
        tonearm.Dataset(path)


@pytest.mark.parametrize(("column", "within"), [(0, 0), (0, 5000), (2, 0)])
def test_a_damaged_page_costs_its_row_group(tmp_path, column, within):
    options = {"row_group_size": 8, "write_page_checksum": True}
    path = write_parquet(tmp_path / "a.parquet", table_of(PHOTOS), **options)
    start = pq.read_metadata(path).row_group(1).column(column).dictionary_page_offset
    path.write_bytes(flipped(path.read_bytes(), start + within))
    with pytest.raises(tonearm.RecordError, match=r"a\.parquet: row 8\b.*row group is damaged"):
        tonearm.Dataset(path)
    assert survivors(path, "image") == FILES[:8] + FILES[16:]


def test_a_footer_that_names_an_unknown_codec(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", pa.table({"image": FILES}))
    before, found, after = path.read_bytes().rpartition(b"\x05image\x15\x02")
    path.write_bytes(before + found[:-1] + b"\x7e" + after)
    with pytest.raises(tonearm.TonearmError, match=r"a\.parquet.* damaged"):
        tonearm.Dataset(path)


def test_bombs_meet_the_limit(tmp_path):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int8), ["x" * 60_000])
    zeros = pa.ListArray.from_arrays([0, 10_000_000], np.zeros(10_000_000, np.int8))
    nulls = pa.ListArray.from_arrays(
        [0, 2_000_000_000], pa.Array.from_buffers(pa.null(), 2_000_000_000, [None])
    )
    bombs = [
        write_parquet(tmp_path / "a.parquet", pa.table({"text": repeated}), store_schema=False),
        write_parquet(tmp_path / "b.parquet", pa.table({"list": zeros})),
        write_arrow(tmp_path / "a.arrow", pa.table({"text": repeated}), rows=None),
        write_arrow(tmp_path / "b.arrow", pa.table({"list": nulls})),
    ]
    for path in bombs:
        with pytest.raises(tonearm.TonearmError, match=rf"{path.name}: .*TONEARM_MAX_INFLATION"):
            tonearm.Dataset(path)


def test_pyarrow_is_an_extra(write, monkeypatch):
    path = write(table_of(PHOTOS))
    monkeypatch.setitem(_extras._NEEDS, "parquet", ("parquet", ("not_pyarrow",)))
    with pytest.raises(tonearm.UsageError, match=r"tonearm\[parquet\]"):
        tonearm.Dataset(path)


@pytest.mark.parametrize("labels", [["a/b", "c", "a/b"], [10, 2, 10]], ids=str)
def test_a_column_that_became_folders_is_a_feature(tmp_path, labels):
    table = pa.table({"image": FILES[:3], "label": labels, "row": range(3)})
    pq.write_to_dataset(table, tmp_path / "a=b", partition_cols=["label"])
    data = tonearm.Dataset(tmp_path / "a=b")
    found = [data.classes[label] if data.classes else label for label in data.labels]
    assert found == [labels[row] for row in data.column("row")]


def test_no_rows_are_lost_after_an_arrow_streams_end(tmp_path):
    path = write_arrow(tmp_path / "a.arrow", pa.table({"image": FILES}))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(tonearm.RecordError, match=r"row 24: .* after its end marker"):
        tonearm.Dataset(path)
