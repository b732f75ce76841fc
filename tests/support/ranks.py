"""Starting ranks on the loopback interface."""

import runpy
import socket
import subprocess
import sys


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun_command(ranks, *arguments, imported=None):
    """With `imported`, torchrun imports those modules once, and forks its ranks."""
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    if imported is None:
        return [sys.executable, "-m", "torch.distributed.run", *flags, *map(str, arguments)]
    code = f"import {imported}, torch._dynamo, torch.distributed.run as run; run.main()"
    flags += ["--start-method=fork", "--run-path", __file__]
    return [sys.executable, "-c", code, *flags, *map(str, arguments)]


def torchrun(ranks, *arguments, succeeds=True, imported=None):
    command = torchrun_command(ranks, *arguments, imported=imported)
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode == 0) == succeeds, result.stderr
    return result


if __name__ == "__main__":
    # A forked rank, which must return rather than exit.
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as ended:
        if ended.code:
            raise
