"""Indexing, columns, subsets and pickling."""

import pickle

import numpy as np
import pytest

import tonearm
from support.images import textured
from support.records import damage_record, small_rows, write_records


def test_indexing_is_that_of_a_list(photos):
    image, label = photos[np.int32(-3)]
    assert (label, type(label)) == (42 % 5, int)
    np.testing.assert_array_equal(image, textured(40, 66, seed=42))
    for outside in (45, -46):
        with pytest.raises(IndexError):
            photos[outside]
    with pytest.raises(TypeError, match="subset"):
        photos[2:4]


def test_an_image_is_the_callers_own(photos):
    first = photos[0][0]
    first[:] = 0
    assert photos[0][0].any()
    assert not first.any()


def test_columns_take_the_form_of_their_feature(photos):
    numbers = np.arange(45)
    np.testing.assert_array_equal(photos.column("weight"), np.float32(numbers / 2), strict=True)
    np.testing.assert_array_equal(photos.column("pair"), np.c_[numbers, -numbers], strict=True)
    assert photos.column("image/filename") == [b"photo%d.jpg" % i for i in range(45)]
    assert [row.tolist() for row in photos.column("boxes")] == [[0.5] * (i % 3) for i in range(45)]


def test_a_column_longer_than_a_chunk_with_one_gap(tmp_path):
    (row,) = small_rows(1)
    rows = (row | {"label": n, "gappy": [] if n == 9001 else n} for n in range(13_000))
    data = tonearm.Dataset(write_records(tmp_path / "a", rows))
    np.testing.assert_array_equal(data.labels, np.arange(13_000))
    assert [v.tolist() for v in data.column("gappy")] == [
        ([n] if n != 9001 else []) for n in range(13_000)
    ]


def test_a_mistyped_key_gives_the_nearest(photos, photo_folder):
    with pytest.raises(tonearm.UsageError, match="Did you mean 'weight'"):
        photos.column("wieght")
    with pytest.raises(tonearm.UsageError, match="Did you mean 'image/encoded'"):
        tonearm.Dataset(photo_folder, image="image/encode")


def test_subsets_nest_and_keep_the_parents_classes(photos):
    subset = photos.subset(range(10, 30)).subset([6, 0, 6])
    assert (len(subset), subset.labels.tolist(), subset.num_classes) == (3, [1, 0, 1], 5)
    assert subset.column("weight").tolist() == [8, 5, 8]
    np.testing.assert_array_equal(subset[1][0], photos[10][0])
    assert photos.subset(photos.labels == 3).labels.tolist() == [3] * 9
    assert list(tonearm.Loader(photos.subset([]), 4)) == []


@pytest.mark.parametrize("indices", [[45], [-1], [0.5], [[0, 1]], [True, False], 3])
def test_a_subset_refuses_what_is_not_a_position(photos, indices):
    with pytest.raises(tonearm.UsageError, match="indices"):
        photos.subset(indices)


def test_a_dataset_pickles_after_use(photos):
    subset = photos.subset([7, 3])
    image, _ = subset[1]
    copy = pickle.loads(pickle.dumps(subset))
    assert copy.labels.tolist() == [2, 3]
    np.testing.assert_array_equal(copy[1][0], image)


def test_with_skipping_a_bad_record_keeps_its_place_and_still_raises(tmp_path):
    damage_record(path := write_records(tmp_path / "a", small_rows(3)), 1)
    data = tonearm.Dataset(path, on_error="skip")
    with pytest.warns(tonearm.TonearmWarning, match="record 1"):
        assert data.labels.tolist() == [0, -1, 2]
    with pytest.raises(tonearm.RecordError, match=r"record 1 .*checksum"):
        data[1]
