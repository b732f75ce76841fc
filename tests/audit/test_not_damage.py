"""The tools report damage inside images, and never lose a record that may be intact."""

from pathlib import Path

import pytest

import tonearm
from support.cli import run_command
from support.images import encode, textured
from support.records import image_row, small_rows, write_records
from tonearm import _native
from tonearm._audit.extract import extract
from tonearm._audit.opening import Request
from tonearm._audit.output import new_folder
from tonearm._audit.repair import repair
from tonearm._audit.verify import verify
from tonearm._dataset.reader import SampleReader

INTACT = [encode(textured(32, 32, seed=seed)) for seed in range(3)]


def shard_of(folder, files):
    return write_records(folder / "a.tfrecord", map(image_row, files))


def problems_in(shard):
    result = verify(Request([str(shard)]))
    return [(problem.record, problem.kind) for problem in result.problems]


def assert_repair_keeps_all(shard, words):
    result = repair(Request([str(shard)]), shard.parent / "out")
    assert words in str(*result.kept_unchecked)
    assert result.lost == []
    assert (shard.parent / "out" / shard.name).read_bytes() == shard.read_bytes()


def test_verify_and_repair_refuse_the_small_files_that_pack_does(tmp_path):
    intact = encode(textured(32, 32), quality=80)
    start = intact.index(b"\xff\xda") + 14
    files = [
        intact[:at] + b"\x55\xaa\x33" + intact[at + 3 :] for at in range(start, start + 400, 10)
    ]
    refused = [n for n, info in enumerate(_native.examine(files)) if isinstance(info, str)]
    shard = shard_of(tmp_path, files + INTACT)
    assert len(refused) > 10
    assert [record for record, kind in problems_in(shard) if kind == "image"] == refused
    lost = repair(Request([str(shard)]), tmp_path / "out").lost
    assert [problem.record for problem in lost] == refused


def test_lack_of_memory_is_not_damage(tmp_path, monkeypatch):
    read = SampleReader.read

    def read_or_fail(self, record):
        if record == 1:
            raise MemoryError
        return read(self, record)

    monkeypatch.setattr(SampleReader, "read", read_or_fail)
    shard = shard_of(tmp_path, INTACT)
    assert problems_in(shard) == [(1, "unchecked")]
    assert_repair_keeps_all(shard, "not enough memory")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_an_image_over_the_limit_is_kept(tmp_path, monkeypatch, format):
    shard = shard_of(tmp_path, [*INTACT, encode(textured(64, 64), format)])
    monkeypatch.setenv("TONEARM_MAX_IMAGE_PIXELS", "2000")
    assert "IMAGE_PIXELS" in run_command("repair", shard, tmp_path / "out").stdout
    assert (tmp_path / "out" / shard.name).read_bytes() == shard.read_bytes()


def test_a_record_over_the_limit_stops_repair(tmp_path, monkeypatch):
    shard = shard_of(tmp_path, [*INTACT, encode(textured(64, 64), "BMP")])
    monkeypatch.setenv("TONEARM_MAX_RECORD_BYTES", "5000")
    assert "RECORD_BYTES" in run_command("repair", shard, tmp_path / "out", status=1).stderr
    assert not (tmp_path / "out").exists()


def test_a_kind_of_jpeg_that_cannot_be_decoded_is_kept(tmp_path):
    deep = (Path(__file__).parents[1] / "fixtures" / "jpeg" / "12-bit.jpg").read_bytes()
    shard = shard_of(tmp_path, [*INTACT, deep])
    assert problems_in(shard) == [(3, "schema")]
    assert_repair_keeps_all(shard, "record 3")


def test_extract_keeps_a_record_that_contradicts_the_schema(tmp_path):
    rows = small_rows(9)
    rows[4]["h"] = 5
    shard = write_records(tmp_path / "a.tfrecord", rows)
    result = extract(Request([str(shard)], {"on_error": "skip"}), tmp_path / "out")
    assert [(problem.record, problem.kind) for problem in result.skipped] == [(4, "schema")]
    expected = write_records(tmp_path / "expected", [rows[4]]).read_bytes()
    assert (tmp_path / "out" / "00000004.tfrecord").read_bytes() == expected


def test_verify_fails_if_it_decoded_nothing(tmp_path):
    shard = write_records(tmp_path / "a.tfrecord", [{"fare": 2.5}, {"fare": 4.0}])
    assert "--checksums-only" in run_command("verify", shard, status=1).stdout
    assert verify(Request([str(shard)]), checksums_only=True).problems == []


def test_verify_reads_the_class_names(tmp_path):
    write_records(tmp_path / "a.tfrecord", small_rows(3))
    (tmp_path / "labels.txt").write_text("0:cat\n1:dog")
    result = verify(Request([str(tmp_path)]))
    assert [(problem.kind, problem.record) for problem in result.problems] == [("label", 2)]
    assert "labels.txt" in result.notes[0]


def test_what_a_kill_leaves_does_not_make_a_folder_used(tmp_path):
    out = tmp_path / "out"
    (out / ".out.0123456789ab.tmp" / "cat").mkdir(parents=True)
    (out / ".tonearm" / "staging").mkdir(parents=True)
    (out / ".a.tfrecord.0123456789ab.tmp").touch()
    with new_folder(out) as staging:
        (staging / "new").touch()
        with pytest.raises(tonearm.TonearmError, match="Another command"), new_folder(out):
            pass
    assert (out / "new").exists()
    assert not (out / ".out.0123456789ab.tmp").exists()


def test_a_hidden_file_of_the_users_is_named(tmp_path):
    (tmp_path / ".notes.tmp").touch()
    with pytest.raises(tonearm.UsageError, match=r"holds \.notes\.tmp"), new_folder(tmp_path):
        pass
