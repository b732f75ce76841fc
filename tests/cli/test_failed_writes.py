import os
import resource
import subprocess
import sys

import pytest

from support.cli import tonearm_command
from support.records import damage_record, small_rows, write_records


def with_stdout(stdout, *arguments):
    command = [sys.executable, "-m", "tonearm", *map(str, arguments)]
    result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return result.returncode, result.stderr


@pytest.mark.parametrize("words", [["repair"], ["extract"], ["preview", "--out"]], ids=str)
def test_a_failed_write_names_the_output_and_leaves_nothing(tmp_path, words):
    shard, out = write_records(tmp_path / "a", small_rows(3)), tmp_path / "result.png"
    refused = tonearm_command(
        words[0],
        shard,
        *words[1:],
        out,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        # Python would leave its bytecode cut short at the limit, and break every later import.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    # The cache's index may not fit either, which is only a warning.
    errors = [line for line in refused.stderr.splitlines() if not line.startswith("warning: ")]
    assert errors == [f"error: {out} cannot be written: File too large."]
    assert list(tmp_path.iterdir()) == [shard]


def test_a_closed_stdout_is_silent_and_keeps_the_verdict(tmp_path):
    damage_record(write_records(tmp_path / "a", small_rows(3)), 1)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        assert with_stdout(closed, "recipes") == (0, "")
        assert with_stdout(closed, "verify", tmp_path, "--checksums-only") == (1, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_stdout_is_named():
    with open("/dev/full", "wb") as full:
        status, said = with_stdout(full, "recipes")
    assert status == 1
    assert said == "error: The standard output cannot be written: No space left on device.\n"
