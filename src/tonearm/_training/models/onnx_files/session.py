"""An ONNX Runtime session on the device that was asked for, and on no other."""

import re
from pathlib import Path
from typing import Any

import onnxruntime

from tonearm._errors import TonearmError, UsageError, option, printable

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_session(model: Path | bytes, name: str, device: str | None) -> Any:
    """`name` is how errors call the model."""
    provider, settings = _provider_for(device)
    onnxruntime.disable_telemetry_events()
    try:
        session = onnxruntime.InferenceSession(model, providers=[(provider, settings)])
    # Its errors have no common base.
    except Exception as error:
        raise TonearmError(f"{name} cannot be loaded: {printable(error)}") from None
    # Where CUDA fails, now or in a later batch, ONNX Runtime would go on with the CPU.
    session.disable_fallback()
    if provider not in session.get_providers():
        raise UsageError(
            f"ONNX Runtime could not start CUDA on the device {device!r}, and fell back to the "
            "CPU. Check that the GPU exists, and that CUDA and cuDNN are the versions that "
            f"onnxruntime-gpu needs, or pass {option('device', 'cpu')}."
        )
    return session


def _provider_for(device: str | None) -> tuple[str, dict[str, int]]:
    parts = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", str(device or "cpu"))
    if parts is None:
        raise UsageError(f"The device {device!r} cannot be used: give cpu, cuda or cuda:N.")
    if parts[1] == "cpu":
        return _CPU, {}
    if _CUDA not in onnxruntime.get_available_providers():
        raise UsageError(
            f"This build of ONNX Runtime cannot use the device {device!r}. For CUDA, install "
            "onnxruntime-gpu in its place."
        )
    return _CUDA, {"device_id": int(parts[2] or 0)}
