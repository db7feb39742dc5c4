"""Turns `--device` into a backend."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.device.interface import Backend, StartupError

_log = logging.getLogger(__name__)

_DEVICE_FILES = Path("/dev")


def parse_device(text: str) -> str:
    device = text.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise ValueError(f"device is {text!r}, expected auto, cpu or cuda:N")
    return "cuda:0" if device == "cuda" else device


def choose_backend(
    device: str, memory_limit: int | None, *, tf32: bool = False
) -> tuple[Backend, str | None]:
    """The backend, and the reason if "auto" has fallen back to the CPU."""
    if device == "cpu":
        return CpuBackend(memory_limit), None
    try:
        index = 0 if device == "auto" else int(device.partition(":")[2])
        return _open_cuda(index, memory_limit, tf32), None
    except StartupError as reason:
        if device != "auto":
            raise StartupError(f"cannot use {device} because {reason}") from None
        return CpuBackend(memory_limit), str(reason)


def report_fallback(reason: str | None) -> None:
    if reason is None:
        return
    if any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        _log.warning("this machine has a GPU, but is using the CPU because %s", reason)
    else:
        _log.info("using the CPU because %s", reason)


def open_backend(device: str, memory_limit: int | None = None) -> Backend:
    backend, reason = choose_backend(device, memory_limit)
    report_fallback(reason)
    return backend


@contextmanager
def loading_cupy() -> Iterator[None]:
    """For the first import of a module that needs it."""
    try:
        yield
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else "does not load"
        raise StartupError(
            f"CuPy {problem} (install the cuda12 or cuda13 extra for a GPU)"
        ) from None
    except OSError as error:
        raise StartupError(
            f"CuPy cannot make its cache ({error}); set CUPY_CACHE_DIR to a folder that exists"
        ) from None


def _open_cuda(index: int, memory_limit: int | None, tf32: bool) -> Backend:
    with loading_cupy():
        from gradwire_server.cuda.backend import CudaBackend
    return CudaBackend(index, memory_limit, tf32=tf32)
