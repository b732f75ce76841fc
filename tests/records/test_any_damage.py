"""Whatever is done to a shard, the outcome is the right data or a TonearmError."""

import gzip
import warnings
import zlib
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonearm
from support.images import encode, textured
from support.records import image_row, record_offsets
from tonearm._records.examples import encode_record

IMAGES = [textured(5, 6, seed=n) for n in range(8)]
PLAIN = b"".join(encode_record(image_row(encode(p, "PNG"), n)) for n, p in enumerate(IMAGES))
OFFSETS = record_offsets(PLAIN)
MEMBERS = [gzip.compress(PLAIN[a:b], mtime=0) for a, b in pairwise(OFFSETS)]
FORMS = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN, mtime=0),
    "zlib": zlib.compress(PLAIN),
    "members": b"".join(MEMBERS),
}
# For each length at which a cut leaves a sound shard, how many records are left.
RECORDS_BEFORE = {
    "plain": {offset: count for count, offset in enumerate(OFFSETS)},
    "gzip": {0: 0},
    "zlib": {0: 0},
    "members": {len(b"".join(MEMBERS[:count])): count for count in range(8)},
}


@st.composite
def damaged(draw, data):
    """The new bytes, and the positions of the old ones that did not survive."""
    # Framing is a small part of a file, and is where damage is hardest to read past.
    near_framing = st.builds(int.__add__, st.sampled_from(OFFSETS), st.integers(-4, 11))
    place = st.one_of(st.integers(0, len(data) - 1), near_framing.map(lambda at: at % len(data)))
    changed, lost = bytearray(data), set()
    for at, mask in draw(st.dictionaries(place, st.integers(1, 255), max_size=3)).items():
        changed[at] ^= mask
        lost.add(at)
    start, length = draw(place), draw(st.sampled_from([0, 0, 1, 7, 300, len(data)]))
    del changed[start : start + length]
    return bytes(changed), lost | set(range(start, start + length))


def labels_read(path, on_error, shuffle=False):
    """Of records whose pixels are right."""
    labels = []
    for images, some in tonearm.Loader(
        tonearm.Dataset(path, on_error=on_error), 3, shuffle=shuffle
    ):
        for image, label in zip(images, some.tolist(), strict=True):
            np.testing.assert_array_equal(image, IMAGES[label])
            labels.append(label)
    return labels


def labels_streamed(path):
    return [row["image/class/label"][0] for row in tonearm.read_examples(path)]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_whole_when_it_is_sound(tmp_path, form):
    """Otherwise an error for every input would pass the next test."""
    (path := tmp_path / "a.tfrecord").write_bytes(FORMS[form])
    assert labels_read(path, "raise") == labels_streamed(path) == list(range(8))
    assert sorted(labels_read(path, "skip", "blocks")) == list(range(8))


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=60)
@given(st.data())
def test_cut_and_flipped_bytes_give_the_right_data_or_an_error(tmp_path, form, data):
    content, lost = data.draw(damaged(FORMS[form]))
    (path := tmp_path / "a.tfrecord").write_bytes(content)
    # Nothing marks the end of a shard, so one that is cut between records is only shorter.
    expected = list(range(RECORDS_BEFORE[form].get(len(content), 8)))
    with suppress(tonearm.TonearmError):
        assert labels_read(path, "raise") == expected
    with suppress(tonearm.TonearmError):
        assert labels_streamed(path) == expected

    survivors = []
    with warnings.catch_warnings(action="ignore"), suppress(tonearm.TonearmError):
        survivors = labels_read(path, "skip", "blocks")
    assert len(survivors) == len(set(survivors))
    if form == "plain":
        assert set(survivors) >= {
            n for n in range(8) if lost.isdisjoint(range(*OFFSETS[n : n + 2]))
        }
