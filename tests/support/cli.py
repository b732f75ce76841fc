import subprocess
import sys


def tonearm_command(*arguments, status=0, **options):
    command = [sys.executable, "-m", "tonearm", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result
