"""Any damage to any container gives tonearm's own error, or records. The core's parsers of tar,
zip and Snappy are also fuzzed by themselves, in tests/native/fuzz/containers.cpp.

FUZZ_ROUNDS sets how many inputs each container gets.
"""

import os
import random
import re
import warnings
import zipfile

import pytest

import tonearm
from support.containers import (
    folder_members,
    sample_members,
    some_photos,
    table_of,
    write_parquet,
    write_tar,
    write_zip,
)

pa = pytest.importorskip("pyarrow")

PHOTOS = some_photos(6, side=8)
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))


def table():
    return table_of(PHOTOS, text=[photo.caption for photo in PHOTOS], ids=[[1, 2]] * 6)


def write_arrow(path):
    with pa.ipc.new_stream(path, table().schema) as writer:
        writer.write_table(table(), 3)


WRITERS = {
    "samples.tar": lambda path: write_tar(path, sample_members(PHOTOS)),
    "folder.tar": lambda path: write_tar(path, folder_members(PHOTOS)),
    "folder.zip": lambda path: write_zip(path, folder_members(PHOTOS), zipfile.ZIP_DEFLATED),
    "snappy.parquet": lambda path: write_parquet(path, table(), row_group_size=3),
    "plain.parquet": lambda path: write_parquet(
        path, table(), compression="none", use_dictionary=False, data_page_version="2.0"
    ),
    "zstd.parquet": lambda path: write_parquet(path, table(), compression="zstd"),
    "stream.arrow": write_arrow,
}


def outside_images(stored):
    """The places of headers and other structure, but for runs of padding."""
    for photo in PHOTOS:
        stored = stored.replace(photo.file[4:], bytes(len(photo.file) - 4))
    stored = re.sub(rb"\0{24,}|(.)", lambda m: b"x" if m[1] else m[0], stored, flags=re.S)
    return [place for place, byte in enumerate(stored) if byte]


@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_only_tonearms_errors(tmp_path, cache, name):
    WRITERS[name](tmp_path / name)
    stored, outcomes = (tmp_path / name).read_bytes(), set()
    places, chance = outside_images(stored), random.Random(name)
    for number in range(ROUNDS):
        changed = bytearray(stored)
        for place in chance.sample(places, chance.choice([1, 1, 2, 8])):
            changed[place] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        path = tmp_path / f"{number}-{name}"
        path.write_bytes(changed[: chance.choice(places)] if number % 8 == 7 else changed)
        try:
            with warnings.catch_warnings(action="ignore", category=tonearm.TonearmWarning):
                data = tonearm.Dataset(path, on_error="skip" if number % 2 else "raise")
                batches = tonearm.Loader(data, 8, "resize(4)", fields=("image",), threads=1)
                outcomes.add(sum(len(images) for (images,) in batches))
        except tonearm.TonearmError:
            outcomes.add("refused")
        path.unlink()
    assert {"refused"} < outcomes <= {"refused", *range(7)}
