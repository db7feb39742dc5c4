"""Compiles CUDA sources, which needs no driver, and caches the binaries."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cupy.cuda import nvrtc, runtime

from gradwire_server.device import binary_cache
from gradwire_server.device.cache_warning import unwritable_cache_warns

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


def every_target() -> list[str]:
    """For each card that NVRTC knows, and for any newer one."""
    known = sorted(arch for arch in nvrtc.getSupportedArchs() if arch >= _OLDEST_CAPABILITY)
    return [*(f"sm_{arch}" for arch in known), f"compute_{known[-1]}"]


def cache_folder() -> Path:
    return Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))


def cached_binary(source: str, target: str) -> bytes:
    """A binary that is in the cache needs no right to write there."""
    path = _cache_path(source, target)
    if (binary := binary_cache.load(path)) is None:
        binary = compile_source(source, target).binary
        with unwritable_cache_warns("CUPY_CACHE_DIR"):
            binary_cache.store(path, binary)
    return binary


def fill_cache(source: str, target: str) -> bool:
    """Whether it had to compile. Here a cache that cannot be written is an error."""
    path = _cache_path(source, target)
    if is_missing := binary_cache.load(path) is None:
        binary_cache.store(path, compile_source(source, target).binary)
    return is_missing


def _cache_path(source: str, target: str) -> Path:
    # NVRTC is given no headers, so a source is whole.
    return binary_cache.path_for(cache_folder(), source, target, _OPTIONS, _compiler_build())


@cache
def _compiler_build() -> bytes:
    """The banner on its PTX. `getVersion` leaves out the patch release, which may fix a bug."""
    return compile_source("", f"compute_{oldest_capability()}").binary
