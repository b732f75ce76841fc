import io
import json
import subprocess
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

from tonearm._cli import main


def tonearm_command(*arguments, status=0, **options):
    command = [sys.executable, "-m", "tonearm", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_command(*arguments, status=0):
    """As `tonearm_command`, but in this process, which is far quicker. None allows any status."""
    command, out, err = ["tonearm", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        patch("sys.argv", command),
        redirect_stdout(out),
        redirect_stderr(err),
        warnings.catch_warnings(action="default"),
    ):
        try:
            main()
        except SystemExit as ended:
            code = ended.code or 0
    assert status in (None, code), out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(command, code, out.getvalue(), err.getvalue())


def as_json(*arguments, status=0):
    return json.loads(run_command(*arguments, "--json", status=status).stdout)


def shell_words(line):
    """As a real shell splits it."""
    printed = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {line}"], text=True)
    return printed.split("\0")[:-1]
