"""Seeded mutations of checkpoints. FUZZ_ROUNDS sets how many each test tries."""

import os
import random
import shutil
from contextlib import suppress

import pytest

import tonearm
from support.checkpoints import (
    FIXTURES,
    archive,
    assert_holds,
    files_in,
    stored_by_tensorflow,
    table,
)
from tonearm._checkpoints.table import SortedTable, local_file

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
EDGES = (b"\0", b"\x7f", b"\x80", b"\xff", b"\xff\xff\xff\xff\x0f", b"\xff" * 9 + b"\x01")


def mutated(content, rng):
    at, length = rng.randrange(len(content) + 1), rng.choice([1, 1, 2, 8, 60])
    before, rest = content[:at], content[at:]
    return rng.choice(
        [
            before,
            before + bytes(byte ^ 1 << rng.randrange(8) for byte in rest[:1]) + rest[1:],
            before + rng.randbytes(length) + rest[length:],
            before + rng.choice(EDGES) + rest[1:],
            before + rest[length:],
            before + rest[:length] + rest,
        ]
    )


@pytest.mark.parametrize("form", ["v1", "v2", "a.tar.gz", "a.tar"])
def test_damage_is_reported_or_changes_nothing(tmp_path, form):
    version = form if form.startswith("v") else "v2"
    members, expected = files_in(FIXTURES / version), stored_by_tensorflow(version)
    del members["checkpoint"]
    if form == version:
        for name, content in members.items():
            (tmp_path / name).write_bytes(content)
        source = tmp_path / "model.ckpt-7"
    else:
        source = archive(tmp_path / form, members, "w:gz" if form.endswith("gz") else "w")
    rng, messages = random.Random(0), []
    for _ in range(ROUNDS):
        path = rng.choice(sorted(tmp_path.iterdir()))
        intact = path.read_bytes()
        path.write_bytes(mutated(intact, rng))
        try:
            assert_holds(tonearm.read_checkpoint(source), expected)
        except tonearm.TonearmError as error:
            messages.append(str(error))
        path.write_bytes(intact)
    assert len(messages) > ROUNDS / 5
    assert [message for message in messages if "damaged" not in message] == []


@pytest.mark.parametrize("name", ["v1/model.ckpt-7-00001-of-00002", "v2/model.ckpt-7.index"])
@pytest.mark.parametrize("part", ["entry", "block", "compressed block"])
def test_damage_under_a_right_checksum_raises_only_tonearms_error(tmp_path, name, part):
    """The parsers behind the checksums get no damaged input otherwise."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    path, rng = tmp_path / name, random.Random(0)
    intact = {key: bytes(value) for key, value in SortedTable(local_file(path)).items()}
    refused = 0
    for _ in range(ROUNDS):
        if part == "entry":
            key = rng.choice([b"", *intact])
            path.write_bytes(table(intact | {key: mutated(intact[key], rng)}))
        else:

            def damage(block):
                return mutated(block, rng) if rng.random() < 0.2 else block

            path.write_bytes(table(intact, snappy=part != "block", damage=damage))
        refused += 1
        with suppress(tonearm.TonearmError):
            checkpoint = tonearm.read_checkpoint(path)
            assert {name: array.shape for name, array in checkpoint.items()} == checkpoint.shapes
            refused -= 1
    assert 0 < refused < ROUNDS


def test_a_damaged_state_file_raises_only_tonearms_error(tmp_path):
    state = shutil.copytree(FIXTURES / "v2", tmp_path / "v2") / "checkpoint"
    intact, rng, refused = state.read_bytes(), random.Random(0), 0
    for _ in range(ROUNDS):
        state.write_bytes(mutated(intact, rng))
        try:
            assert "by_rows" in tonearm.read_checkpoint(state.parent)
        except tonearm.TonearmError:
            refused += 1
    assert 0 < refused < ROUNDS
