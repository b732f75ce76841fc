"""Starting ranks on the loopback interface."""

import socket
import subprocess
import sys


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun_command(ranks, *arguments):
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *flags, *map(str, arguments)]


def torchrun(ranks, *arguments, succeeds=True):
    result = subprocess.run(torchrun_command(ranks, *arguments), capture_output=True, text=True)
    assert (result.returncode == 0) == succeeds, result.stderr
    return result
