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
from support.pictures import encode, textured
from support.records import picture_row, record_offsets
from tonearm._records.writer import encode_record

PICTURES = [textured(5, 6, seed=n) for n in range(8)]
PLAIN = b"".join(encode_record(picture_row(encode(p, "PNG"), n)) for n, p in enumerate(PICTURES))
OFFSETS = record_offsets(PLAIN)
FORMS = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN, mtime=0),
    "zlib": zlib.compress(PLAIN),
    "members": b"".join(gzip.compress(PLAIN[a:b], mtime=0) for a, b in pairwise(OFFSETS)),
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
            np.testing.assert_array_equal(image, PICTURES[label])
            labels.append(label)
    return labels


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=250)
@given(st.data())
def test_cut_and_flipped_bytes_give_the_right_data_or_an_error(tmp_path, form, data):
    content, lost = data.draw(damaged(FORMS[form]))
    (path := tmp_path / "a.tfrecord").write_bytes(content)
    with suppress(tonearm.TonearmError):
        labels = labels_read(path, "raise")
        # Nothing marks the end of a shard, so one that is cut between records is only shorter.
        is_cut = len(content) < len(FORMS[form]) and form in ("plain", "members")
        assert labels == list(range(len(labels) if is_cut else 8))
    with suppress(tonearm.TonearmError):
        rows = [row["image/class/label"][0] for row in tonearm.read_examples(path)]
        assert rows == list(range(len(rows)))

    survivors = []
    with warnings.catch_warnings(action="ignore"), suppress(tonearm.TonearmError):
        survivors = labels_read(path, "skip", "blocks")
    assert len(survivors) == len(set(survivors))
    if form == "plain":
        assert set(survivors) >= {
            n for n in range(8) if lost.isdisjoint(range(*OFFSETS[n : n + 2]))
        }
