"""Turns `--device` into a backend."""

import logging
import re

from gradwire_server.backends.base import Backend, StartupError
from gradwire_server.backends.cpu import CpuBackend

_log = logging.getLogger(__name__)


def parse_device(text: str) -> str:
    device = text.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise ValueError(f"device is {text!r}, expected auto, cpu or cuda:N")
    return "cuda:0" if device == "cuda" else device


def open_backend(device: str, memory_limit: int | None = None) -> Backend:
    if device == "cpu":
        return CpuBackend(memory_limit)
    try:
        return _open_cuda(0 if device == "auto" else int(device.partition(":")[2]), memory_limit)
    except StartupError as reason:
        if device != "auto":
            raise StartupError(f"cannot use {device} because {reason}") from None
        _log.info("using the CPU because %s", reason)
        return CpuBackend(memory_limit)


def _open_cuda(index: int, memory_limit: int | None) -> Backend:
    try:
        from gradwire_server.backends.cuda import CudaBackend
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else "does not load"
        raise StartupError(
            f"CuPy {problem} (install the cuda12 or cuda13 extra for a GPU)"
        ) from None
    return CudaBackend(index, memory_limit)
