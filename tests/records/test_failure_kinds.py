"""A failure in the core reaches Python with its kind, which is what code decides by."""

import os

import pytest

import tonearm
from support.images import encode, textured
from support.records import damage_record, image_row, write_records
from tonearm._errors import BadRecord, FailureKind, UnsupportedRecord

SOUND = image_row(encode(textured(8, 8), "PNG"))


def failure_in(data, recipe=None):
    with pytest.raises(tonearm.RecordError) as caught:
        list(tonearm.Loader(data, 1, recipe))
    failure = caught.value._failure
    return caught.value.record, type(failure), failure.kind


@pytest.mark.parametrize(
    ("harm", "kind", "category"),
    [
        (lambda path: damage_record(path, 0), FailureKind.CHECKSUM, BadRecord),
        (lambda path: os.truncate(path, 30), FailureKind.SHARD_CHANGED, BadRecord),
        (os.unlink, FailureKind.FILE_ACCESS, UnsupportedRecord),
    ],
    ids=["damaged payload", "shortened shard", "deleted shard"],
)
def test_harm_to_an_open_shard(tmp_path, harm, kind, category):
    data = tonearm.Dataset(path := write_records(tmp_path / "a", [SOUND] * 3))
    harm(path)
    assert failure_in(data) == (0, category, kind)


def test_a_deleted_shard_is_not_taken_for_one_without_targets(tmp_path):
    data = tonearm.Dataset(path := write_records(tmp_path / "a", [SOUND | {"caption": "a"}] * 3))
    path.unlink()
    with pytest.raises(tonearm.RecordError, match="cannot be opened"):
        tonearm.Loader(data, 1, fields=("caption",))


@pytest.mark.parametrize(
    ("image", "kind"),
    [
        (encode(textured(8, 8))[:-30], FailureKind.IMAGE),
        (encode(textured(8, 8), "PNG")[:-30], FailureKind.IMAGE),
        (b"<html>Not found</html>", FailureKind.IMAGE),
        ([], FailureKind.SCHEMA),
        (encode(textured(10, 11), "PNG"), FailureKind.OVER_LIMIT),
    ],
    ids=["cut JPEG", "cut PNG", "unknown format", "no image", "too many pixels"],
)
def test_a_bad_image(tmp_path, monkeypatch, image, kind):
    monkeypatch.setenv("TONEARM_MAX_IMAGE_PIXELS", "100")
    path = write_records(tmp_path / "a", [SOUND, SOUND, SOUND | {"image/encoded": image}])
    assert failure_in(tonearm.Dataset(path)) == (2, BadRecord, kind)


def test_a_batch_over_the_limit_is_no_fault_of_its_records(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_MAX_BATCH_BYTES", "100")
    data = tonearm.Dataset(write_records(tmp_path / "a", [SOUND]))
    assert failure_in(data) == (0, UnsupportedRecord, FailureKind.OVER_LIMIT)
