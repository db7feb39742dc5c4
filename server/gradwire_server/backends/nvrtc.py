"""Compiles CUDA sources, which needs no driver, and caches the binaries."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from cupy.cuda import nvrtc, runtime

from gradwire_server.backends.cache_warning import unwritable_cache_warns

# CuPy's own compile step always flushes denormals, and fused multiply-adds would change the bits.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_OLDEST_CAPABILITY = 70


class Compiled(NamedTuple):
    binary: bytes
    log: str


def compile_source(source: str, target: str, extra_options: tuple[str, ...] = ()) -> Compiled:
    """A cubin for a target like "sm_90", or PTX for one like "compute_90"."""
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        try:
            nvrtc.compileProgram(
                program, [f"--gpu-architecture={target}", *_OPTIONS, *extra_options]
            )
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
        binary = nvrtc.getCUBIN(program) if target.startswith("sm_") else nvrtc.getPTX(program)
        return Compiled(binary, nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


def major_version() -> int:
    return int(nvrtc.getVersion()[0])


def oldest_capability() -> int:
    return int(max(_OLDEST_CAPABILITY, min(nvrtc.getSupportedArchs())))


def target_for(capability: int) -> str:
    """For a card newer than NVRTC, PTX that its driver finishes."""
    newest = max(arch for arch in nvrtc.getSupportedArchs() if arch <= capability)
    return f"{'sm' if newest == capability else 'compute'}_{newest}"


def current_target() -> str:
    """For the calling thread's card."""
    properties = runtime.getDeviceProperties(runtime.getDevice())
    return target_for(10 * properties["major"] + properties["minor"])


def cached_binary(source: str, target: str) -> bytes:
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))
    key = hashlib.sha256(repr((source, target, _OPTIONS, nvrtc.getVersion())).encode())
    path = folder / f"gradwire-{key.hexdigest()}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        # A damaged binary could crash the driver.
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    binary = compile_source(source, target).binary
    with unwritable_cache_warns("CUPY_CACHE_DIR"):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
            partial.write(hashlib.sha256(binary).digest() + binary)
        os.replace(partial.name, path)
    return binary
